"""The processes that do one job. Without a launcher there is one, and it has nobody to tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from graphad.errors import GraphadError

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

    def require_same(self, facts: Mapping[str, object]) -> None:
        """`facts` maps a noun to what this rank has for it."""
        first, *others = self.from_all(dict(facts))
        for rank, other in enumerate(others, 1):
            if noun := next((noun for noun in first if other.get(noun) != first[noun]), None):
                pair = f" ({other.get(noun)} and {first[noun]})"
                raise GraphadError(
                    f"rank {rank} and rank 0 differ in {noun}{pair if len(pair) < 60 else ''}",
                    "Every rank needs the same command, files and packages. "
                    "For a separate job on each, set GRAPHAD_MPI=0.",
                )


ALONE = World()
