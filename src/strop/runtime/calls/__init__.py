"""What is known of the call under way, and what is recorded of it."""
