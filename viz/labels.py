"""What a box says about itself, as plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from graphad.errors import abridge
from graphad.graph.vertex import Vertex, reachable
from graphad.ir.dtypes import BOOL, INT64
from graphad.viz.boxes import Box, sources

TIMES, MORE = "\N{MULTIPLICATION SIGN}", "\N{HORIZONTAL ELLIPSIS}"
_SILENT = ("alias", "argument", "tuple")
_OPERATORS = ("add", "subtract", "multiply", "divide", "negative", "power", "index")
_MOST_OPS, _MOST_PARAMS = 4, 2


def title(box: Box) -> str:
    is_argument = not box.is_group and box.result.op == "argument"
    return box.path.rpartition(".")[2] if is_argument else box.path


def count(box: Box) -> str:
    """How many steps a repeat has, or how many vertices a stretch."""
    if box.kind == "stretch":
        return f"{len(box.vertices):,} vertices"
    return f"{TIMES} {len(box.steps):,}" if box.steps else ""


def ops(box: Box) -> str:
    """The ops of its lines, in order. A group counts them, and a repeat those of one step."""
    if not box.vertices:
        return "param"
    if not box.steps:
        return _listed(box.vertices, is_counted=box.is_group)
    rest = _listed([v for v in box.vertices if v.name == box.path], is_counted=False)
    return f"each: {ops(box.steps[-1])}" + (f"; then {rest}" if rest else "")


def every_op(box: Box) -> list[str]:
    found = [_op(each) for each in _lines(box.vertices) if each.op not in _SILENT]
    return list(dict.fromkeys(found)) or ["param"] * (not box.vertices)


def _listed(vertices: Sequence[Vertex], *, is_counted: bool) -> str:
    found = [each for each in _lines(vertices) if each.op not in _SILENT]
    counts = Counter(map(_op, found))
    # Where not all fit, forms and layers say most, and the operators least.
    first = [_op(each) for each in found if each.definition.has_body or _is_layer(each)]
    last_first = list(reversed(counts))
    others = sorted(last_first, key=_OPERATORS.__contains__)
    kept = list(dict.fromkeys([*first, *others]))[:_MOST_OPS]
    words = [
        f"{count:,} {op}" if is_counted and count > 1 else op
        for op, count in counts.items()
        if op in kept
    ]
    return ", ".join([*words, "..."] if len(counts) > len(kept) else words)


def _op(vertex: Vertex) -> str:
    return "index" if vertex.op == "getitem" else vertex.op


def _is_layer(vertex: Vertex) -> bool:
    return _op(vertex) not in _OPERATORS and any(each.op == "param" for each in vertex.operands)


def _lines(vertices: Sequence[Vertex]) -> list[Vertex]:
    return reachable(
        vertices, lambda v: [s for s in sources(v) if not s.name and s.op != "argument"]
    )


def shape(box: Box) -> str:
    result = box.result
    kind = {INT64: " int", BOOL: " bool"}.get(result.type.dtype, "")
    return abridge(f"{result.shape or 'scalar'}{kind}", 60)


def params(box: Box) -> str:
    """The parameters that train, by name and shape if they are few."""
    trainable = [param for param in box.params if param.arguments["trainable"]]
    if not box.vertices and not box.is_group:
        return "" if trainable else "does not train"
    if box.is_group or len(trainable) > _MOST_PARAMS:
        return f"{box.trainable:,} parameters" if trainable else ""
    return ", ".join(
        f"{param.name.removeprefix(box.path + '.')} {extent(param.shape)}" for param in trainable
    )


def extent(shape: Sequence[object]) -> str:
    return TIMES.join(map(str, shape)) or "1"
