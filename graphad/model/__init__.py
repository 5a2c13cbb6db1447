"""A graph with its values, and the driver that compiles what is computed from them."""
