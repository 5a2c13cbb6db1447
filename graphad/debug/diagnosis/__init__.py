"""Finding what is wrong with a model's values and gradients, and where it starts."""
