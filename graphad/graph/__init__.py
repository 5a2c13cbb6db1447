"""Graphs of named vertices: how ops make them, how they get their paths, and their lowering."""
