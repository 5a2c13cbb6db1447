"""The links between boxes, and what the reverse pass does with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphad import collector
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed
from graphad.graph.site import Site, active
from graphad.graph.values import atoms
from graphad.graph.vertex import Type, Vertex, reachable
from graphad.ir import modes
from graphad.ir.derive import tangent_sources
from graphad.ir.leaves import full_like, placeholder
from graphad.ir.node import Node, ancestors, tracing
from graphad.model import questions
from graphad.viz.outline import Box, Outline, carries, sources
from graphad.viz.trial import trial_lowering


@dataclass
class Link:
    """`reader` uses values of `source`. Each use is an expression and one of its operands."""

    source: Box
    reader: Box
    uses: list[tuple[Vertex, Vertex]] = field(default_factory=list)

    @property
    def tied(self) -> list[Vertex]:
        """The parameters of a layer, if those are all that it passes."""
        operands = list(dict.fromkeys(operand for _, operand in self.uses))
        return operands if self.source.vertices and all(v.op == "param" for v in operands) else []


def links(outline: Outline) -> list[Link]:
    found: dict[tuple[Box, Box], Link] = {}
    for vertex, reader in outline.box_of.items():
        for user in outline.line(vertex):
            for operand in sources(user):
                source = outline.box_of.get(operand, reader)
                if source is not reader:
                    link = found.setdefault((source, reader), Link(source, reader))
                    link.uses.append((user, operand))
    return list(found.values())


class ReversePass:
    """The pass from the loss to the trainable parameters, or to the inputs if there are none."""

    def __init__(self, outline: Outline) -> None:
        graph = outline.graph
        loss = questions.scalar(graph, None)
        self._wanted = _worth_a_gradient(graph)
        self._passes: dict[Vertex, Collection[Vertex]] = {}
        self._cuts: dict[Vertex, str] = {}  # for an unnamed vertex, the op on its line that cuts it
        self._follow(graph, loss)
        visited = _with_gradient(graph, loss) & self._wanted
        # A body's arguments have no names and so no hooks, but gradients meet at them all the same.
        visited |= {v for v in self._passes if v.op == "argument" and v in self._wanted}
        boxes = [box for box in outline.boxes if not visited.isdisjoint(box.vertices)]
        self.order = {box: number for number, box in enumerate(reversed(boxes), 1)}

    def _follow(self, graph: Graph, loss: Vertex) -> None:
        live = {loss}
        for vertex in reversed(graph.expressions):
            if vertex in live:
                self._passes[vertex] = _differentiable_operands(vertex)
                live.update(self._passes[vertex])
            if cut := vertex.op if vertex in live else self._cuts.get(vertex):
                self._cuts |= {each: cut for each in vertex.operands if not each.name}

    def is_used(self, link: Link) -> bool:
        """Whether a gradient flows along the link."""
        return any(
            operand in self._passes.get(user, ()) and operand in self._wanted
            for user, operand in link.uses
        )

    def cut(self, link: Link) -> str:
        """The op that keeps a gradient from a link that could carry one, or else ""."""
        for user, operand in () if self.is_used(link) else link.uses:
            if operand in self._wanted and _is_float(operand):
                return user.op if user in self._passes else self._cuts.get(user, "")
        return ""

    def why_none(self, link: Link) -> str:
        """Why the pass reaches the link's reader but not its source, or else ""."""
        result = link.source.result
        if link.reader not in self.order or link.source in self.order:
            return ""
        if not _is_float(result):
            return "has no gradient"
        return "" if result in self._wanted else "needs no gradient"


def _worth_a_gradient(graph: Graph) -> set[Vertex]:
    """The variables of the pass, and all that depends on one."""
    readers: dict[Vertex, list[Vertex]] = defaultdict(list)
    for vertex in graph.expressions:
        for operand in _read_by(vertex):
            readers[operand].append(vertex)
    for result, carry in carries(graph):
        readers[result].append(carry)
    variables = [graph[path] for path in graph.trainable] or filter(
        _is_float, graph.inputs.values()
    )
    return set(reachable(variables, readers.__getitem__))


def _is_float(vertex: Vertex) -> bool:
    return vertex.type.dtype not in ("bool", "int64")


def _read_by(vertex: Vertex) -> Sequence[Vertex]:
    return vertex.definition.reads(vertex) if vertex.definition.reads else vertex.operands


def _differentiable_operands(vertex: Vertex) -> set[Vertex]:
    """Asks the op's primitives, so that no list of flat ops has to be kept."""
    definition = vertex.definition
    if definition.builder or definition.reads or definition.anchored or not definition.is_public:
        return set(filter(_is_float, _read_by(vertex)))

    def stand_in(type: Type) -> Any:
        return tuple(map(stand_in, type.parts)) or placeholder(type.shape, type.dtype)

    token = active.set(Site())
    try:
        with tracing("float"):
            nodes = {operand: stand_in(operand.type) for operand in vertex.operands}
            result = definition.apply(
                vertex.arguments, lambda atom: nodes[atom] if isinstance(atom, Vertex) else atom
            )
    finally:
        active.reset(token)
    reached = set(ancestors(atoms(result), tangent_sources))
    return {v for v, node in nodes.items() if _is_float(v) and not reached.isdisjoint(atoms(node))}


def _with_gradient(graph: Graph, loss: Vertex) -> set[Vertex]:
    """The vertices at which the real reverse pass arrives with a gradient."""
    vertices = needed(graph, [loss])
    named = {vertex for vertex in vertices if vertex.name in graph.vertices}
    with collector.paused(), tracing(graph.dtype.name):
        lowering = trial_lowering(graph, vertices, Watch({loss}, named))
        owners: dict[Node, Vertex] = {
            node: vertex
            for vertex in named
            for node in atoms(lowering.anchors[vertex])
            if node.is_float
        }
        value = lowering.values[loss]
        found = modes.vjp([value], [full_like(value, 1)], list(owners))
    return {vertex for vertex, gradient in zip(owners.values(), found, strict=True) if gradient}
