"""Training: optimiser rules, the compiled step, and runs over tables."""
