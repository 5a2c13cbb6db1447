"""The primitives, each with its shape, its NumPy rule and its derivative."""
