"""Putting a part of one graph into another, and fitting the widths that then meet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphad.edit.channels import Change, Classes
from graphad.edit.rewriting import Grafter, Rewriter, between, reported
from graphad.edit.saliency import saliency_of
from graphad.edit.state import Subject, TrainState
from graphad.edit.widths import changed
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.model.model import Model


@dataclass(frozen=True)
class Subgraph:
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
    """Resizes the readers of a vertex to `width`, or failing that `source` to their width."""
    classes = Classes(model.graph, (vertex, place))
    given = classes.before_cut if source is None else classes.ties.axes[source][place]
    sides = [classes.after_cut, given]
    counts = [classes.counts(side) for side in sides]
    # A class that is on both sides changes both, and so cannot close the gap.
    own = [np.where(other > 0, 0, each) for each, other in zip(counts, counts[::-1], strict=True)]
    saliency = partial(saliency_of, model, classes, None)
    change = changed(classes, sides[0], own[0], width, saliency)
    if change is None and source is not None:
        change = changed(classes, sides[1], own[1], len(sides[0]), saliency)
    if change is None:
        reasons = classes.obstacles(classes.after_cut) or ["it is tied to other widths"]
        line = model.graph.homes[vertex][0]
        raise GraphadError(
            f"after this edit, what reads '{line.name}' would get a width of {width}, "
            f"but needs {len(classes.after_cut)}, since {' and '.join(reasons)}",
            "Resize first, so that the widths agree.",
            line.location,
        )
    return change


def fitted_to(model: Model, target: Vertex, part: Subgraph) -> tuple[int, Change | None]:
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
    subject: Subject,
    target: Vertex,
    part: Subgraph,
    donor: TrainState[Any],
    change: Change | None,
) -> Subject:
    """All that read the target read the part instead, which may itself read the target."""
    state = TrainState(subject)
    rewriter = Rewriter(state.model.graph, change)

    def graft() -> Vertex:
        if change and any(change.shape(v) != v.shape for v in part.reads.values() if v != target):
            message = f"what reads '{target.name}' is tied to the width of what the new part reads"
            raise GraphadError(message, "Keep the width.", target.location)
        rewriter.made[target] = rewriter.copy(target)
        given = {own: rewriter.made[other] for own, other in part.reads.items()}
        return Grafter(part.graph, target, part.rename).graft(part.result, given)

    others = [vertex for vertex in part.reads.values() if vertex is not target]
    graph = rewriter.run({target: graft}, others)
    if change:
        state.follow(change, graph)
    params = (v.name for v in between(part.reads, part.result) if v.op == "param")
    state.adopt(donor, {path: part.rename(path) for path in params})
    state.zeroed += [set(map(part.rename, paths)) for paths in donor.zeroed]
    return state.bound_to(graph)
