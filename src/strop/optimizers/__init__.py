"""One file or folder for each optimizer."""
