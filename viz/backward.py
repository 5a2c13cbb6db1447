"""What the reverse pass does with the boxes and links of a picture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

from graphad.debug.diagnosis.structure import variables
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.site import Site
from graphad.graph.values import atoms, exact, mapped
from graphad.graph.vertex import Type, Vertex, reachable
from graphad.ir.autodiff import tangent_sources
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import full_like, placeholder
from graphad.ir.node import ancestors, tracing
from graphad.ir.transforms import modes
from graphad.model import computations
from graphad.viz.boxes import Box, carries
from graphad.viz.lowering import lowered
from graphad.viz.outline import Link

# Vertices. A larger graph is not differentiated as a whole, and the ops' own answers must do. They
# err only by counting a vertex inside a form that the form's derivative passes by.
_MOST_TRACED = 2000


class ReversePass:
    """The pass from the loss to the `variables`."""

    def __init__(self, graph: Graph) -> None:
        loss = computations.scalar(graph, None)
        self._required = _requiring_gradient(graph)
        self._passes: dict[Vertex, Collection[Vertex]] = {}
        self._cuts: dict[Vertex, str] = {}  # for an unnamed vertex, the op on its line that cuts it
        self._follow(graph, loss)
        self._visited = self._required.intersection(self._passes)
        if len(graph.vertices) <= _MOST_TRACED:
            # A body's arguments have no names and so no hooks, but gradients meet at them too.
            arguments = {vertex for vertex in self._visited if vertex.op == "argument"}
            self._visited = arguments | _with_gradient(graph, loss, self._required)

    def visits(self, box: Box) -> bool:
        return not self._visited.isdisjoint(box.vertices)

    def order(self, boxes: Sequence[Box]) -> dict[Box, int]:
        """A number for each that it visits, of boxes that are in topological order."""
        return {box: number for number, box in enumerate(filter(self.visits, boxes[::-1]), 1)}

    def _follow(self, graph: Graph, loss: Vertex) -> None:
        live = {loss}
        known: dict[object, list[bool]] = {}  # by op and types, as most lines repeat others
        for vertex in reversed(graph.expressions):
            if vertex in live:
                self._passes[vertex] = _differentiable_operands(vertex, known)
                live.update(self._passes[vertex])
            if cut := vertex.op if vertex in live else self._cuts.get(vertex):
                self._cuts |= {each: cut for each in vertex.operands if not each.name}

    def is_used(self, link: Link) -> bool:
        """Whether a gradient flows along the link."""
        if link.reader.result not in self._passes and not self.visits(link.reader):
            return False  # it may share an expression with a line that does get one
        return any(
            operand in self._passes.get(user, ()) and operand in self._required
            for user, operand in link.uses
        )

    def cut(self, link: Link) -> str:
        """The op that keeps a gradient from a link that could carry one, or else ""."""
        for user, operand in () if self.is_used(link) else link.uses:
            if operand in self._required and _is_float(operand):
                return user.op if user in self._passes else self._cuts.get(user, "")
        return ""

    def notes(self, links: Sequence[Link]) -> dict[Box, str]:
        """For each box that the pass stops short of, why it does."""
        notes = {}
        for link in links:
            result = link.source.result
            if self.visits(link.reader) and not self.visits(link.source):
                if not _is_float(result):
                    notes[link.source] = "has no gradient"
                elif result not in self._required:
                    notes[link.source] = "needs no gradient"
        return notes


def _requiring_gradient(graph: Graph) -> set[Vertex]:
    """The variables of the pass, and all that depends on one."""
    readers: dict[Vertex, list[Vertex]] = defaultdict(list)
    for vertex in graph.expressions:
        for operand in _read_by(vertex):
            readers[operand].append(vertex)
    for result, carry in carries(graph):
        readers[result].append(carry)
    return set(reachable(variables(graph), readers.__getitem__))


def _is_float(vertex: Vertex) -> bool:
    return vertex.type.dtype.is_float or bool(vertex.type.parts)


def _read_by(vertex: Vertex) -> Sequence[Vertex]:
    return vertex.definition.reads(vertex) if vertex.definition.reads else vertex.operands


def _differentiable_operands(vertex: Vertex, known: dict[object, list[bool]]) -> set[Vertex]:
    """Asks the op's primitives, so that no list of flat ops has to be kept."""
    definition = vertex.definition
    if definition.builder or definition.reads or definition.anchored or not definition.is_public:
        return set(filter(_is_float, _read_by(vertex)))
    places = {operand: place for place, operand in enumerate(vertex.operands)}
    kinds = mapped(
        tuple(vertex.arguments.values()),
        lambda a: (a.type, places[a]) if isinstance(a, Vertex) else exact(a),
    )
    key = (definition, *vertex.arguments, kinds)
    if key not in known:
        known[key] = _tangents_reaching(vertex)
    return set(compress(vertex.operands, known[key]))


def _tangents_reaching(vertex: Vertex) -> list[bool]:
    """For each operand, whether its tangent reaches the result."""

    def stand_in(type: Type) -> Any:
        return tuple(map(stand_in, type.parts)) or placeholder(type.shape, type.dtype)

    with tracing(FLOAT, site=Site()):
        nodes = {operand: stand_in(operand.type) for operand in vertex.operands}
        result = vertex.definition.apply(
            vertex.arguments, lambda atom: nodes[atom] if isinstance(atom, Vertex) else atom
        )
    reached = set(ancestors(atoms(result), tangent_sources))
    return [_is_float(v) and not reached.isdisjoint(atoms(nodes[v])) for v in vertex.operands]


def _with_gradient(graph: Graph, loss: Vertex, required: set[Vertex]) -> set[Vertex]:
    """Those of `required` at which the real reverse pass arrives with a gradient."""
    named = required.intersection(needed(graph, [loss]), graph.vertices.values())
    with lowered(graph, [loss], named) as lowering:
        owners = {x: v for v in named for x in atoms(lowering.anchors[v]) if x.is_float}
        value = lowering.values[loss]
        found = modes.vjp([value], [full_like(value, 1)], list(owners))
    return {vertex for vertex, gradient in zip(owners.values(), found, strict=True) if gradient}
