"""A child with one segment of another graph, which has the same effect on the spatial shape."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np

from graphad.edit.channels import Classes
from graphad.edit.rewriting import between
from graphad.edit.splicing import Subgraph, fitted_to, spliced
from graphad.edit.state import TrainState
from graphad.edit.widths import resize
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, reachable
from graphad.searching.mutations import Edited, hidden, pick
from graphad.training.trainer import Trainer


def crossed(mother: Trainer, father: Trainer, random: np.random.Generator) -> Edited:
    graph = mother.model.graph
    own, other = bottlenecks(graph), bottlenecks(father.model.graph)
    segments: dict[Any, list[tuple[Vertex, Vertex]]] = {}
    for c, d in itertools.combinations(other, 2):
        segments.setdefault((other[c], other[d]), []).append((c, d))
    pairs = [(a, b) for a, b in itertools.combinations(own, 2) if (own[a], own[b]) in segments]
    start, end = pick(pairs, random)
    first, last = pick(segments[own[start], own[end]], random)
    place = own[start].index(None)
    if first.shape != start.shape:
        father = resize(father, first.name, start.shape[place], axis=place)
    donor = father.model.graph
    first, last = donor[first.name], donor[last.name]

    gone = set(between([start], end))
    taken = {_head(v.name) for v in graph.expressions if v not in gone}
    heads: dict[str, str] = {}
    for head in dict.fromkeys(_head(v.name) for v in between([first], last) if v.name):
        stem = re.sub(r"_[0-9]+$", "", head)
        names = itertools.chain([head], (f"{stem}_{n}" for n in itertools.count(2)))
        heads[head] = next(name for name in names if name not in taken)
        taken.add(heads[head])
    part = Subgraph(donor, last, {first: start}, lambda p: heads[_head(p)] + p[len(_head(p)) :])
    for path in (v.name for v in between([first], last) if v.op == "param"):
        if not mother.optimizer.treats_alike(path, part.rename(path)):
            raise GraphadError(f"'{path}' would train in another way as '{part.rename(path)}'")
    child = spliced(mother, end, part, TrainState(father), fitted_to(mother.model, end, part)[1])
    return child, f"cross from {start.name} to {end.name}"


def _head(path: str) -> str:
    return path.partition(".")[0]


def bottlenecks(graph: Graph) -> dict[Vertex, tuple[Any, ...]]:
    """The vertices that all data passes through, with None for the width in their shapes."""
    flowing: dict[Vertex, int] = {}
    last_use: dict[Vertex, int] = {}
    for index, vertex in enumerate(reachable(graph[path] for path in graph.outputs)):
        if vertex.op == "input" or not flowing.keys().isdisjoint(vertex.operands):
            flowing[vertex] = index
            last_use |= dict.fromkeys(vertex.operands, index)
    classes, named, reach = Classes(graph), set(hidden(graph)), 0
    found: dict[Vertex, tuple[Any, ...]] = {}
    for vertex, index in flowing.items():
        if vertex.op == "input":  # one that comes in later goes round all before it
            found.clear()
        is_inner = vertex in named and vertex.region is None and vertex.name not in graph.outputs
        if reach <= index and is_inner:
            place = classes.channel_axis(vertex)
            found[vertex] = (*vertex.shape[:place], None, *vertex.shape[place + 1 :])
        reach = max(reach, len(graph.expressions) if vertex.name in graph.outputs else 0)
        reach = max(reach, last_use.get(vertex, 0))
    return found
