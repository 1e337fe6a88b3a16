"""The log of a run: its format, reader and writer, and resuming from it."""
