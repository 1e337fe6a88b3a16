"""The process's surroundings: files, stored formats, environment variables and extras."""
