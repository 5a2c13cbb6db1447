"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from graphad.errors import OpError
from graphad.graph.op import Op, elementwise, op_with
from graphad.graph.site import site
from graphad.ir.dtypes import BOOL, FLOAT, FLOAT64, INT64, DType, dtype_of
from graphad.ir.leaves import full
from graphad.ir.node import JVP, Node, Primitive, current
from graphad.ir.primitives import checks
from graphad.ir.primitives import pointwise as p
from graphad.ir.transforms import even_functions, stabilizing


def unary(name: str, apply: Callable[[Node], Node], doc: str) -> None:
    def function(x: Node) -> Node:
        return apply(x)

    _register(name, function, apply, doc)


def binary(name: str, apply: Callable[[Node, Node], Node], doc: str) -> None:
    def function(x: Node, y: Node) -> Node:
        return apply(x, y)

    _register(name, function, apply, doc)


def _register(name: str, function: Callable[..., Node], apply: object, doc: str) -> None:
    function.__doc__, function.__module__ = doc, sys._getframe(2).f_globals["__name__"]
    Op(name, function, broadcasts=True, is_flat=isinstance(apply, Primitive) and not JVP[apply])


binary("add", p.add, "`x + y`.")
binary("subtract", stabilizing.subtract, "`x - y`.")
binary("multiply", even_functions.multiply, "`x * y`.")
binary("divide", stabilizing.divide, "`x / y`, always a float.")
binary("floor_divide", p.floor_divide, "`x // y`.")
binary("remainder", p.remainder, "`x % y`, with the sign of `y`.")
binary("mod", p.remainder, "The same as `remainder`.")
binary("maximum", p.maximum, "The larger of the two. A tie shares the gradient evenly.")
binary("minimum", p.minimum, "The smaller of the two. A tie shares the gradient evenly.")
binary("equal", p.equal, "Whether the elements are equal.")
binary("less", p.less, "`x < y`.")
binary("less_equal", p.less_equal, "`x <= y`.")
unary("negative", p.negative, "`-x`.")
unary("abs", p.absolute, "The magnitude, with slope 0 at 0.")
unary("absolute", p.absolute, "The same as `abs`.")
unary("sign", p.sign, "-1, 0 or 1, with slope 0.")
unary("square", partial(even_functions.even, p.square), "`x * x`.")
unary("sqrt", p.sqrt, "The square root.")
unary("exp", p.exp, "The exponential.")
unary("expm1", p.expm1, "`exp(x) - 1`, accurate near 0.")
unary("log", stabilizing.log, "The natural logarithm.")
unary("log1p", stabilizing.log1p, "`log(1 + x)`, accurate near 0.")


@elementwise
def identity(x: Node) -> Node:
    """`x` itself."""
    return x


@elementwise
def power(x: Node, y: Node) -> Node:
    """`x ** y`. The result is an integer only if `x` is, and `y` is a constant integer >= 0."""
    exponent = y.attrs["value"] if y.prim is full and not y.shape else None
    # A vertex or a size may turn out to be a constant too, but the result was declared without it.
    is_float = x.is_float or site().declared_dtype() is FLOAT
    if is_float and isinstance(exponent, int | float) and exponent % 2 == 0:
        return even_functions.even(lambda x: stabilizing.power(x, y), x)
    if is_float or type(exponent) is not int or exponent < 0:
        return stabilizing.power(x, y)
    result = full(value=1, shape=x.shape, dtype=INT64)
    for bit in bin(exponent)[2:]:
        result = result * result * x if bit == "1" else result * result
    return result


@elementwise
def reciprocal(x: Node) -> Node:
    """`1 / x`."""
    return stabilizing.divide(p.as_float(1), x)


@elementwise
def exp2(x: Node) -> Node:
    """`2 ** x`."""
    return p.power(2, x)


@elementwise
def log2(x: Node) -> Node:
    """The logarithm to base 2."""
    return stabilizing.log(x) / math.log(2)


@elementwise
def log10(x: Node) -> Node:
    """The logarithm to base 10."""
    return stabilizing.log(x) / math.log(10)


flat = op_with(broadcasts=True, is_flat=True)


@flat
def floor(x: Node) -> Node:
    """The nearest whole number below, with slope 0."""
    return p.floor(x) if x.is_float else x


