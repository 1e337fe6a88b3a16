"""Threads and event loops: the sync bridge, its workers, and limits on what runs at once."""
