"""Differential equations and roots, as loops of primitives on vectors of float64."""
