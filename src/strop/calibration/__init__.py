"""Checking a judge against people: their labels, the corrected score, and a tuned judge."""
