"""What all optimizers stand on: splits, trials, the budget, racing, confirmation, the result."""
