"""Growing and shrinking."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphad.data.reading import Source
from graphad.edit import selection
from graphad.edit.channels import Change, Classes
from graphad.edit.preservation import warn_if_dead, warn_if_unmasked
from graphad.edit.rewriting import Rewriter
from graphad.edit.saliency import saliency_of
from graphad.edit.state import Subject, TrainState, model_of, path_of
from graphad.errors import GraphadError, listing
from graphad.graph.channels import Axis
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.system import capacity

_NEARBY = 256  # how far to look for a width that would do


def resize(
    model: Subject,
    path: str | Vertex,
    width: int,
    *,
    data: Source | None = None,
    axis: int | None = None,
) -> Subject:
    """Changes a vertex's width, and every width that must match it.

    New channels get random incoming weights and zero outgoing weights. Shrinking keeps the
    channels with the largest activation times gradient on `data`, or without data the largest
    weights. `axis` defaults to the channel axis. The width of a `split` is the total of its parts.
    """
    old, path = model_of(model), path_of(path)
    vertex, classes = old.graph[path], Classes(old.graph)
    if not is_count(width):
        message = f"the width of '{path}' must be a whole number, 1 or more, not {width!r}"
        raise GraphadError(message, "To take a layer out, use ga.edit.remove.", vertex.location)
    capacity.require(
        int(width) * old.graph.dtype.itemsize, f"a width of {width:,}", "Ask for less."
    )
    layer = vertex.operands[0] if vertex.op == "split" else vertex
    place, count = classes.channel_axis(layer), len(layer.shape)
    if axis is not None and not (isinstance(axis, int | np.integer) and -count <= axis < count):
        raise GraphadError(f"'{path}' has the shape {layer.shape}, with no axis {axis!r}")
    target = classes.ties.axes[layer][place if axis is None else axis]
    counts = classes.counts(target)
    change = changed(classes, target, counts, width, lambda: saliency_of(old, classes, data))
    if change is None:
        raise _impossible(classes, vertex, target, width)
    return applied(model, change)


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value > 0)


def changed(
    classes: Classes, axis: Axis, counts: Array, width: int, saliency: Callable[[], Array]
) -> Change | None:
    """A change that gives the axis this width, from classes with `counts` positions on it."""
    amount = int(width) - len(axis)
    if amount < 0:
        copies = selection.dropping(classes, counts, -amount, saliency())
    elif amount:
        copies = selection.growing(classes, counts, amount, classes.of(axis))
    else:
        copies = np.ones(len(counts), int)
    return None if copies is None else Change(classes, copies)


def applied(subject: Subject, change: Change) -> Subject:
    graph = Rewriter(change.classes.graph, change).run()
    edited = TrainState(subject).bound_to(graph, change)
    warn_if_unmasked(change)
    warn_if_dead(change)
    return edited


def nearest_width(classes: Classes, axis: Axis, width: int, step: int) -> int | None:
    """The first width that the axis can have, from `width` on in the direction of `step`."""
    counts, flat = classes.counts(axis), np.ones(len(classes.roots))
    unit = np.gcd.reduce(counts[classes.is_free])
    widths = range(width, max(width + step * _NEARBY, 0), step) if unit else ()
    fitting = (each for each in widths if (each - len(axis)) % unit == 0)
    return next((n for n in fitting if changed(classes, axis, counts, n, lambda: flat)), None)


def _impossible(classes: Classes, vertex: Vertex, axis: Axis, width: int) -> GraphadError:
    message = f"'{vertex.name}' cannot go from a width of {len(axis)} to {width}"
    obstacles = " and ".join(classes.obstacles(axis))
    if not classes.is_free[classes.of(axis)].any():
        reason = obstacles or "the data gives that size"
        message = f"the width of '{vertex.name}' is fixed, since {reason}"
        return GraphadError(message, "Resize a layer that is not tied to that.", vertex.location)
    own = classes.counts(axis) > 0
    tied = [
        classes.graph.homes[each][0].name
        for each in classes.ties.followers
        if classes.graph.homes[each][0] is not vertex
        if not each.type.parts and any(own[classes.of(a)].any() for a in classes.ties.axes[each])
    ]
    if (unit := np.gcd.reduce(classes.counts(axis)[classes.is_free])) > 1:
        message += f": it changes {unit} at a time"
    if tied:
        message += f"; its channels come and go with those of {listing(dict.fromkeys(tied), 6)}"
    message += f"; some are fixed, since {obstacles}" if obstacles else ""
    nearest = {nearest_width(classes, axis, width, step) for step in (-1, 1)}
    choices = " or ".join(str(each) for each in sorted(filter(None, nearest)))
    return GraphadError(message, f"Use a width of {choices or len(axis)}.", vertex.location)
