"""`compile`: its checks, the search, the confirmation on held-out rows, and the record."""
