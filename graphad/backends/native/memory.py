"""Raw memory for plans."""

from __future__ import annotations

import ctypes

import numpy as np

from graphad.backends.planning.arena import ALIGNMENT
from graphad.errors import GraphadError
from graphad.ir.node import Array

_first_byte = ctypes.c_char.from_buffer


def address(array: Array) -> int:
    try:
        return ctypes.addressof(_first_byte(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # read-only or empty; this way takes four times as long
        return array.ctypes.data


def aligned(size: int) -> Array:
    """Bytes that start on a cache line."""
    try:
        block = np.empty(size + ALIGNMENT, "uint8")
    except (MemoryError, ValueError):
        raise GraphadError(
            f"the computation needs {size / 2**30:,.1f} GiB of memory, which is not available",
            "Use a smaller batch.",
        ) from None
    start = -address(block) % ALIGNMENT
    return block[start : start + size]
