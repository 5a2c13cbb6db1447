"""The frozen values that a vertex holds as arguments, beside other vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import OpError
from graphad.graph.lengths import as_written
from graphad.ir.leaves import Data


class Slice(NamedTuple):
    """Python's `slice`, made hashable."""

    start: Any
    stop: Any
    step: Any


class Region:
    """The inside of a loop or a branch. Its vertices have no single value outside it."""

    __slots__ = ("parent",)

    def __init__(self, parent: Region | None) -> None:
        self.parent = parent

    def enclosing(self) -> Iterator[Region]:
        """This region and those around it, innermost first."""
        region: Region | None = self
        while region is not None:
            yield region
            region = region.parent


class Body(NamedTuple):
    """A function that a form such as `scan` was given, traced once."""

    region: Region
    parameters: tuple[Any, ...]  # vertices whose op is "argument"
    results: tuple[Any, ...]


def freeze(value: Any) -> Any:
    """An immutable copy: lists become tuples, arrays `Data`, and NumPy scalars Python's."""
    if type(value) in (list, tuple, range):
        return tuple(map(freeze, value))
    if isinstance(value, slice):
        return Slice(freeze(value.start), freeze(value.stop), freeze(value.step))
    if isinstance(value, np.ndarray) and value.dtype == object:  # which may hold vertices
        return freeze(value.tolist())
    if isinstance(value, np.ndarray | np.generic):
        return Data(value) if value.ndim else value.item()
    return as_written(value)


def freeze_array(value: Any) -> Any:
    """As `freeze`, for where an array is expected: there a list of numbers is one constant."""
    value = freeze(value)
    if type(value) is not tuple:
        return value
    if all(isinstance(item, int | float | complex | Data) for item in atoms(value)):
        try:
            return Data(np.array(mapped(value, lambda v: v.array if isinstance(v, Data) else v)))
        except ValueError:
            raise OpError("has a list whose rows differ in length") from None
    return tuple(map(freeze_array, value))


def atoms(value: Any) -> Iterator[Any]:
    """Everything inside nested tuples."""
    if isinstance(value, tuple):
        for item in value:
            yield from atoms(item)
    else:
        yield value


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest of tuples, with `change` applied to each atom."""
    if not isinstance(value, tuple):
        return change(value)
    items = [mapped(item, change) for item in value]
    return tuple(items) if type(value) is tuple else type(value)(*items)


def exact(value: Any) -> Any:
    """An atom as a key under which `1`, `1.0` and `True` differ, and NaN equals itself."""
    return (repr(value),) if isinstance(value, bool | float | complex) else value
