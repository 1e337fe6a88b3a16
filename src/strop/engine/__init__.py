"""Plans and jobs, and running them here or on Ray."""
