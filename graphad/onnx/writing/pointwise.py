"""Pointwise primitives as ONNX ops, or as others of their kind that have one."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p

# fmt: off
OPS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "power": "Pow", "absolute": "Abs", "rint": "Round", "maximum": "Max", "minimum": "Min",
    "less_equal": "LessOrEqual", "logical_and": "And", "logical_or": "Or", "logical_not": "Not",
    "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "arcsinh": "Asinh", "arccosh": "Acosh",
    "arctanh": "Atanh",
}
_SAME_NAME = [
    "Sqrt", "Sign", "Floor", "Ceil", "Relu", "Where", "Exp", "Log", "Sin", "Cos", "Tan", "Sinh",
    "Cosh", "Tanh", "Erf", "Equal", "Less",
]
# fmt: on
OPS |= {name.lower(): name for name in _SAME_NAME}


def _expm1(x: Node) -> Node:
    half = p.tanh(0.5 * x)
    return p.where(p.absolute(x) < 0.5, 2 * half / (1 - half), p.exp(x) - 1)


def _log1p(x: Node) -> Node:
    """Takes off the error in rounding `1 + x`, which the maximum keeps from being folded."""
    whole = p.maximum(1 + x, 0.25)
    near = p.log(whole) - (whole - 1 - x) / whole
    return p.where(p.absolute(x) < 0.5, near, p.log(1 + x))


def _decay(x: Node) -> Node:
    """`exp(-abs(x))` with the slope of one side at 0, for whoever differentiates the file."""
    return p.exp(p.where(x < 0, x, -x))


def _hypot(a: Node, b: Node) -> Node:
    a, b = p.absolute(a), p.absolute(b)
    large, small = p.maximum(a, b), p.minimum(a, b)
    return large * p.sqrt(1 + p.square(p.where(p.equal(a, b), 1, small / large)))


def _arctan2(y: Node, x: Node) -> Node:
    angle = p.arctan(p.where(p.equal(y, 0), 0, y / x))
    return p.where(1 / x < 0, angle + p.where(y < 0, -math.pi, math.pi), angle)


def _cbrt(x: Node) -> Node:
    return p.sign(x) * p.power(p.absolute(x), 1 / 3)


REWRITES: dict[str, Callable[..., Node]] = {
    "square": lambda x: x * x,
    "multiply_add": lambda a, b, c: a * b + c,
    "expm1": _expm1,
    "log1p": _log1p,
    "hypot": _hypot,
    "arctan2": _arctan2,
    "cbrt": _cbrt,
    "floor_divide": lambda a, b: p.rint((a - p.remainder(a, b)) / b),
}
# Runtimes have these only in float32, and may round their small values to a few digits or to 0.
PRECISE_REWRITES: dict[str, Callable[..., Node]] = {
    "softplus": lambda x: p.where(x < 0, 0, x) + p.log1p(_decay(x)),
    "sigmoid": lambda x: p.where(x < 0, _decay(x), 1) / (1 + _decay(x)),
}
OPS |= {name: name.title() for name in PRECISE_REWRITES}
