"""Raw memory for plans."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable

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


# Fresh memory costs a page fault for each page, which for a large gradient rivals computing it. So
# all plans share the large blocks that are idle, up to what the hungriest living plan uses.
_idle: dict[int, Array] = {}  # oldest first; `pop` is what makes a block one thread's
_appetites: dict[int, int] = {}
_reservations: dict[int, int] = {}


def register(plan: object, size: int) -> None:
    _reservations.clear()
    _appetites[id(plan)] = size
    weakref.finalize(plan, _forget, id(plan)).atexit = False


def reserve(heir: object) -> None:
    """Keeps the idle blocks while it lives, until the next plan is made."""
    _reservations[id(heir)] = _most_wanted()
    weakref.finalize(heir, _forget, id(heir)).atexit = False


def roomy(size: int) -> int:
    """Up to an eighth more, so that a block also serves a plan that has grown a little."""
    grain = 1 << max(size.bit_length() - 4, 0)
    return -(-size // grain) * grain


def _most_wanted() -> int:
    return max([0, *_appetites.copy().values(), *_reservations.copy().values()])


def _forget(key: int) -> None:
    _appetites.pop(key, None)
    _reservations.pop(key, None)
    _trim(0)


def _trim(room: int) -> None:
    blocks = _idle.copy()
    excess = sum(map(len, blocks.values())) + room - _most_wanted()
    for key, block in blocks.items():
        if excess > 0 and _idle.pop(key, None) is not None:
            excess -= len(block)


def borrow(size: int, *, exactly: bool) -> Array:
    fitting = [(len(block), -i, key) for i, (key, block) in enumerate(_idle.copy().items())]
    for length, _, key in sorted(each for each in fitting if each[0] >= size):
        if (length == size or not exactly) and (block := _idle.pop(key, None)) is not None:
            return block
    size = size if exactly else roomy(size)
    _trim(size)
    return aligned(size)


def give_back(block: Array) -> None:
    _idle[id(block)] = block
    _trim(0)


class Lease:
    """The base of a result. Its block is idle again once the caller has dropped every view."""

    def __init__(self, size: int) -> None:
        self._block = borrow(size, exactly=True)
        self.__array_interface__ = self._block.__array_interface__

    def __del__(self, give_back: Callable[[Array], None] = give_back) -> None:
        with contextlib.suppress(Exception):  # Python may be shutting down
            give_back(self._block)
