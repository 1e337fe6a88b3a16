"""Seeing the model calls that users' code makes by itself, with an SDK or plain HTTP."""
