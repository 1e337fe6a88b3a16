"""Making candidates: demos from a teacher's runs, and instructions from a model."""
