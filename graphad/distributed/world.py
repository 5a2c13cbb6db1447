"""The processes that do one job. Without a launcher there is one, and it has nobody to tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")


class World:
    """Every rank must call the same methods in the same order."""

    rank = 0
    size = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes and logs."""
        return self.rank == 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises on any rank, it raises the same error on all."""
        yield

    def from_first(self, make: Callable[[], _T]) -> _T:
        """What `make` gives on the first rank, which alone calls it."""
        return make()

    def from_all(self, value: _T) -> list[_T]:
        return [value]

    def anywhere(self, condition: bool) -> bool:
        return condition


ALONE = World()
