"""Testing derivatives against finite differences."""
