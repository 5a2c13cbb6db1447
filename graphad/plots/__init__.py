"""Plots of results, drawn by Matplotlib without its global state."""
