"""Pairing runs, verdicts, rankings, gates and diffs."""
