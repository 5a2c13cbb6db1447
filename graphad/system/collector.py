"""Keeps Python's cycle collector out of the way while large graphs are built."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[bool] = []


@contextmanager
def paused() -> Iterator[None]:
    """Graphs hold no cycles, and rescanning them as they grow takes longer than building them."""
    _pauses.append(was_enabled := gc.isenabled())
    gc.disable()
    try:
        yield
    finally:
        _pauses.remove(was_enabled)
        if was_enabled:
            gc.enable()


def _after_fork() -> None:
    """A child lacks the thread that would end the pause."""
    if any(_pauses):
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
