"""The bundled specs and their data."""
