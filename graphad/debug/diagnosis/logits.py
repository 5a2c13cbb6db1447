"""Probabilities that are fed into something that wants logits."""

from __future__ import annotations

from collections.abc import Iterator

from graphad.debug.diagnosis.findings import Finding, finding
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex

_SQUASHING = ("sigmoid", "softmax")
_SKIP = "Give {op} the argument of the {given}, and keep the {given} for an output of its own."
# For each op: what it must not be given, what it wants instead, and the remedy.
_WANTS = {
    "cross_entropy": (_SQUASHING, "logits", _SKIP),
    "log_softmax": (_SQUASHING, "logits", _SKIP),
    "bce_with_logits": (_SQUASHING, "logits", _SKIP),
    "kl_div": (("softmax",), "logarithms", "Use log_softmax in place of the softmax."),
}
# After these, probabilities still are probabilities.
_KEEPING = {
    *("alias", "argument", "getitem", "cast", "clip", "dropout", "reshape", "flatten", "ravel"),
    *("squeeze", "expand_dims", "transpose", "swapaxes", "moveaxis"),
}
# With one number as the other argument, these leave the range no wider, as in `p + eps`.
_SHIFTING = ("add", "subtract", "maximum", "minimum")


def findings(graph: Graph) -> Iterator[Finding]:
    for vertex in graph.expressions:
        if vertex.op in _WANTS:
            unwanted, wanted, remedy = _WANTS[vertex.op]
            source = _behind(next(iter(vertex.arguments.values())))
            if source is not None and source.op in unwanted:
                reader = graph.homes[vertex][0].name
                yield finding(
                    graph,
                    source,
                    "not_logits",
                    "forward",
                    f"feeds a {source.op} into {vertex.op} at '{reader}', which wants {wanted}, "
                    "so the loss is wrong and its gradient is weak",
                    remedy.format(op=vertex.op, given=source.op),
                    affected=(reader,),
                )


def _behind(value: object) -> Vertex | None:
    while isinstance(value, Vertex):
        if value.op == "checkpoint" and len(results := value.arguments["f"].results) == 1:
            value = results[0]
        elif value.op in _KEEPING:
            value = next(iter(value.arguments.values()))
        elif (source := _no_wider_than(value)) is not None:
            value = source
        else:
            break
    return value if isinstance(value, Vertex) else None


def _no_wider_than(vertex: Vertex) -> Vertex | None:
    """The array that it only shifts or shrinks. `30 * sigmoid(z)` is a fair way to cap logits."""
    arrays = [operand for operand in vertex.operands if operand.shape]
    if len(arrays) != 1:
        return None
    first, second = (*vertex.arguments.values(), None)[:2]
    other = second if first is arrays[0] else first
    if isinstance(other, Vertex):
        is_narrow = vertex.op in _SHIFTING and not other.shape
    elif not isinstance(other, int | float):
        is_narrow = False
    elif vertex.op == "divide":
        is_narrow = first is arrays[0] and abs(other) >= 1
    else:
        is_narrow = vertex.op in _SHIFTING or (vertex.op == "multiply" and abs(other) <= 1)
    return arrays[0] if is_narrow else None
