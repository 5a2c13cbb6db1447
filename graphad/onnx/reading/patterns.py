"""Layers that exporters spell out in several nodes, put together again."""

from __future__ import annotations

import math
from typing import Any

from graphad.graph.vertex import Vertex
from graphad.onnx.reading.values import ops, unnamed


def as_layer(y: Vertex) -> Vertex:
    """The layer that ends in this sum or product, or else `y` itself."""
    if y.op not in ("add", "multiply"):
        return y
    first, second = y.arguments.values()
    for a, b in ((first, second), (second, first)):
        found = _biased(a, b) if y.op == "add" else _layernorm(a, b) or _gelu(a, b)
        if found:
            return found[0]
    return y


def _parts(value: Any, op: str, count: int = 2) -> list[Any]:
    """The arguments of the value if it is a call of this op, and otherwise Nones."""
    inner = unnamed(value)
    is_call = isinstance(inner, Vertex) and inner.op == op and len(inner.arguments) == count
    return list(inner.arguments.values()) if is_call else [None] * count


def _is_param_for(param: Any, x: Any) -> bool:
    if not (isinstance(param, Vertex) and isinstance(x, Vertex)):
        return False
    return param.op == "param" and len(param.shape) == 1 and param.shape == x.shape[-1:]


def _biased(layer: Any, bias: Any) -> list[Vertex]:
    inner = unnamed(layer)
    if not _is_param_for(bias, layer) or inner.op not in ("dense", "layernorm"):
        return []
    if inner.arguments.get("bias") is not False:
        return []
    return [inner.definition(**{**inner.arguments, "bias": bias})]


def _averaged(value: Any) -> Any:
    """What the value is the mean of, along the last axis."""
    x, axes, keepdims = _parts(value, "mean", 3)
    return x if isinstance(x, Vertex) and axes == (len(x.shape) - 1,) and keepdims else None


def _layernorm(scaled: Any, weight: Any) -> list[Vertex]:
    centred, deviation = _parts(scaled, "divide")
    x, mean = _parts(centred, "subtract")
    variance, eps = _parts(_parts(deviation, "sqrt", 1)[0], "add")
    base, exponent = _parts(_averaged(variance), "power")
    if not _is_param_for(weight, x) or _averaged(mean) is not x or base is not centred:
        return []
    if exponent != 2 or not isinstance(eps, float) or not eps >= 0:
        return []
    return [ops.layernorm(x, eps, weight=weight, bias=False)]


def _gelu(product: Any, half: Any) -> list[Vertex]:
    """`x * (erf(x / sqrt(2)) + 1) * 0.5`"""
    x, gate = _parts(product, "multiply")
    error, one = _parts(gate, "add")
    inner, root = _parts(_parts(error, "erf", 1)[0], "divide")
    is_root = isinstance(root, float) and math.isclose(root, math.sqrt(2), rel_tol=1e-7)
    return [ops.gelu(x)] if is_root and inner is x and (one, half) == (1, 0.5) else []
