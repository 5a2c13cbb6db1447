"""Draws from a posterior, by nutpie's NUTS."""
