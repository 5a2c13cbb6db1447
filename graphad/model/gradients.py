"""Choosing what to differentiate, and explaining a gradient that is structurally zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from graphad.errors import GraphadError, did_you_mean, listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, refuse_integer
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, cuts_gradient
from graphad.ir.node import Node
from graphad.ir.primitives.assertions import tested
from graphad.ir.transforms import modes

Paths = str | Vertex | Iterable[str | Vertex] | None


def as_paths(paths: Any) -> tuple[str, ...] | None:
    if paths is None:
        return None
    listed = (
        [paths] if isinstance(paths, str | Vertex) or not isinstance(paths, Iterable) else paths
    )
    return tuple(path.name if isinstance(path, Vertex) else str(path) for path in listed)


def is_glob(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def matching(path: str, choices: Iterable[str], noun: str) -> list[str]:
    known = list(choices)
    found = [each for each in known if fnmatchcase(each, path)]
    if not found:
        is_block = any(each.startswith(f"{path}.") for each in known)
        hint = f"For all below it, write '{path}.*'." if is_block else did_you_mean(path, known)
        raise GraphadError(f"no {noun} matches '{path}'", hint)
    return found


def variables(graph: Graph, wrt: Sequence[str] | None) -> list[Vertex]:
    """What `wrt` names. A glob passes over what has no gradient and what does not train."""
    if wrt is None:
        return [graph[path] for path in graph.trainable]
    floats = [path for path, v in graph.vertices.items() if v.type.dtype.is_float]
    chosen: list[str] = []
    for path in wrt:
        if not is_glob(path) or path in graph.aliases:
            refuse_integer(graph[path])
            chosen.append(path)
        elif any(fnmatchcase(each, path) for each in (*graph.trainable, *floats)):
            chosen += matching(path, (*graph.trainable, *floats), "")
        else:
            chosen += matching(path, graph.params, "parameter or float vertex")
    return [graph[path] for path in dict.fromkeys(chosen)]


def reverse_pass(
    lowering: Lowering, result: Node, cotangent: Node, wrt: Sequence[Vertex]
) -> tuple[list[Node | None], list[Node]]:
    """The gradient of each variable, and the calls of backward hooks."""
    anchors = [lowering.anchors.get(vertex) for vertex in wrt]
    hooked = [lowering.anchors.get(vertex, ()) for vertex in lowering.watch.backward_hooks]
    tapped = sorted((n for n in atoms(tuple(hooked)) if n.is_float), key=lambda node: node.serial)
    # Measuring is no reason to take the reverse pass further than it would go.
    passed = on_the_way(lowering.vertices, wrt) & lowering.measured if lowering.measured else set()
    inner = (anchor for vertex, anchor in lowering.anchors.items() if vertex in passed)
    measured = [node for node in atoms(tuple(inner)) if node.is_float]
    nodes = list(dict.fromkeys([*filter(None, anchors), *tapped, *measured]))
    gradients = modes.vjp([result], [cotangent], nodes, tapping=bool(tapped))
    found = dict(zip(nodes, gradients, strict=True))
    # What only a hook sees is the hook's to judge.
    lowering.gradients = {n: g.args[0] if g.prim is tested else g for n, g in found.items() if g}
    effects = [lowering.gradients[node] for node in tapped if found[node]]
    return [anchor and found[anchor] for anchor in anchors], effects


def on_the_way(vertices: Sequence[Vertex], wrt: Iterable[Vertex]) -> set[Vertex]:
    """Those of the ordered vertices that depend on a variable, as any inside a loop may."""
    found = set(wrt)
    for vertex in vertices:
        if vertex.region is not None or not found.isdisjoint(vertex.operands):
            found.add(vertex)
    return found


def cuts_of(needed: Sequence[Vertex]) -> dict[Vertex, Vertex]:
    """For each vertex, one at which a path from it to the last is cut."""
    cuts: dict[Vertex, Vertex] = {}
    for vertex in reversed(needed):
        cut = vertex if cuts_gradient(vertex) else cuts.get(vertex)
        if cut is not None:
            cuts.update(dict.fromkeys(vertex.operands, cut))
    return cuts


def why_zero(graph: Graph, needed: Sequence[Vertex], of: Vertex, zeros: Sequence[Vertex]) -> str:
    """One message for all the variables on which `of` does not depend."""
    cuts, used = cuts_of(needed), set(needed)
    reasons: dict[str, list[str]] = {}
    for vertex in zeros:
        if vertex in cuts:
            line = graph.homes[cuts[vertex]][0]
            place = f" ({line.location._replace(column=0)})" if line.location else ""
            reason = f"cut by {cuts[vertex].op} at vertex '{line.name}'{place}"
        else:
            reason = "has no effect on it" if vertex in used else "unused"
        reasons.setdefault(reason, []).append(vertex.name)
    parts = (f"{listing(paths)}: {reason}" for reason, paths in reasons.items())
    return f"the gradient of '{of.name}' is zero for {'; '.join(parts)}"
