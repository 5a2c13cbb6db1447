"""A graph with its values, and the questions that can be asked of it."""
