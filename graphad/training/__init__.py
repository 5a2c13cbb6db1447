"""Training: the compiled step, and runs over tables."""
