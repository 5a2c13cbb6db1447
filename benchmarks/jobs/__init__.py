"""Whole jobs with real networks: changing shapes, long sequences, generation and edits."""
