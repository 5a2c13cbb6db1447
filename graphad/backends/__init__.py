"""Back ends: each turns a program into a function from input arrays to result arrays."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from graphad.errors import GraphadError, did_you_mean

if TYPE_CHECKING:  # so that the shell can complete `NAMES` without NumPy
    from graphad.backends.base import Backend

# The module that holds each one's `BACKEND`, which is imported when it is first used.
_MODULES = {
    "auto": "auto",
    "numpy": "reference",
    "native": "native.backend",
    "cuda": "cuda.backend",
}
NAMES = tuple(_MODULES)


def checked(name: str) -> str:
    if name not in NAMES:
        raise GraphadError(f"there is no back end {name!r}", did_you_mean(name, NAMES))
    return name


def get(name: str) -> Backend:
    backend: Backend = importlib.import_module(f"{__name__}.{_MODULES[name]}").BACKEND
    return backend


def for_one_call(name: str) -> str:
    """For work on the side: NumPy, unless compiling pays even once, as for a long loop."""
    return name if name == "numpy" else "auto"
