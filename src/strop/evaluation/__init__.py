"""`evaluate` and `Task`, their result, and its analyses."""
