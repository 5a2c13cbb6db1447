"""Questions about a graph's structure that several checks ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, reachable


def variables(graph: Graph) -> list[Vertex]:
    """What is differentiated: the trainable parameters, or the float inputs if there are none."""
    inputs = [vertex for vertex in graph.inputs.values() if vertex.type.dtype.is_float]
    return [graph[path] for path in graph.trainable] or inputs


def ends(graph: Graph) -> Sequence[str]:
    """What is computed: the loss, or the outputs if there is none."""
    return [graph.loss] if graph.loss else graph.outputs


def downstream(graph: Graph, sources: Iterable[Vertex]) -> set[Vertex]:
    """The sources, and all that depends on one."""
    readers: dict[Vertex, list[Vertex]] = defaultdict(list)
    for vertex in graph.expressions:
        for operand in vertex.operands:
            readers[operand].append(vertex)
    return set(reachable(sources, readers.__getitem__))


def trains(vertex: Vertex) -> bool:
    return vertex.op == "param" and bool(vertex.arguments["trainable"])


def before_layers(graph: Graph) -> set[Vertex]:
    """The vertices whose values go on into something that has trainable parameters."""
    layers = [vertex for vertex in graph.expressions if any(map(trains, vertex.operands))]
    return set(reachable(operand for layer in layers for operand in layer.operands))


def branch_weights(graph: Graph) -> Iterator[tuple[Vertex, Vertex]]:
    """The last op of each branch of a sum such as `h + gain * f(h)`, with its weight."""
    for vertex in graph.expressions:
        if vertex.op == "add" and [each.shape for each in vertex.operands] == [vertex.shape] * 2:
            for end in map(_last_join, vertex.operands):
                weights = filter(trains, map(_last_join, end.operands))
                if end.op != "add" and (weight := next(weights, None)) is not None:
                    yield end, weight


def _last_join(vertex: Vertex) -> Vertex:
    """The nearest vertex, from this one back, that has several operands or none."""
    while len(vertex.operands) == 1:
        vertex = vertex.operands[0]
    return vertex
