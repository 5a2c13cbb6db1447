"""Fitting a model's parameters to all its data at once, with standard errors."""
