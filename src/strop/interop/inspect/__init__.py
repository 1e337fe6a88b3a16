"""Exchanging logs, programs, scorers and models with Inspect."""
