"""Ops from installed packages. A spec can name an op, but never the code that defines it."""

from __future__ import annotations

import functools

from graphad.errors import GraphadError

GROUP = "graphad.plugins"


@functools.cache
def load_installed() -> None:
    """Imports each entry point. It is slow, so it waits until a spec names an unknown op."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=GROUP):
        try:
            entry.load()
        except Exception as error:
            raise GraphadError(
                f"the plugin '{entry.name}' ({entry.value}) raised {type(error).__name__}: {error}",
                "Repair or uninstall the package that provides it.",
            ) from error
