"""GEPA: instructions that evolve by reflection."""
