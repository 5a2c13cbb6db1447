"""Whether the channels that a concat loses would hold constants further on, were they zeros.

No sample can show that: `relu(c - t)` is zero wherever `t` happens to be positive.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from graphad.edit.classes import Change
from graphad.edit.structure import JOINS
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.node import Array
from graphad.ir.sizes import Shape, Size

_IGNORE_LENGTH = ("mean", "max", "min", "getitem")  # of an axis that holds one constant


class Varies(IntEnum):
    NEVER = 0
    IN_TRAINING = 1
    ALWAYS = 2


class Steadiness:
    """Of a vertex that has lost channels it judges those, and of any other all its elements."""

    def __init__(self, change: Change, join: Vertex, ends: Sequence[Vertex]) -> None:
        self._change, self._join = change, join
        self._vertices = reachable(ends, self._read_by)
        self._varies: dict[Vertex, Varies] = {}
        sums, of = change.classes.sums, change.classes.of
        self._mixers = {vertex for vertex, axis, _ in sums if not change.copies[of(axis)].all()}

    @property
    def factors(self) -> list[Vertex]:
        """Those of which it matters whether their constants are zeros."""
        found = (x for v in self._vertices for each in _absorbing(v) for x in each)
        return [x for x in found if isinstance(x, Vertex) and self._change.drops(x)]

    def judged(self, values: Mapping[Vertex, Sequence[Array]]) -> dict[Vertex, Varies]:
        """`values` has the factors on any data, in evaluation and perhaps in training."""
        for vertex in self._vertices:
            read = [self._varies[each] for each in self._read_by(vertex)]
            zeros = [max(self._from_zero(x, values) for x in each) for each in _absorbing(vertex)]
            self._varies[vertex] = min([max([self._by_itself(vertex), *read]), *zeros])
        return self._varies

    def _read_by(self, vertex: Vertex) -> Sequence[Vertex]:
        if vertex is self._join:
            return ()
        if vertex.op in JOINS:  # the other parts fill other channels
            axis = self._change.classes.ties.axes[vertex][vertex.arguments.get("axis", 0)]
            if self._change.move(axis):
                return [each for each in vertex.operands if self._change.drops(each)]
        return vertex.operands

    def _by_itself(self, vertex: Vertex) -> Varies:
        if vertex is self._join:
            return Varies.NEVER
        if vertex.op == "input" or vertex.definition.reads or self._is_carried(vertex):
            return Varies.ALWAYS
        if vertex in self._mixers:  # of the lost channels with those that stay
            return Varies.ALWAYS
        if vertex.op != "param" and not self._change.drops(vertex):
            if any(self._change.drops(x) for x in vertex.operands if x.op != "param"):
                return Varies.ALWAYS  # it may read the channels that stay
            if _has_size(vertex):
                return Varies.ALWAYS
        if _counts_a_size(vertex):
            return Varies.ALWAYS
        is_random = vertex.op == "dropout" and vertex.arguments.get("rate") != 0
        return Varies.IN_TRAINING if is_random else Varies.NEVER

    def _is_carried(self, vertex: Vertex) -> bool:
        """From one step of a loop to the next, so that its source is only where it starts."""
        if vertex.op != "argument" or vertex.region is None:
            return False
        form = self._change.classes.graph.forms[vertex.region]
        is_slice = len(vertex.shape) < len(vertex.arguments["source"].shape)
        return not (form.definition.passes_arguments or is_slice)

    def _from_zero(self, factor: Any, values: Mapping[Vertex, Sequence[Array]]) -> Varies:
        """When it is other than zero."""
        if not isinstance(factor, Vertex):
            return Varies.NEVER if factor == 0 else Varies.ALWAYS
        if factor not in values or not self._change.drops(factor):
            return Varies.ALWAYS
        classes, stays = self._change.classes, np.ones((), bool)
        for axis in classes.ties.axes[factor]:
            kept = [True] if axis.is_fixed else self._change.copies[classes.of(axis)] > 0
            stays = np.logical_and.outer(stays, kept)
        evaluated, *trained = (np.where(stays, 0, each).any() for each in values[factor])
        seen = Varies.ALWAYS if evaluated else Varies.IN_TRAINING if any(trained) else Varies.NEVER
        return max(seen, self._varies.get(factor, Varies.ALWAYS))


def _absorbing(vertex: Vertex) -> list[Sequence[Any]]:
    """Sets of arguments whose zeros are zeros of the result, whatever the others are."""
    given = list(vertex.arguments.values())
    if vertex.op == "multiply":
        return [given[:1], given[1:]]
    if vertex.op in ("divide", "dropout") or (vertex.op == "sum" and _counts_a_size(vertex)):
        return [given[:1]]
    return [given[1:]] if vertex.op == "where" else []


def _has_size(vertex: Vertex) -> bool:
    return any(isinstance(each, Size) for each in atoms(tuple(vertex.arguments.values())))


def _counts_a_size(vertex: Vertex) -> bool:
    """As a sum over time does, which makes another constant for each length."""

    def names(shape: Shape) -> set[str]:
        return {name for size in shape if isinstance(size, Size) for name in size.names()}

    if vertex.definition.broadcasts:
        return _has_size(vertex)
    if vertex.op in (*_IGNORE_LENGTH, "argument") or vertex.type.parts:
        return False
    return any(names(each.type.shape) - names(vertex.shape) for each in vertex.operands)
