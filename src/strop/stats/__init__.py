"""Statistics over rows, and their intervals."""
