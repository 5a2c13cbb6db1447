"""Local processes, each in a pool of its own, so that one that dies takes only its own task."""

from __future__ import annotations

import importlib.machinery
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Mapping
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from graphad.distributed.launch import has_mpi_pool
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.vertex import OPS

_P = ParamSpec("_P")
_T = TypeVar("_T")
_THREADS = ("GRAPHAD_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usual_executor(graph: Graph, count: int | None) -> Executor:
    # Where the graph's custom ops come from. A worker imports the main script by itself.
    custom = {v.definition for v in graph.expressions if OPS.get(v.op) is not v.definition}
    names = {op.function.__module__ for op in custom} - {"__main__"}
    modules = {name: getattr(sys.modules.get(name), "__file__", "") for name in sorted(names)}
    if has_mpi_pool():
        from mpi4py.futures import MPIPoolExecutor

        return MPIPoolExecutor(initializer=_load, initargs=(modules,), use_pkl5=True)
    from graphad.backends.native.pool import thread_count

    return Workers(int(count or thread_count()), modules)


class CannotStartError(BrokenExecutor):
    """Not the fault of any task."""


class Workers(ThreadPoolExecutor):
    """`modules` has the files, by module name, that define the custom ops that tasks use."""

    def __init__(self, count: int, modules: Mapping[str, str]) -> None:
        super().__init__(count)
        self._modules = dict(modules)
        self._pools: dict[int, tuple[ProcessPoolExecutor, int]] = {}  # and its process, by thread
        self._is_closing = False

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        return super().submit(self._call, fn, args, kwargs)

    def _call(self, function: Callable[..., _T], args: Any, kwargs: Any) -> _T:
        thread = threading.get_ident()
        if thread not in self._pools:
            # A fork would copy the locks that this process's other threads hold.
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                self._pools[thread] = pool, pool.submit(_prepare, self._modules).result()
            except Exception as error:
                pool.shutdown()
                raise CannotStartError(
                    f"a worker process cannot start ({type(error).__name__}). A script must call "
                    'ga.search under `if __name__ == "__main__":`'
                ) from error
        try:
            if self._is_closing:
                raise GraphadError("the search has ended")
            return self._pools[thread][0].submit(function, *args, **kwargs).result()
        except BrokenExecutor:
            self._pools.pop(thread)[0].shutdown()
            raise GraphadError("its process died, perhaps for want of memory") from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Does not wait for running tasks, whose results nobody will read."""
        self._is_closing = True
        super().shutdown(wait=False, cancel_futures=True)
        for _, process in list(self._pools.values()):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGTERM)
        super().shutdown()
        for pool, _ in self._pools.values():
            pool.shutdown()
        self._pools.clear()


def _prepare(modules: Mapping[str, str]) -> int:
    os.environ.update(dict.fromkeys(_THREADS, "1"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the search to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _load(modules)
    return os.getpid()


def _load(modules: Mapping[str, str]) -> None:
    for name, file in modules.items():
        try:
            importlib.import_module(name)
        except ModuleNotFoundError:  # a plugin
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = file
            importlib.machinery.SourceFileLoader(name, file).exec_module(module)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
