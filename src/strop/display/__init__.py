"""Reports, progress lines and number formats."""
