"""Telling the residuals that are observations from zeros that a mask has put among them.

Where `b * x - y` is zero because `x` and `y` are, it still depends on the measurement `y`. What a
mask hides does not. Measurements are the data on one side of the last sum or difference that the
other side does not read: a mask is either applied after that, or read by both sides.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphad.ir.dtypes import BOOL
from graphad.ir.leaves import full
from graphad.ir.node import Node, ancestors, substitute
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.marks import mark
from graphad.ir.primitives.reductions import reduce
from graphad.ir.rules import Family
from graphad.ir.transforms.dependence import Dependence


class Measurements:
    """`marks` has a mark for each array of them, which sets it apart from its other uses."""

    def __init__(self, residuals: Node, varying: set[Node]) -> None:
        self.marks: list[Node] = []
        self._varying, changed = varying, {}

        def sources(node: Node) -> Sequence[Node]:
            if node.prim in (p.add, p.subtract) and node in varying:
                a, b = node.args
                sides = self._side(a, b), self._side(b, a)
                if sides != node.args:
                    changed[node] = node.prim(*sides)
                    return ()
            return node.args if node in varying else ()

        ancestors([residuals], sources)
        (self._residuals,) = substitute([residuals], changed)

    def is_masked(self) -> Node:
        """Where the residual is a zero that no measurement can change."""
        return Dependence(self.marks).is_firm_zero(self._residuals)

    def _side(self, side: Node, other: Node) -> Node:
        if side not in self._varying:
            return self._marked(side, other)
        if side.prim is not p.where:
            return side
        branches = (x if x in self._varying else self._marked(x, other) for x in side.args[1:])
        return p.where(side.args[0], *branches)

    def _marked(self, data: Node, other: Node) -> Node:
        def read(node: Node) -> Sequence[Node]:
            return node.args if node in self._varying or _is_rowwise(node) else ()

        def sources(node: Node) -> Sequence[Node]:
            # Other elements of a shared array, as in `b * x[:-1] - x[1:]`, are measurements.
            is_other_part = node.prim.family is Family.MOVE and node.args[0] in shared
            is_followed = _is_rowwise(node) and node not in shared and not is_other_part
            return [arg for arg in node.args if is_followed and arg.is_float]

        shared, marked = set(ancestors([other], read)), {}
        for node in ancestors([data], sources):
            is_mask = node.prim is p.cast and (node.args[0].dtype is BOOL or node.args[0] in shared)
            is_measurement = node.is_float and node.prim is not full and not is_mask
            if is_measurement and node not in shared and not sources(node):
                marked[node] = mark(node, key=(self, data))
        self.marks += marked.values()
        return substitute([data], marked)[0]


def _is_rowwise(node: Node) -> bool:
    return p.is_pointwise(node) or (node.prim.family is Family.MOVE and node.prim is not reduce)
