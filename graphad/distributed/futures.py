"""The ranks as an executor: the first hands out tasks, through `mpi4py.futures`, to the others."""

from __future__ import annotations

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from graphad.distributed.messages import MpiWorld

_P = ParamSpec("_P")
_T = TypeVar("_T")


def with_workers(world: MpiWorld, work: Callable[[Executor], _T]) -> _T:
    """What `work` gives on the first rank. Every rank calls this, and gets the result."""
    from mpi4py.futures import MPICommExecutor

    pool: Any = MPICommExecutor(world.comm, use_pkl5=True)
    results = []
    with world.together():
        if world.is_first:
            with pool as executor:
                results.append(work(_Interruptible(executor)))
        else:
            with _serving(), pool:  # entering runs tasks until the first rank leaves
                pass
        return world.from_first(results.pop)


class _Interruptible(Executor):
    """Ctrl-C ends the tasks that are running, but not the workers, which must take their leave."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        return self._executor.submit(_task, fn, args, kwargs)


def _task(function: Callable[..., _T], args: Any, kwargs: Any) -> _T:
    with _on_interrupt(signal.default_int_handler):
        return function(*args, **kwargs)


@contextmanager
def _serving() -> Iterator[None]:
    """Tasks may treat the process as their own, but the caller's script goes on afterwards."""
    variables = dict(os.environ)
    try:
        with _on_interrupt(signal.SIG_IGN), warnings.catch_warnings():
            yield
    finally:
        os.environ.update(variables)


@contextmanager
def _on_interrupt(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
