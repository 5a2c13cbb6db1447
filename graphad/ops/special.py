"""Trigonometric, hyperbolic and special functions."""

from __future__ import annotations

import math
from functools import partial

from graphad.graph.op import elementwise
from graphad.ir.dtypes import FLOAT, FLOAT64
from graphad.ir.node import Node, add_terms
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import special
from graphad.ir.primitives.marks import cleaned, custom_jvp
from graphad.ir.transforms.even_functions import even
from graphad.ir.transforms.masking import quotient
from graphad.ops.arithmetic import binary, unary
from graphad.ops.checks import at_least

_STIRLING = 1e3  # above which two terms of its series are exact in float64

unary("sin", p.sin, "The sine.")
unary("cos", partial(even, p.cos), "The cosine.")
unary("tan", p.tan, "The tangent.")
unary("arcsin", special.arcsin, "The inverse sine.")
unary("arccos", special.arccos, "The inverse cosine.")
unary("arctan", p.arctan, "The inverse tangent.")
binary("hypot", special.hypot, "`sqrt(x ** 2 + y ** 2)`, without overflow, and with slope 0 at 0.")
unary("sinh", special.sinh, "The hyperbolic sine.")
unary("cosh", partial(even, special.cosh), "The hyperbolic cosine.")
unary("tanh", p.tanh, "The hyperbolic tangent.")
unary("arcsinh", special.arcsinh, "The inverse hyperbolic sine.")
unary("arccosh", special.arccosh, "The inverse hyperbolic cosine.")
unary("arctanh", special.arctanh, "The inverse hyperbolic tangent.")
unary("cbrt", special.cbrt, "The cube root.")
unary("erf", p.erf, "The error function.")
unary("erfc", special.erfc, "`1 - erf(x)`, accurate in the tail.")
unary("erfinv", special.erfinv, "The inverse of `erf`.")
unary("expit", p.sigmoid, "SciPy's name for `sigmoid`.")
unary("gammaln", special.gammaln, "The logarithm of the magnitude of the gamma function.")


@elementwise
def deg2rad(x: Node) -> Node:
    """Degrees as radians."""
    return x * (math.pi / 180)


@elementwise
def rad2deg(x: Node) -> Node:
    """Radians as degrees."""
    return x * (180 / math.pi)


@elementwise
def ndtr(x: Node) -> Node:
    """The distribution function of the standard normal."""
    return special.normal_cdf(p.as_float(x))


@elementwise
def logit(x: Node) -> Node:
    """The inverse of `sigmoid`."""
    return p.log(x) - p.log1p(-p.as_float(x))


@elementwise
def digamma(x: Node) -> Node:
    """The derivative of `gammaln`."""
    return special.polygamma(0, x)


@elementwise
def polygamma(n: int, x: Node) -> Node:
    """The `n`th derivative of `digamma`."""
    at_least(0, n=n)
    return special.polygamma(n, x)


@elementwise
def arctan2(y: Node, x: Node) -> Node:
    """The angle whose tangent is `y / x`, in the right quadrant."""
    return special.arctan2(y, x)


@elementwise
def betaln(a: Node, b: Node) -> Node:
    """The logarithm of the magnitude of the beta function."""
    a, b = p.promote([a, b], FLOAT)
    x, y = (p.cast(each, dtype=FLOAT64) for each in (a, b))  # the large terms nearly cancel
    large, small = p.where(x > y, x, y), p.where(x > y, y, x)
    is_far = (large > _STIRLING) & (small > 0)
    near = special.gammaln(large) - special.gammaln(large + small)
    far = _gammaln_drop(p.where(is_far, large, _STIRLING), p.where(is_far, small, 1))
    return p.cast(special.gammaln(small) + p.where(is_far, far, near), dtype=a.dtype)


def _gammaln_drop(x: Node, step: Node) -> Node:
    """`gammaln(x) - gammaln(x + step)` by Stirling's series, in which nothing large cancels."""

    def tail(z: Node) -> Node:
        return (1 - p.square(1 / z) / 30) / 12 / z

    leading = step - step * p.log(x + step) - (x - 0.5) * p.log1p(step / x)
    return leading + tail(x) - tail(x + step)


@elementwise
def logaddexp(x: Node, y: Node) -> Node:
    """`log(exp(x) + exp(y))`, without overflow. Where both are -inf, the gradient is 0."""

    def lead(a: Node, b: Node) -> Node:
        return p.where(p.equal(a, b) & ~p.is_finite(a), p.where(a > 0, 0, a), a - b)

    def tangent(_: Node, x: Node, y: Node, tx: Node | None, ty: Node | None) -> Node | None:
        return add_terms([tx and tx * p.sigmoid(lead(x, y)), ty and ty * p.sigmoid(lead(y, x))])

    x, y = p.together([x, y])
    value = p.maximum(x, y) + p.softplus(-p.absolute(lead(x, y)))
    return custom_jvp(value, x, y, rule=tangent)


def _times_log(x: Node, y: Node, logarithm: p.Pointwise) -> Node:
    def tangent(_: Node, x: Node, y: Node, tx: Node | None, ty: Node | None) -> Node | None:
        inside = y if logarithm is p.log else 1 + y
        is_idle = p.equal(x, 0) & p.equal(inside, 0)
        slope = cleaned(x / p.where(is_idle, 1, inside), quotient(x, inside))
        return add_terms([tx and tx * logarithm(y), ty and ty * slope])

    x, y = p.together([x, y])
    value = p.where(p.equal(x, 0) & ~p.is_nan(y), 0, x * logarithm(y))
    return custom_jvp(value, x, y, rule=tangent)


@elementwise
def xlogy(x: Node, y: Node) -> Node:
    """`x * log(y)`, which is 0 where `x` is."""
    return _times_log(x, y, p.log)


@elementwise
def xlog1py(x: Node, y: Node) -> Node:
    """`x * log1p(y)`, which is 0 where `x` is."""
    return _times_log(x, y, p.log1p)