@flat
def ceil(x: Node) -> Node:
    """The nearest whole number above, with slope 0."""
    return p.ceil(x) if x.is_float else x


@flat
def trunc(x: Node) -> Node:
    """The nearest whole number towards 0, with slope 0."""
    return p.where(x < 0, ceil(x), floor(x))


@flat
def round_(x: Node, decimals: int = 0) -> Node:
    """The nearest multiple of `10 ** -decimals`, halves going to the even one, with slope 0."""
    if not x.is_float and decimals >= 0:
        return x
    scale = 10.0 ** min(abs(decimals), 300)
    if not x.is_float:  # by way of float64 whatever the graph's dtype, as in NumPy
        return p.cast(p.rint(p.cast(x, dtype=FLOAT64) / scale) * scale, dtype=INT64)
    return p.rint(x * scale) / scale if decimals >= 0 else p.rint(x / scale) * scale


@elementwise
def clip(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    """`x` held between `min` and `max`. Its slope is 0 at the corners."""
    if min is not None:
        x = _held(x, min, x <= min)
    return x if max is None else _held(x, max, x >= max)


def _held(x: Node, bound: Node, beyond: Node) -> Node:
    may_be_nan = bound.prim is not full or bound.attrs["value"] != bound.attrs["value"]
    return p.where(beyond | p.is_nan(bound) if may_be_nan else beyond, bound, x)


@elementwise
def where(condition: Node, x: Node, y: Node) -> Node:
    """`x` where the condition holds, and `y` elsewhere."""
    return checks.chosen(condition, x, y)


@elementwise
def not_equal(x: Node, y: Node) -> Node:
    """Whether the elements differ."""
    return ~p.equal(x, y)


@elementwise
def greater(x: Node, y: Node) -> Node:
    """`x > y`."""
    return x > y


@elementwise
def greater_equal(x: Node, y: Node) -> Node:
    """`x >= y`."""
    return x >= y


def _boolean(x: Node) -> Node:
    if x.dtype is not BOOL:
        raise OpError(
            f"applies logic to {x.dtype}, not to booleans",
            "Compare first, in brackets: (x > 0) & (x < 1).",
        )
    return x


@elementwise
def logical_and(x: Node, y: Node) -> Node:
    """`x & y`, on booleans."""
    return _boolean(x) & _boolean(y)


@elementwise
def logical_or(x: Node, y: Node) -> Node:
    """`x | y`, on booleans."""
    return _boolean(x) | _boolean(y)


@elementwise
def logical_xor(x: Node, y: Node) -> Node:
    """Whether exactly one of two booleans holds."""
    return ~p.equal(_boolean(x), _boolean(y))


@elementwise
def logical_not(x: Node) -> Node:
    """`~x`, on booleans."""
    return ~_boolean(x)


@elementwise
def isnan(x: Node) -> Node:
    """Whether an element is NaN."""
    return p.is_nan(x)


@elementwise
def isinf(x: Node) -> Node:
    """Whether an element is infinite."""
    return p.equal(p.absolute(x), math.inf)


@elementwise
def isfinite(x: Node) -> Node:
    """Whether an element is neither infinite nor NaN."""
    return p.is_finite(x)


@elementwise
def nan_to_num(x: Node, nan: float = 0.0) -> Node:
    """`x`, with `nan` in place of NaN, and the largest numbers in place of the infinities."""
    if not x.is_float:
        return x
    largest = float(np.finfo(np.float64 if x.dtype is FLOAT64 else np.float32).max)
    return p.where(p.is_finite(x), x, p.where(p.is_nan(x), nan, p.sign(x) * largest))


DTypeName = Literal["float", "float32", "float64", "int", "int64", "bool", "complex"]


def dtype_named(dtype: DTypeName) -> DType:
    if dtype == "float32" and site().is_checked:
        return FLOAT64
    own = {"float": current().float, "complex": current().float.complex, "int": INT64}
    return own.get(dtype) or dtype_of(dtype)


@elementwise
def cast(x: Node, dtype: DTypeName) -> Node:
    """`x` in another dtype; `float` is the graph's. Between floats it is differentiable."""
    return p.cast(x, dtype=dtype_named(dtype))
