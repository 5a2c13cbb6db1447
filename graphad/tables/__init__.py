"""Data files, delimited text or archives of arrays: read into inputs, and written back."""
