"""How a search spends: in whole batches, in a fixed order, and within its budget."""
