"""Hooks that are compiled into the program: what they measure comes back with its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphad.errors import GraphadError
from graphad.graph.lowering import Lowering
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import as_node
from graphad.ir.node import Array, Node, stamped
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.pointwise import absolute, equal, where
from graphad.ir.primitives.reductions import total
from graphad.model.nonfinite import NonFinite


class Measure(NamedTuple):
    """What the program makes of each value and gradient that a hook matches."""

    of: Callable[[Node], Node]
    is_strict: bool = False  # makes it an error that a result or a tested node is not finite


class Reading(NamedTuple):
    """One measured array. A tuple has one for each part."""

    which: str  # "forward" or "backward"
    vertex: Vertex
    part: int
    array: Array

    @property
    def path(self) -> str:
        return f"{self.vertex.name}[{self.part}]" if self.vertex.type.parts else self.vertex.name


class NonFiniteError(GraphadError):
    """A guarded value or gradient is an infinity or a NaN."""

    origin: NonFinite


def refuse(found: NonFinite) -> None:
    which = "backward" if found.is_derivative else "forward"
    message = f"the {which} pass is not finite; it starts at '{found.vertex}', {found.cause}"
    error = NonFiniteError(message, found.remedy, found.location)
    error.origin = found
    raise error


def vetted(node: Node) -> Node:
    """A number whose test fails unless the node is finite. In an array, -inf passes as a mask."""
    if not node.is_float:
        return as_node(0.0)
    unmasked = where(equal(node, -math.inf), 0, node) if node.shape else node
    return tested(total(unmasked * 0))


class Measurements:
    """The outputs that a lowering's measures add to its program, and how to read them."""

    def __init__(self, lowering: Lowering) -> None:
        self.nodes: list[Node] = []
        self._places: list[list[tuple[str, Vertex, int, int, int | None]]] = []
        with stamped(phase="measure", origin=None):
            for measure, vertices in lowering.watch.measures:
                self._places.append([])
                for which, vertex, part, node in _arrays(lowering, vertices):
                    runs = lowering.runs(vertex)
                    flag = None if runs is None else self._add(total(runs))
                    place = self._add(measure.of(node))
                    self._places[-1].append((which, vertex, part, place, flag))

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def take(self, results: list[Array]) -> list[list[Reading]]:
        """Removes its arrays from the end of the results, and gives each measure's readings."""
        arrays = [results.pop() for _ in self.nodes][::-1]
        return [
            [
                Reading(which, vertex, part, arrays[place])
                for which, vertex, part, place, flag in places
                if flag is None or arrays[flag]  # a branch that is not taken has none
            ]
            for places in self._places
        ]


def _arrays(
    lowering: Lowering, vertices: Sequence[Vertex]
) -> Iterator[tuple[str, Vertex, int, Node]]:
    for vertex in vertices:
        for part, node in enumerate(atoms(lowering.values.get(vertex, ()))):
            yield "forward", vertex, part, _measurable(node)
    for vertex in reversed(vertices):
        for part, anchor in enumerate(atoms(lowering.anchors.get(vertex, ()))):
            if gradient := lowering.gradients.get(anchor):
                yield "backward", vertex, part, _measurable(gradient)


def _measurable(node: Node) -> Node:
    return absolute(node) if node.dtype.is_complex else node
