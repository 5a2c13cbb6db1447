"""Transforms from nodes to nodes."""
