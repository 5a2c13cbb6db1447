"""The spec language: reading YAML into graphs, and writing graphs back."""
