"""Metrics that call no model."""
