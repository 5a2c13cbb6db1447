"""Where an infinity or a NaN starts, and where it spreads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphad.debug.diagnosis.figures import Figures
from graphad.debug.diagnosis.findings import Finding, Pass, finding
from graphad.debug.diagnosis.observation import Observation
from graphad.debug.diagnosis.structure import downstream, variables
from graphad.errors import listing
from graphad.graph.graph import Graph
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.sizes import evaluate
from graphad.model.nonfinite import NonFinite


def findings(graph: Graph, seen: Observation, rows: Sequence[int]) -> Iterator[Finding]:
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
    if fault.is_derivative and not any(map(_is_non_finite, results)):
        what += "; it is then discarded, but arguments close by give huge gradients"
    place = fault.op, fault.location
    at = next((v for v in origin.line() if (v.op, v.written) == place), origin)
    details = {"affected": tuple(spread), "op": fault.op, "row": row}
    yield finding(graph, at, "non_finite", pass_, what, fault.remedy, **details)


def _row(origin: Vertex, fault: NonFinite, seen: Observation) -> int | None:
    """By the axes of an array on the line that is shaped as the faulty one is."""
    line = [v for v in origin.line() if v.op == fault.op]
    for vertex in (*line, *(operand for each in line for operand in each.operands)):
        shape = vertex.type.shape
        if "batch" in shape and tuple(evaluate(n, seen.sizes) for n in shape) == fault.shape:
            return fault.element[shape.index("batch")]
    return None if fault.is_derivative else seen.non_finite_rows.get(origin.name)


def _spread(graph: Graph, origin: Vertex, seen: Observation) -> list[str]:
    """The values after the origin that are not finite, or else the gradients behind it."""
    if seen.fault and seen.fault.is_derivative:
        behind = [vertex.name for vertex in reversed(reachable([origin])) if vertex is not origin]
        if affected := [path for path in behind if _is_non_finite(seen.gradients.get(path))]:
            return affected
    after = downstream(graph, [origin]) - {origin}
    return [
        path
        for path, vertex in graph.vertices.items()
        if vertex in after and _is_non_finite(seen.values.get(path))
        if seen.values[path].nans or not _is_mask(vertex)
    ]


def _is_non_finite(figures: Figures | None) -> bool:
    return figures is not None and figures.nans + figures.infinities > 0


def _is_mask(vertex: Vertex) -> bool:
    written = atoms(tuple(value for each in vertex.line() for value in each.arguments.values()))
    return any(isinstance(atom, float) and math.isinf(atom) for atom in written)
