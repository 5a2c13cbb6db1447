"""How much a file may ask for, since a few bytes can stand for any amount of work."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.op import CONSTANT_EFFORT, constant_value
from graphad.graph.vertex import Vertex, reachable
from graphad.ir import sizes
from graphad.ir.leaves import Data
from graphad.ir.node import Array
from graphad.ir.sizes import Shape, Size

MOST_NODES = 200_000  # with functions and bodies unfolded
DEEPEST = 24  # functions and bodies inside each other
MOST_ITEMS = 100_000  # in a list of sizes or axes
REPEATED_BYTES = 2**30  # what tensors that are stored once and used as several may add
_MOST_TERMS = 1000  # in the product of an array's sizes
_VISIT_EFFORT, _TRACE_EFFORT = 200, 4000  # for a vertex, however small it is


class TooLarge(Exception):
    """Ends the reading at once, unlike the fault of one node, which is only noted."""


class TooManyNodes(TooLarge):
    def __str__(self) -> str:
        nests = f"nests functions and loops more than {DEEPEST} deep"
        return f"unfolds to more than {MOST_NODES:,} nodes, or {nests}"


class Budget:
    """What a file has used, over all its readings."""

    def __init__(self) -> None:
        self._nodes = self._effort = 0

    def spend(self, nodes: int) -> None:
        self._nodes += nodes
        if self._nodes > MOST_NODES:
            raise TooManyNodes

    def computed(self, vertex: Vertex) -> Array | None:
        """The vertex's value, if it depends on no data, parameter or size, and is not too large."""
        vertices = reachable([vertex])
        if any(each.definition.builder or each.definition.reads for each in vertices):
            self._charge(_VISIT_EFFORT * len(vertices))
            return None
        self._charge(_TRACE_EFFORT * len(vertices))
        value = constant_value(vertex, lambda effort, _: self._charge(effort))
        return None if value is None else np.asarray(value.array if type(value) is Data else value)

    def _charge(self, effort: int) -> None:
        self._effort += effort
        if self._effort > CONSTANT_EFFORT:
            raise TooLarge(f"needs over {CONSTANT_EFFORT:,} operations to work out its constants")


def check_shape(shape: Shape) -> None:
    """For the sizes that a rule is given, and for those of its results."""
    sizes.check_shape(shape)
    check_sizes(shape)


def check_sizes(items: Iterable[Any]) -> None:
    if math.prod(len(bounded(n).terms) for n in items if isinstance(n, Size)) > _MOST_TERMS:
        raise GraphadError(f"has sizes whose product has more than {_MOST_TERMS:,} terms")


def bounded(size: Any) -> Any:
    sizes.check_formula(size)
    if type(size) is int and not -(2**63) <= size < 2**63:
        raise GraphadError("gives a number that does not fit in int64")
    return size
