"""Primitives: an interned DAG of array operations, closed under differentiation."""
