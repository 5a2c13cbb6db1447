"""The worker threads. They are Python threads that enter machine code once and stay there."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading

import numpy as np

from graphad.backends.native import driver, jit
from graphad.backends.native.memory import address, aligned
from graphad.errors import GraphadError
from graphad.system import capacity, locks

SCRATCH_BYTES = 1 << 20  # for each thread; no kernel asks for more
_MOST_THREADS = 256
_WORKER = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)
_lock = locks.lock()


_available = functools.cache(capacity.threads)  # every plan asks


def thread_count() -> int:
    chosen = os.environ.get("GRAPHAD_THREADS", "").strip()
    if not chosen:
        return min(_available(), _MOST_THREADS)
    if not chosen.isdecimal() or int(chosen) < 1:
        raise GraphadError(f"GRAPHAD_THREADS must be a whole number, 1 or more, not '{chosen}'")
    return min(int(chosen), _MOST_THREADS)


def pool_for(threads: int) -> int:
    """The address of a pool in which `threads - 1` workers wait."""
    with _lock:
        return _start(threads)


@functools.cache
def _start(threads: int) -> int:
    pool = _immortal(8 * (driver.SEATS + threads * driver.SEAT_WORDS)).view("int64")
    pool[driver.WORKERS], pool[driver.CALLER_SEAT + 1] = threads - 1, _held_lock()
    clock = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"
    pool[driver.CLOCK] = ctypes.cast(ctypes.pythonapi[clock], ctypes.c_void_p).value
    work = _WORKER(jit.kernel(driver.worker))
    for index in range(threads - 1):
        seat = pool[driver.SEATS + index * driver.SEAT_WORDS :]
        seat[1] = _held_lock()
        args = address(pool), address(seat), address(_immortal(SCRATCH_BYTES))
        threading.Thread(target=work, args=args, name="graphad-worker", daemon=True).start()
    return address(pool)


def _immortal(size: int) -> np.ndarray:
    """Zeroed memory that outlives the interpreter, as the workers do."""
    block = aligned(size)
    block.fill(0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(block))
    return block


def _held_lock() -> int:
    """Python's own locks are portable, and work without the interpreter's."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    lock: int = allocate()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return lock


def _after_fork() -> None:
    """A child has no workers. Plans that it inherited do all their chunks themselves."""
    _start.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
