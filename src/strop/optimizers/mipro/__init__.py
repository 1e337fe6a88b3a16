"""MIPROv2: instructions and demos, searched together."""
