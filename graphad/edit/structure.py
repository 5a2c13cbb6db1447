"""Removing vertices and adding edges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from graphad.edit.channels import Change, Classes
from graphad.edit.inserting import added
from graphad.edit.preservation import warn_if_unmasked
from graphad.edit.rewriting import Rewriter
from graphad.edit.splicing import editable, fitted
from graphad.edit.state import Subject, TrainState, model_of, path_of
from graphad.errors import GraphadError
from graphad.graph.lowering import needed
from graphad.graph.vertex import OPS, Vertex, reachable
from graphad.ir.sizes import Dim

JOINS = ("concat", "concatenate")


def line_of(vertex: Vertex) -> list[Vertex]:
    """The vertices of a line, outermost first, without those of a body or beyond its arguments."""
    found = reachable([vertex], lambda v: [each for each in v.operands if not is_source(each)])
    return [each for each in reversed(found) if each.region is vertex.region]


def is_source(vertex: Vertex) -> bool:
    return bool(vertex.name) or vertex.op == "argument"


def sources_of(vertex: Vertex) -> list[Vertex]:
    """What a line reads, earliest first."""
    read = {each for v in line_of(vertex) for each in v.operands if is_source(each)}
    visible = (v for v in read if v.op != "param" and _can_read(vertex, v))
    return sorted(visible, key=lambda each: each.serial)


def _can_read(reader: Vertex, source: Vertex) -> bool:
    return source.region in (None, *(reader.region.enclosing() if reader.region else ()))


def remove(model: Subject, path: str | Vertex) -> Subject:
    """Removes a vertex or a whole block, and anything that only it needed.

    The vertices that used it read its input instead. If it had several, they read the earliest one
    that reached it without passing through a layer.
    """
    old, path = model_of(model), path_of(path)
    graph, vertex = old.graph, editable(old.graph, path)
    lines = set(reachable([vertex], lambda v: [x for x in sources_of(v) if _is_under(x, path)]))
    bare = set(reachable([vertex], lambda v: () if _is_layer(v, lines) else v.operands))
    outer = {each for line in lines for each in sources_of(line)} - lines
    inputs = sorted(outer, key=lambda each: (each not in bare, each.serial))
    alike = (v for v in inputs if len(v.type.shape) == len(vertex.type.shape))
    source = next((each for each in alike if each.type.dtype.is_float), None)
    if source is None:
        message = f"'{path}' reads nothing with as many axes, which could take its place"
        raise GraphadError(message, "Remove a layer that keeps the layout.", vertex.location)
    for reader in graph.expressions:
        if any(reader.arguments[key] is vertex for key in reader.definition.anchored):
            message = f"'{graph.homes[reader][0].name}' is a derivative with respect to '{path}'"
            raise GraphadError(message, f"So '{path}' must stay.", reader.location)
    change = None
    if source.shape != vertex.shape:
        place = Classes(graph).channel_axis(vertex)
        width = source.shape[place]
        if width != vertex.shape[place] and isinstance(width, int):
            change = fitted(old, vertex, place, width, source)
    rewriter = Rewriter(graph, change)

    def bypass() -> Vertex:
        rewriter.copy(vertex)  # for its parameters, which others may be tied to
        return rewriter.made[source]

    return TrainState(model).bound_to(rewriter.run({vertex: bypass}), change)


def _is_under(vertex: Vertex, path: str) -> bool:
    return vertex.op != "input" and vertex.name.startswith(f"{path}.")


def _is_layer(vertex: Vertex, lines: Collection[Vertex]) -> bool:
    """Whether it has parameters, or is a source outside the lines."""
    is_end = vertex not in lines and is_source(vertex)
    return is_end or any(each.op == "param" for each in vertex.operands)


def connect(
    model: Subject, source: str | Vertex, target: str | Vertex, *, name: str | None = None
) -> Subject:
    """Adds an edge from `source` to `target`, with initial weights of zero.

    If the target's expression has a `concat`, the source is added to it. Otherwise a new vertex
    adds a linear layer of the source to the target, and replaces the target wherever that was
    used.
    """
    graph, source, target = model_of(model).graph, path_of(source), path_of(target)
    start, end = editable(graph, source), editable(graph, target)
    join = next((each for each in line_of(end) if each.op in JOINS), None)
    if not _can_read(end, start):
        message = (
            f"'{source}' has a value only inside its loop or branch, and '{target}' is outside"
        )
        raise GraphadError(message, "Connect the result of that loop.", start.location)
    if end in needed(graph, [start]) and not (start.region and end not in reachable([start])):
        message = f"an edge from '{source}' to '{target}' would make a cycle"
        raise GraphadError(message, f"'{source}' is computed from '{target}'.", end.location)
    if join is None:
        is_last = Classes(graph).channel_axis(end) == len(end.shape) - 1 if end.shape else True
        return added(model, [end, start], _bridge(start, end, is_last=is_last), name, "joined")
    if name is not None:
        message = f"'{source}' joins the concat of '{target}', so there is no new vertex to name"
        raise GraphadError(message, "Leave out the name.", end.location)
    return _concatenated(model, start, end, join)


def _concatenated(model: Subject, start: Vertex, end: Vertex, join: Vertex) -> Subject:
    graph, place = model_of(model).graph, join.arguments.get("axis", 0) % len(join.shape)
    rests = {each.shape[:place] + each.shape[place + 1 :] for each in (start, join)}
    widths = [each.shape[place] for each in (start, join) if place < len(each.shape)]
    if len(rests) > 1 or len(widths) < 2 or not all(isinstance(each, int) for each in widths):
        raise _misfit(start, end, f"which joins to {join.shape} along axis {place}")
    classes = Classes(graph, (join, place))
    last, copies = classes.of(classes.after_cut)[-1], np.ones(len(classes.roots), int)
    copies[last] += widths[0] // classes.counts(classes.after_cut)[last] * classes.can_grow[last]
    change, count = Change(classes, copies), widths[1]
    require_move(change, end, [start], [*range(count), *[-1] * widths[0]])
    rewriter = Rewriter(graph, change)
    longer = partial(rewriter.copy, join, arrays=(*parts_of(join), start))
    edited = TrainState(model).bound_to(rewriter.run({join: longer}, [start]), change)
    warn_if_unmasked(change)
    return edited


def _misfit(start: Vertex, end: Vertex, detail: str) -> GraphadError:
    return GraphadError(
        f"'{start.name}', of shape {start.shape}, cannot be connected to '{end.name}', {detail}",
        "Connect vertices that differ only in their width.",
        end.location,
    )


def _bridge(start: Vertex, end: Vertex, *, is_last: bool) -> Callable[[Vertex, Vertex], Vertex]:
    """The target plus a layer that gives the source its shape."""
    given, wanted = start.shape, end.shape
    if is_last and given and wanted and isinstance(wanted[-1], int):
        if given[:-1] == wanted[:-1]:
            return lambda y, x: y + OPS["dense"](x, wanted[-1], bias=False)
        if given[:1] == wanted[:-1]:
            return lambda y, x: y + OPS["dense"](OPS["flatten"](x), wanted[-1], bias=False)
    if not is_last and len(given) == len(wanted) in (3, 4) and given[0] == wanted[0]:
        strides = tuple(map(_stride, given[2:], wanted[2:]))
        if all(strides):
            conv, stride = OPS[f"conv{len(strides)}d"], one_or_all(strides)
            return lambda y, x: y + conv(x, wanted[1], kernel=1, stride=stride, bias=False)
    raise _misfit(start, end, f"of shape {wanted}")


def _stride(old: Dim, new: Dim) -> int:
    """The one that takes an axis from one size to the other, or 0 if there is none."""
    stride = -(-old // new) if isinstance(old, int) and isinstance(new, int) else 1
    return stride if stride and -(-old // stride) == new else 0


def one_or_all(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def parts_of(join: Vertex) -> tuple[Vertex, ...]:
    parts = join.arguments["arrays"]
    if not isinstance(parts, tuple) or not all(isinstance(part, Vertex) for part in parts):
        message = "this concat does not list its parts as vertices, so its edges cannot be edited"
        raise GraphadError(message, "Write it as concat([a, b]).", join.location)
    return parts


def require_move(
    change: Change, end: Vertex, sources: Sequence[Vertex], wanted: Sequence[int]
) -> None:
    """The readers of a concat must change in just these places (-1 is new), and its parts not."""
    classes = change.classes
    move = change.move(classes.after_cut)
    is_exact = move and np.where(move.is_new, -1, move.sources).tolist() == list(wanted)
    tied = [each.name for each in sources if change.shape(each) != each.shape]
    if is_exact and not tied and not change.move(classes.before_cut):
        return
    reasons = classes.obstacles(classes.after_cut) or ["its readers tie those channels to others"]
    raise GraphadError(
        f"the concat of '{end.name}' cannot gain or lose just those channels, "
        f"since {' and '.join(reasons)}",
        "Put a layer after it first, with ga.edit.insert.",
        end.location,
    )
