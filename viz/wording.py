"""What a box says about itself, as plain text."""

from __future__ import annotations

from collections import Counter

from graphad.errors import abridge
from graphad.graph.vertex import Vertex, reachable
from graphad.viz.outline import Box, sources

_SILENT = ("alias", "argument", "tuple")
_OPERATORS = ("add", "subtract", "multiply", "divide", "negative", "power", "index")
_MOST_OPS, _MOST_PARAMS = 4, 2


def ops(box: Box) -> str:
    """The ops of its lines, in order. A folded block counts them."""
    if not box.vertices:
        return "param"
    found = [each for each in _lines(box.vertices) if each.op not in _SILENT]
    counts = Counter("index" if each.op == "getitem" else each.op for each in found)
    # Where not all fit, the layers say most and the operators least.
    layers = [each.op for each in found if _is_layer(each)]
    last_first = list(reversed(counts))
    kept = list(dict.fromkeys([*layers, *sorted(last_first, key=_OPERATORS.__contains__)]))[
        :_MOST_OPS
    ]
    words = [
        f"{count} {op}" if box.is_folded and count > 1 else op
        for op, count in counts.items()
        if op in kept
    ]
    return ", ".join([*words, "..."] if len(counts) > len(kept) else words)


def _is_layer(vertex: Vertex) -> bool:
    return vertex.op not in _OPERATORS and any(each.op == "param" for each in vertex.operands)


def _lines(vertices: list[Vertex]) -> list[Vertex]:
    return reachable(
        vertices, lambda v: [s for s in sources(v) if not s.name and s.op != "argument"]
    )


def shape(box: Box) -> str:
    result = box.result
    kind = {"int64": " int", "bool": " bool"}.get(result.type.dtype, "")
    return abridge(f"{result.shape or 'scalar'}{kind}", 60)


def params(box: Box) -> str:
    """The parameters that train, by name and shape if they are few."""
    trainable = [param for param in box.params if param.arguments["trainable"]]
    if not box.vertices and not box.is_folded:
        return "" if trainable else "does not train"
    if box.is_folded or len(trainable) > _MOST_PARAMS:
        return f"{box.trainable:,} parameters" if trainable else ""
    return ", ".join(
        f"{param.name.removeprefix(box.path + '.')} {_extent(param)}" for param in trainable
    )


def _extent(param: Vertex) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, param.shape)) or "1"
