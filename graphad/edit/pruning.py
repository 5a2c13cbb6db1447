"""Dropping the least useful channels of a whole model."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphad.data.reading import Source
from graphad.edit.channels import Change, Classes, flat_axes
from graphad.edit.rewriting import Rewriter
from graphad.edit.saliency import saliency_of
from graphad.edit.selection import droppable
from graphad.edit.state import Subject, model_of
from graphad.edit.widths import applied, is_count
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.model.gradients import Paths, as_paths, is_glob, matching
from graphad.system import constraints


def count_params(graph: Graph) -> int:
    return sum(math.prod(graph[path].shape) for path in graph.trainable)


def count_flops(graph: Graph) -> int:
    """As `graphad check` counts them."""
    from graphad.viz.summary import summarize

    return summarize(graph).total_flops


def prune(
    model: Subject,
    fraction: float | None = None,
    *,
    max_params: float | None = None,
    max_flops: float | None = None,
    data: Source | None = None,
    protect: Paths = None,
    multiple: int = 1,
) -> Subject:
    """Returns a smaller `Model` or `Trainer`, without its least useful channels.

    Args:
        model: It is not changed.
        fraction: The fraction of the removable channels to drop.
        max_params: A budget of trainable parameters. Below 1, a fraction of the current count.
        max_flops: The same, for the FLOPs of one forward pass.
        data: Used to rank channels by activation times gradient. Without it, by weight norm.
        protect: Vertices or globs that keep their widths.
        multiple: Each layer that shrinks keeps a multiple of this many channels.
    """
    old = model_of(model)
    graph = old.graph
    given = {"fraction": fraction, "max_params": max_params, "max_flops": max_flops}
    if all(value is None for value in given.values()):
        raise GraphadError(
            "pruning needs to know how far to go",
            "Give --fraction, --max-params or --max-flops (in Python: fraction, max_params, ...).",
        )
    demands = dict.fromkeys(given, constraints.optional(constraints.POSITIVE))
    demands |= {
        "fraction": constraints.optional(constraints.SHARE),
        "multiple": (constraints.COUNT[0], is_count),
    }
    constraints.require({**given, "multiple": multiple}, demands)
    classes = Classes(graph)
    may_go = classes.is_free & ~protected(classes, protect)
    if not may_go.any():
        raise GraphadError(
            "the model has no channels to prune: every width is protected, or tied to an input, "
            "to an output or to an op that fixes it"
        )
    layers = _layers(classes)
    sizes = np.zeros(len(may_go), int)
    for layer in reversed(layers):
        members, counts = np.unique(layer, return_counts=True)
        sizes[members] = counts
    choices = np.flatnonzero(may_go)
    worth = saliency_of(old, classes, data)[choices] / sizes[choices]
    order = list(droppable(classes, choices[np.argsort(worth, kind="stable")].tolist()))

    def change(count: int) -> Change:
        return Change(classes, _rounded(order[:count], layers, multiple, len(may_go)))

    def needs(cost: Callable[[Change], int], most: float, noun: str) -> int:
        """How many of the classes must go."""
        if (least := cost(change(len(order)))) > most:
            raise GraphadError(
                f"pruning cannot get the model down to {int(most):,} {noun}: it needs {least:,}",
                "Ask for less, protect fewer layers or use a smaller multiple.",
            )
        return bisect.bisect_left(range(len(order)), True, key=lambda n: cost(change(n)) <= most)

    def params(each: Change) -> int:
        return sum(math.prod(each.shape(graph[path])) for path in graph.trainable)

    def flops(each: Change) -> int:
        return count_flops(Rewriter(graph, each).run())

    goals = [0]
    if fraction is not None:
        most = round((1 - fraction) * sizes[choices].sum())
        goals.append(
            needs(lambda each: int(each.copies[choices] @ sizes[choices]), most, "channels")
        )
    for budget, cost, noun in ((max_params, params, "parameters"), (max_flops, flops, "FLOPs")):
        if budget is not None:
            goals.append(needs(cost, budget * cost(change(0)) if budget < 1 else budget, noun))
    return applied(model, change(max(goals)))


def protected(classes: Classes, patterns: Paths) -> Array:
    """Whether each class is on the line of a vertex that matches."""
    graph, found = classes.graph, np.zeros(len(classes.roots), bool)
    for pattern in as_paths(patterns) or ():
        for path in matching(pattern, graph.vertices, "vertex") if is_glob(pattern) else [pattern]:
            layers = (v for v in graph[path].line() if any(x.op == "param" for x in v.operands))
            for vertex in (graph[path], *layers):
                for axis in flat_axes(classes.ties.axes[vertex]):
                    found[classes.of(axis)] = True
    return found


def _layers(classes: Classes) -> list[Array]:
    """For each class, the shortest axis that it is on: that of its layer, not of a concat."""
    layers, is_placed = [], ~classes.is_free
    for axis in sorted(classes.all_axes, key=len):
        if not is_placed[members := classes.of(axis)].all():
            layers.append(members)
            is_placed[members] = True
    return layers


def _rounded(dropped: Sequence[int], layers: Sequence[Array], multiple: int, count: int) -> Array:
    """Brings back the last to be dropped, until every layer that shrinks has a multiple."""
    ranks = np.zeros(count, int)
    ranks[list(dropped)] = np.arange(len(dropped)) + 1
    is_settled = multiple == 1
    while not is_settled:
        is_settled = True
        for layer in layers:
            while ranks[layer].any() and np.count_nonzero(ranks[layer] == 0) % multiple:
                ranks[layer[ranks[layer].argmax()]], is_settled = 0, False
    copies: Array = (ranks == 0).astype(int)
    return copies
