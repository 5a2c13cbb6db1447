"""A world of several ranks, on an mpi4py communicator.

Every meeting begins with a message of one fixed size, which has room for a small sum. A rank that
fails, and cannot know which meeting is next, sends that message with a flag; so no rank is left
waiting, and all stop at the same place.
"""

from __future__ import annotations

import math
import os
import pickle
import socket
import time
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

import graphad
from graphad.distributed.world import World
from graphad.errors import GraphadError
from graphad.ir.node import Array
from graphad.ir.primitives.assertions import NotFinite

_T = TypeVar("_T")
ROOM = 1024  # numbers
_HEAD = 3  # the count of failed ranks; a tag for the kind of meeting; its square
_BUSY_SECONDS, _NAP_SECONDS = 0.1, 0.001
_INTERRUPTED = 130
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class _Stopped(BaseException):
    """Another rank has failed. `together` raises its error in place of this."""


class _Failure(NamedTuple):
    text: str
    place: str
    is_retried: bool
    pickled: bytes
    trace: str


class MpiWorld(World):
    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.shared_error: BaseException | None = None  # the last that all ranks raised
        self._is_stopped = False
        self._depth = 0  # of nested `together` blocks
        self._failed_depth: int | None = None  # of the outermost one in which a rank has failed

    @contextmanager
    def together(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
            self._meet("end")
        except BaseException as error:
            if not self._is_stopped:
                self._head(np.array([1.0]))
            if self._failed_depth is None:
                self._is_stopped, self._failed_depth = True, min(self.comm.allgather(self._depth))
            if self._depth > self._failed_depth:  # a block which that rank never entered
                raise _Stopped from None
            self._is_stopped, self._failed_depth = False, None
            self.shared_error = self._agreed(None if isinstance(error, _Stopped) else error)
            if self.shared_error is error:
                raise
            raise self.shared_error from None
        finally:
            self._depth -= 1

    def from_first(self, make: Callable[[], _T]) -> _T:
        made = [make()] if self.is_first else []
        self._meet("first")
        copies: list[_T] = self.comm.bcast(made)
        return (made or copies)[0]

    def from_all(self, value: _T) -> list[_T]:
        self._meet("all")
        return list(self.comm.allgather(value))

    def anywhere(self, condition: bool) -> bool:
        return bool(self._meet("anywhere", np.array([condition]))[0])

    def require_same(self, facts: Mapping[str, object]) -> None:
        """`facts` maps a noun to what this rank has for it."""
        versions = {"graphad": graphad.__version__, "NumPy": np.__version__}  # which shuffles rows
        own = {f"the version of {name}": version for name, version in versions.items()}
        first, *others = self.from_all({**own, **facts})
        for rank, other in enumerate(others, 1):
            if noun := next((noun for noun in first if other.get(noun) != first[noun]), None):
                pair = f" ({other.get(noun)} and {first[noun]})"
                raise GraphadError(
                    f"rank {rank} and rank 0 differ in {noun}{pair if len(pair) < 60 else ''}",
                    "Every rank needs the same command, files and packages. "
                    "For a separate job on each, set GRAPHAD_MPI=0.",
                )

    def sum(self, vector: Array) -> Array:
        purpose = f"sum {vector.size} {vector.dtype.char}"
        if vector.size <= ROOM and vector.dtype.kind == "f":
            return self._meet(purpose, vector).astype(vector.dtype)
        own, total = np.ascontiguousarray(vector), np.empty(vector.shape, vector.dtype)
        self._meet(purpose)
        self._wait(self.comm.Iallreduce(own, total))
        return total

    def joined(self, rows: Array, counts: Sequence[int]) -> Array:
        own = np.ascontiguousarray(rows[: counts[self.rank]])
        whole = np.empty((sum(counts), *rows.shape[1:]), rows.dtype)
        sizes = [count * math.prod(rows.shape[1:]) for count in counts]
        self._meet(f"join {whole.shape} {whole.dtype.char}")
        self._wait(self.comm.Iallgatherv(own, [whole, sizes]))
        return whole

    def _meet(self, purpose: str, numbers: Any = ()) -> Array:
        tag = zlib.crc32(purpose.encode()) % 65521
        total = self._head(np.concatenate([[0.0, tag, tag * tag], numbers]))
        if total[0]:
            self._is_stopped = True
            raise _Stopped
        if int(total[1]) ** 2 != self.size * int(total[2]):  # only equal tags have no variance
            raise out_of_step()
        return total[_HEAD : _HEAD + len(numbers)]

    def _head(self, start: Array) -> Array:
        own, total = np.zeros(_HEAD + ROOM), np.empty(_HEAD + ROOM)
        own[: len(start)] = start
        self._wait(self.comm.Iallreduce(own, total))
        return total

    def _wait(self, request: Any) -> None:
        """MPI's own waiting would keep the core from a rank that shares it, and ignore Ctrl-C."""
        try:
            busy_until = time.monotonic() + _BUSY_SECONDS
            while not request.Test():
                if time.monotonic() < busy_until:
                    _give_way()
                else:
                    time.sleep(_NAP_SECONDS)
        except KeyboardInterrupt:
            self.comm.Abort(_INTERRUPTED)  # a message cannot be taken back

    def _agreed(self, own: BaseException | None) -> BaseException:
        """The error of the lowest rank that has one."""
        place = f"rank {self.rank} ({socket.gethostname()})"
        failures: list[Any] = self.comm.allgather(None if own is None else _described(own, place))
        chosen: _Failure = min(filter(None, failures), key=lambda each: each.is_retried)
        is_own = own is not None and failures[self.rank].text == chosen.text
        error = own if own is not None and is_own else _rebuilt(chosen)
        if chosen is not failures[0] and isinstance(error, OSError) and error.strerror:
            error.strerror += f", on {chosen.place}"
        elif chosen is not failures[0] and isinstance(error, GraphadError):
            error.remedy = f"{error.remedy} This happened on {chosen.place}.".lstrip()
        elif not is_own and isinstance(error, Exception):
            error.add_note(f"This happened on {chosen.place}:\n{chosen.trace}")
        return error


def out_of_step() -> GraphadError:
    return GraphadError(
        "the ranks have fallen out of step",
        "Give them the same plugins and hooks, and processors of one kind.",
    )


def _described(error: BaseException, place: str) -> _Failure:
    try:
        pickled = pickle.dumps((error, vars(error)))
    except Exception:
        pickled = b""
    is_retried = isinstance(error, NotFinite)  # which must not hide a real error on another rank
    trace = "" if is_retried else "".join(traceback.format_tb(error.__traceback__))
    return _Failure(f"{type(error).__name__}: {error}", place, is_retried, pickled, trace)


def _rebuilt(failure: _Failure) -> BaseException:
    try:
        found: tuple[BaseException, dict[str, Any]] = pickle.loads(failure.pickled)
    except Exception:
        return GraphadError(failure.text)
    error, attributes = found
    vars(error).update(attributes)
    return error
