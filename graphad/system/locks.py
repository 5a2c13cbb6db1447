"""Locks that a forked child finds open, since the threads that held them are not there."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_LOCKS: weakref.WeakSet[Any] = weakref.WeakSet()


def lock() -> threading.RLock:
    _LOCKS.add(made := threading.RLock())
    return made


def cached_property(function: Callable[[Any], _T]) -> functools.cached_property[_T]:
    """Before Python 3.12, it takes a lock that all instances share."""
    made = functools.cached_property(function)
    vars(made)["lock"] = lock()
    return made


def _after_fork() -> None:
    for each in _LOCKS:
        if each.acquire(blocking=False):
            each.release()
        else:
            each._at_fork_reinit()  # as the standard library's `logging` does


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
