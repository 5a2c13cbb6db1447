"""Probabilities that are fed into something that wants logits."""

from __future__ import annotations

from collections.abc import Iterator

from graphad.diagnosis.findings import Finding, finding
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex

# For each op: what it must not be given, what it wants instead, and the remedy.
_SKIP = "Give {op} the argument of the {given}, and keep the {given} for an output of its own."
_WANTS = {
    "cross_entropy": (("softmax",), "logits", _SKIP),
    "log_softmax": (("softmax",), "logits", _SKIP),
    "bce_with_logits": (("sigmoid", "softmax"), "logits", _SKIP),
    "kl_div": (("softmax",), "logarithms", "Use log_softmax in place of the softmax."),
}
# After these, probabilities still are probabilities.
_KEEPING = {
    *("alias", "argument", "getitem", "cast", "clip", "dropout", "reshape", "flatten", "ravel"),
    *("squeeze", "expand_dims", "transpose", "swapaxes", "moveaxis"),
}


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
        else:
            break
    return value if isinstance(value, Vertex) else None
