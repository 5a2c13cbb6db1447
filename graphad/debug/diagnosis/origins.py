"""Where an infinity or a NaN starts, apart from where it spreads; and where a gradient is cut."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphad.debug.diagnosis.figures import Figures
from graphad.debug.diagnosis.findings import Finding, Pass, finding
from graphad.debug.diagnosis.observation import Observation, variables
from graphad.debug.diagnosis.structure import downstream, trains
from graphad.errors import listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.sizes import evaluate
from graphad.model import gradients
from graphad.model.nonfinite import NonFinite


def non_finite(graph: Graph, seen: Observation, rows: Sequence[int]) -> Iterator[Finding]:
    """`rows` says which rows of the data were observed."""
    if (fault := seen.fault) is None:
        return
    origin = graph[fault.vertex]
    index = _row(origin, fault, seen)
    row = None if index is None else rows[index] if rows else index
    spread = _spread(graph, origin, seen)
    pass_: Pass = "backward" if fault.is_derivative else "forward"
    what = f"is where the {pass_} pass stops being finite: {fault.cause.removeprefix('where ')}"
    what += "" if row is None else f", in row {row} of the data"
    what += f"; from there it spreads to {listing(spread, 4)}" if spread else ""
    results = (seen.gradients.get(vertex.name) for vertex in variables(graph))
    if fault.is_derivative and not any(map(_is_spoilt, results)):
        what += "; it is then discarded, but arguments close by give huge gradients"
    place = fault.op, fault.location
    at = next((v for v in origin.line() if (v.op, v.location) == place), origin)
    details = {"affected": tuple(spread), "op": fault.op, "row": row}
    yield finding(graph, at, "non_finite", pass_, what, fault.remedy, **details)


def _row(origin: Vertex, fault: NonFinite, seen: Observation) -> int | None:
    """By the axes of an array on the line that is shaped as the faulty one is."""
    line = [v for v in origin.line() if v.op == fault.op]
    for vertex in (*line, *(operand for each in line for operand in each.operands)):
        shape = vertex.type.shape
        if "batch" in shape and tuple(evaluate(n, seen.sizes) for n in shape) == fault.shape:
            return fault.element[shape.index("batch")]
    return None if fault.is_derivative else seen.spoilt_rows.get(origin.name)


def _spread(graph: Graph, origin: Vertex, seen: Observation) -> list[str]:
    """The values after the origin that are not finite, or else the gradients behind it."""
    if seen.fault and seen.fault.is_derivative:
        behind = [vertex.name for vertex in reversed(reachable([origin])) if vertex is not origin]
        if spoilt := [path for path in behind if _is_spoilt(seen.gradients.get(path))]:
            return spoilt
    after = downstream(graph, [origin]) - {origin}
    return [
        path
        for path, vertex in graph.vertices.items()
        if vertex in after and _is_spoilt(seen.values.get(path))
        if seen.values[path].nans or not _is_mask(vertex)
    ]


def _is_spoilt(figures: Figures | None) -> bool:
    return figures is not None and figures.nans + figures.infinities > 0


def _is_mask(vertex: Vertex) -> bool:
    written = atoms(tuple(value for each in vertex.line() for value in each.arguments.values()))
    return any(isinstance(atom, float) and math.isinf(atom) for atom in written)


def unreached(graph: Graph, seen: Observation) -> Iterator[Finding]:
    """Parameters on which the loss does not depend, by the op that cuts them off if one does."""
    if not (params := list(filter(trains, seen.unreached))):
        return
    cuts = gradients.cuts_of(needed(graph, [graph[str(graph.loss)]]))
    users = {param: v for v in list(graph.vertices.values())[::-1] for param in v.params}
    groups: dict[tuple[Vertex, bool], list[str]] = defaultdict(list)
    for param in params:
        groups[cuts.get(param, users.get(param, param)), param in cuts].append(param.name)
    for (vertex, is_cut), paths in sorted(groups.items(), key=lambda group: not group[0][1]):
        if is_cut:
            what = f"cuts the gradient with {vertex.op}, so {listing(paths)} cannot learn"
            remedy = f"Take the {vertex.op} off this path, or use a smooth stand-in for it."
        else:
            learners = "it" if vertex.op == "param" else listing(paths)
            what = f"has no effect on the loss '{graph.loss}', so {learners} cannot learn"
            remedy = "Use it on the way to the loss, or remove it."
        remedy += " If this is meant, mark the parameters as not trainable."
        yield finding(graph, vertex, "no_gradient", "backward", what, remedy, affected=(*paths,))
