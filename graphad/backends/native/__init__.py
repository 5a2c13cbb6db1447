"""Compiled CPU code, through llvmlite."""
