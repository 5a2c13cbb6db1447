"""What a back end offers for writing a loop number by number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from graphad.ir.dtypes import DType
from graphad.ir.node import Array, Node

# (the number of the iteration, the state) -> the next state
Iteration: TypeAlias = Callable[[Any, list[Any]], list[Any]]


class Machine(Protocol):
    """Its values are single numbers, and places in memory. Offsets count elements."""

    def number(self, value: float, dtype: DType) -> Any: ...

    def apply(self, op: str, dtype: DType, args: Sequence[Any]) -> Any:
        """A pointwise primitive, which gives `dtype`."""

    def apply_each(self, op: str, dtype: DType, columns: Sequence[Sequence[Any]]) -> list[Any]:
        """The same on each of several sets of arguments, which may share a vector."""
        return [self.apply(op, dtype, column) for column in columns]

    def choose(self, dtype: DType, columns: Sequence[Sequence[Any]]) -> list[Any]:
        """`where` with one condition for all, on which a processor may bet and go ahead."""
        return self.apply_each("where", dtype, columns)

    def test(self, value: Any) -> None:
        """Stops the run with `NotFinite` unless it is finite."""

    def fail_if(
        self, condition: Any, check: Node | None = None, args: Sequence[Array] = ()
    ) -> None:
        """Leaves to NumPy the check on these arguments, which raises, or else all the work."""

    def scratch(self, size: int, dtype: DType) -> Any: ...

    def moved(self, place: Any, index: Any, stride: int, dtype: DType) -> Any: ...

    def load(self, place: Any, offset: int, dtype: DType) -> Any: ...

    def store(self, place: Any, offset: int, value: Any) -> None: ...

    def loop(
        self, count: Any, state: list[Any], iteration: Iteration, gate: int | None = None
    ) -> list[Any]:
        """The last state. The loop also ends once the item `gate` of the state is false."""


def array(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    found = np.empty(len(items), object)
    for index, item in enumerate(items):
        found[index] = item
    return found.reshape(shape)


def flat(arrays: Sequence[Array]) -> list[Any]:
    return [item for each in arrays for item in each.flat]
