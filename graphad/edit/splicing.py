"""Putting a part of one graph into another, and fitting the widths that then meet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graphad.edit.carrying import Learnt, Subject, model_of
from graphad.edit.classes import Change, Classes
from graphad.edit.rebuilding import Grafting, Rebuilding, between, reported
from graphad.edit.utility import utility_of
from graphad.edit.widths import changed
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.model.model import Model


@dataclass(frozen=True)
class Part:
    """The vertices of `graph` up to `result`. `reads` says what stands for those that they read."""

    graph: Graph
    result: Vertex
    reads: Mapping[Vertex, Vertex]
    rename: Callable[[str], str]


def editable(graph: Graph, path: str) -> Vertex:
    """The vertex at a path, if something else can take its place."""
    vertex = graph[path]
    if vertex.op == "param" or not vertex.type.dtype.is_float:
        what = "a parameter" if vertex.op == "param" else f"of type {vertex.type.dtype}"
        raise GraphadError(f"'{path}' is {what}", "Name a vertex of floats.", vertex.location)
    if path == graph.loss or path in reported(graph):
        role = "the loss" if path == graph.loss else "a metric"
        raise GraphadError(f"'{path}' is {role}", "Name a vertex before it.", vertex.location)
    return vertex


def unused_path(graph: Graph, beside: str, stem: str) -> str:
    """A path in the same block as another, under which nothing stands."""
    parent = "".join(beside.rpartition(".")[:2])
    paths = (f"{parent}{stem}{f'_{n}' if n > 1 else ''}" for n in itertools.count(1))
    return next(path for path in paths if not is_taken(graph, path))


def is_taken(graph: Graph, path: str) -> bool:
    return path in graph or any(v.name.startswith(f"{path}.") for v in graph.expressions)


def fitted(
    model: Model, vertex: Vertex, place: int, width: int, source: Vertex | None = None
) -> Change:
    """Makes the readers of a vertex take another width, or else `source` give theirs."""
    classes = Classes(model.graph, (vertex, place))
    sides = [classes.seen, classes.unseen if source is None else classes.ties.axes[source][place]]
    counts = [classes.counts(side) for side in sides]
    # A class that is on both sides changes both, and so cannot close the gap.
    own = [np.where(other > 0, 0, each) for each, other in zip(counts, counts[::-1], strict=True)]

    def utility() -> np.ndarray:
        return utility_of(model, classes, None)

    change = changed(classes, sides[0], own[0], width, utility)
    if change is None and source is not None:
        change = changed(classes, sides[1], own[1], len(sides[0]), utility)
    if change is None:
        reasons = classes.obstacles(classes.seen) or ["it is tied to other widths"]
        line = model.graph.homes[vertex][0]
        raise GraphadError(
            f"after this edit, what reads '{line.name}' would get a width of {width}, "
            f"but needs {len(classes.seen)}, since {' and '.join(reasons)}",
            "Resize first, so that the widths agree.",
            line.location,
        )
    return change


def fitted_to(model: Model, target: Vertex, part: Part) -> tuple[int, Change | None]:
    """The channel axis of a part, and the change that lets it stand for the target."""
    old, new = target.type.shape, part.result.type.shape
    if old == new or len(old) != len(new):
        return 0, None
    classes = Classes(part.graph)
    place = classes.channel_axis(part.result)
    width = new[place]
    if classes.ties.axes[part.result][place].is_fixed or not isinstance(width, int):
        return place, None
    return place, None if old[place] == width else fitted(model, target, place, width)


def spliced(
    subject: Subject, target: Vertex, part: Part, brought: Learnt, change: Change | None
) -> Subject:
    """All that read the target read the part instead, which may itself read the target."""
    model, learnt = model_of(subject), Learnt(subject)
    rebuilding = Rebuilding(model.graph, change)

    def graft() -> Vertex:
        if change and any(change.shape(v) != v.shape for v in part.reads.values() if v != target):
            message = f"what reads '{target.name}' is tied to the width of what the new part reads"
            raise GraphadError(message, "Keep the width.", target.location)
        rebuilding.made[target] = rebuilding.copy(target)
        given = {own: rebuilding.made[other] for own, other in part.reads.items()}
        return Grafting(part.graph, target, part.rename).graft(part.result, given)

    others = [vertex for vertex in part.reads.values() if vertex is not target]
    graph = rebuilding.run({target: graft}, others)
    if change:
        learnt.follow(change, graph, model.seed)
    params = (v.name for v in between(part.reads, part.result) if v.op == "param")
    learnt.adopt(brought, {path: part.rename(path) for path in params})
    learnt.gates += [set(map(part.rename, gate)) for gate in brought.gates]
    return learnt.given_to(subject, graph)
