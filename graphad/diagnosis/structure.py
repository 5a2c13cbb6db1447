"""Questions about a graph's structure that several checks ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, reachable


def readers(graph: Graph) -> Callable[[Vertex], Sequence[Vertex]]:
    """For any vertex, named or not, those that have it as an operand."""
    table: dict[Vertex, list[Vertex]] = defaultdict(list)
    for vertex in graph.expressions:
        for operand in dict.fromkeys(vertex.operands):
            table[operand].append(vertex)
    return table.__getitem__


def downstream(graph: Graph, sources: Iterable[Vertex]) -> set[Vertex]:
    """The sources, and all that depends on one."""
    return set(reachable(sources, readers(graph)))


def trains(vertex: Vertex) -> bool:
    return vertex.op == "param" and bool(vertex.arguments["trainable"])


def before_layers(graph: Graph) -> set[Vertex]:
    """The vertices whose values go on into something that has trainable parameters."""
    layers = [vertex for vertex in graph.expressions if any(map(trains, vertex.operands))]
    return set(reachable(operand for layer in layers for operand in layer.operands))
