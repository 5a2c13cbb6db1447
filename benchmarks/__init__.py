"""graphad beside PyTorch, JAX and CasADi. Run `python -m benchmarks --help` in a checkout."""
