"""Ops that mix the rows of a batch, found from the symbolic shapes alone.

Summing over the rows is what a loss does, so that is a fault only if the sum comes back into the
rows, and these go on into an output, a layer or the prediction of a loss.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphad.debug.diagnosis.findings import Finding, finding
from graphad.debug.diagnosis.structure import before_layers
from graphad.graph.graph import Graph
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.sizes import Dim, Size, product

_RESHAPES = ("reshape", "ravel", "flatten", "squeeze")
_NEW_AXES = ("getitem", "expand_dims")
_SOFTMAXES = ("softmax", "log_softmax")
_SEQUENTIAL = ("cumsum", "cumprod", "sort", "argsort", "roll", "flip", "diff")


class _Mixing(NamedTuple):
    vertex: Vertex
    what: str
    remedy: str


def findings(graph: Graph) -> Iterator[Finding]:
    blamed: set[Vertex] = set()
    for vertex, what, remedy in _Walk(graph).mixings():
        if (line := graph.homes[vertex][0]) not in blamed:
            blamed.add(line)
            message = f"mixes the rows of the batch: {what}"
            yield finding(graph, vertex, "mixed_rows", "forward", message, remedy)


def _batch_axes(vertex: Vertex) -> list[int]:
    shape = vertex.type.shape
    return [i for i, size in enumerate(shape) if isinstance(size, Size) and "batch" in size.names()]


def _runs_down_the_rows(vertex: Vertex, source: Vertex) -> bool:
    shape, rows = source.type.shape, _batch_axes(source)
    # A single column is a series, and no other axis can have been meant.
    has_choice = any(size != 1 for axis, size in enumerate(shape) if axis not in rows)
    if not (vertex.op in _SOFTMAXES or (vertex.op in _SEQUENTIAL and has_choice)):
        return False
    given = vertex.arguments.get("axis", vertex.definition.parameters["axis"].default)
    return given is None or any(axis % len(shape) in rows for axis in atoms(given))


class _Walk:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # How far apart the rows are along an axis that they share with others, as `8*batch`.
        self.spacing: dict[Vertex, Dim] = {}
        self.reduced_by: dict[Vertex, Vertex] = {}  # for what has no rows, the op that took them
        ends = [graph[path] for path in graph.outputs if _batch_axes(graph[path])]
        ends += [v.operands[0] for v in graph.expressions if "target" in v.arguments and v.operands]
        self.predictions = {*reachable(ends), *before_layers(graph)}

    def mixings(self) -> Iterator[_Mixing]:
        for vertex in self.graph.expressions:
            axes = _batch_axes(vertex)
            with_rows = [each for each in vertex.operands if _batch_axes(each)]
            pools = [self.reduced_by[each] for each in vertex.operands if each in self.reduced_by]
            if vertex.definition.anchored or vertex.definition.reads:
                continue  # in grad(sum(u), x), each row gets its own derivative
            if not axes:
                if pools or (with_rows and "axis" in vertex.definition.parameters):
                    self.reduced_by[vertex] = pools[0] if pools else vertex
            elif pools and with_rows and vertex in self.predictions:
                yield self._returning(pools[0], vertex)
            elif len(axes) == 1 and with_rows:
                yield from self._along(vertex, axes[0], with_rows[0])
            elif vertex.definition.broadcasts:
                yield from self._crossing(vertex, with_rows)

    def _returning(self, pool: Vertex, reader: Vertex) -> _Mixing:
        line = self.graph.homes[reader][0].name
        return _Mixing(
            pool,
            f"its {pool.op} of {pool.operands[0].shape} runs over them, and goes back into each "
            f"row at '{line}', so a row's result depends on the others",
            f"Give {pool.op} an axis within the row, such as axis=-1 with keepdims=true. "
            "For statistics of the batch, use batchnorm.",
        )

    def _along(self, vertex: Vertex, axis: int, source: Vertex) -> Iterator[_Mixing]:
        shape, before = vertex.type.shape, source.type.shape
        if vertex in self.predictions and _runs_down_the_rows(vertex, source):
            right = (
                "the axis of the classes" if vertex.op in _SOFTMAXES else "an axis within the row"
            )
            what = f"its {vertex.op} of {before} runs over them"
            yield _Mixing(vertex, what, f"Give it {right}, such as axis=-1.")
        old, *others = _batch_axes(source)
        spacing = 1 if before[old] == "batch" else self.spacing.get(source)
        if spacing is None or others:
            return
        if vertex.op not in _RESHAPES:
            self.spacing |= {vertex: spacing} if shape[axis] == before[old] else {}
            return
        # A reshape keeps the distance in memory from one row to the next.
        stride, after = spacing * product(before[old + 1 :]), product(shape[axis + 1 :])
        if shape[axis] != "batch":
            self.spacing |= {vertex: stride // after} if after != 0 else {}
        elif stride != after:
            yield _Mixing(
                vertex,
                f"it reshapes {before} to {shape}, which puts elements into other rows",
                "Move axes with transpose or moveaxis. reshape keeps the order in memory.",
            )

    def _crossing(self, vertex: Vertex, operands: Sequence[Vertex]) -> Iterator[_Mixing]:
        """Broadcasting that pairs each row with every other, though no axis was made for that."""
        if len(operands) < 2 or any(len(_batch_axes(each)) > 1 for each in operands):
            return
        short, *_, long = sorted(operands, key=lambda each: len(each.type.shape))
        is_meant = _last_reshaping(long).op in _NEW_AXES and _last_reshaping(short).op != "squeeze"
        if len(short.shape) < len(long.shape) and not is_meant:
            culprit = _last_reshaping(short) if _last_reshaping(short).op == "squeeze" else vertex
            cause = "after its squeeze, " if culprit is not vertex else ""
            yield _Mixing(
                culprit,
                f"{cause}{short.shape} and {long.shape} broadcast to {vertex.shape} at "
                f"'{self.graph.homes[vertex][0].name}', which pairs each row with every other",
                "Give both the same number of axes: name the axis to squeeze, use keepdims=true, "
                "or index with none.",
            )


def _last_reshaping(vertex: Vertex) -> Vertex:
    """The last op behind the vertex that changed its shape."""
    while vertex.definition.broadcasts or vertex.op == "alias":
        same = [each for each in vertex.operands if each.type.shape == vertex.type.shape]
        if not same:
            break
        vertex = same[0]
    return vertex
