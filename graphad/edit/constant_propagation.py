"""Whether the channels that a concat loses would hold constants further on, were they zeros.

No sample can show that: `relu(c - t)` is zero wherever `t` happens to be positive.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from graphad.edit.channels import Change
from graphad.edit.structure import JOINS
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.node import Array
from graphad.ir.sizes import Shape, Size

Samples = Mapping[Vertex, Sequence[Array]]  # values on any data: in evaluation, then in training
_IGNORE_LENGTH = ("mean", "max", "min", "getitem")  # of an axis that holds one constant


class Varies(IntEnum):
    NEVER = 0
    IN_TRAINING = 1
    ALWAYS = 2


def propagate(
    change: Change, join: Vertex, ends: list[Vertex], sample: Callable[[list[Vertex]], Samples]
) -> tuple[dict[Vertex, Varies], Samples]:
    """When each vertex varies, in the channels that it loses if any; and samples of the ends."""
    classes, varies = change.classes, {join: Varies.NEVER}
    mixers = {vertex for vertex, axis, _ in classes.sums if not change.copies_on(axis).all()}

    def read_by(vertex: Vertex) -> Sequence[Vertex]:
        if vertex is join:
            return ()
        if vertex.op in JOINS:  # the other parts fill other channels
            axis = classes.ties.axes[vertex][vertex.arguments.get("axis", 0)]
            if change.move(axis):
                return list(filter(change.drops, vertex.operands))
        return vertex.operands

    def from_zero(factor: Any) -> Varies:
        if not isinstance(factor, Vertex):
            return Varies.NEVER if factor == 0 else Varies.ALWAYS
        if factor not in samples or not change.drops(factor):
            return Varies.ALWAYS
        stays = np.ones((), bool)
        for axis in classes.ties.axes[factor]:
            stays = np.logical_and.outer(stays, [True] if axis.is_fixed else change.copies_on(axis))
        evaluated, *trained = (np.where(stays, 0, each).any() for each in samples[factor])
        seen = Varies.ALWAYS if evaluated else Varies.IN_TRAINING if any(trained) else Varies.NEVER
        return max(seen, varies.get(factor, Varies.ALWAYS))

    vertices = [vertex for vertex in reachable(ends, read_by) if vertex is not join]
    factors = (x for vertex in vertices for each in _absorbing(vertex) for x in each)
    samples = sample([*ends, *(x for x in factors if isinstance(x, Vertex) and change.drops(x))])
    for vertex in vertices:
        own = Varies.ALWAYS if vertex in mixers else _by_itself(change, vertex)
        zeros = [max(map(from_zero, each)) for each in _absorbing(vertex)]
        varies[vertex] = min([max([own, *(varies[x] for x in read_by(vertex))]), *zeros])
    return varies, samples


def _by_itself(change: Change, vertex: Vertex) -> Varies:
    """When it varies even if all that it reads is constant."""
    if vertex.op == "input" or vertex.definition.reads or _counts_a_size(vertex):
        return Varies.ALWAYS
    if vertex.op == "argument" and vertex.region:
        is_slice = len(vertex.shape) < len(vertex.arguments["source"].shape)
        if not (is_slice or change.classes.graph.forms[vertex.region].definition.passes_arguments):
            return Varies.ALWAYS  # a loop's carry, whose source is only where it starts
    may_read_the_rest = any(change.drops(x) for x in vertex.operands if x.op != "param")
    is_whole = vertex.op != "param" and not change.drops(vertex)
    if is_whole and (may_read_the_rest or _has_size(vertex)):
        return Varies.ALWAYS
    if vertex.op.startswith("random_"):
        return Varies.ALWAYS
    is_random = vertex.op == "dropout" and vertex.arguments.get("rate") != 0
    is_random = is_random or (vertex.op == "attention" and "dropout" in vertex.arguments)
    return Varies.IN_TRAINING if is_random else Varies.NEVER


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
