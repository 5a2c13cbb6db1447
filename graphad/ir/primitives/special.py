"""The rarer pointwise primitives: inverse and hyperbolic functions, and SciPy's special ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.ir.dtypes import FLOAT32, FLOAT64
from graphad.ir.leaves import full, full_like
from graphad.ir.node import Node
from graphad.ir.primitives.marks import cleaned, custom_jvp
from graphad.ir.primitives.pointwise import (
    Pointwise,
    absolute,
    cast,
    equal,
    exp,
    log,
    multiply_add,
    power,
    rint,
    scipy_special,
    sqrt,
    square,
    where,
)

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
# A minimax fit of erfc(x) * exp(x * x) / t in t = 1 / (1 + 0.4 * x), to 7e-8 for x up to 10.1.
_ERFC = (
    *(0.2256355989, 0.226419997, 0.2020510814, 0.1927598262, 0.08123014821),
    *(0.08584988917, 0.08581966839, -0.1411985694, 0.04143242262),
)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_MOST_ORDER = 100  # of `polygamma` as a series, whose factorials must fit


def direction(x: Node, length: Node) -> Node:
    """`x / length`, which is 0 at the origin, though it has no derivative there."""
    return cleaned(x / where(equal(length, 0), math.inf, length), x / length)


def _polygamma(n: Any, x: Any) -> Any:
    return np.asarray(scipy_special("polygamma")(n, x), x.dtype)


cosh: Pointwise  # rules use these before they are defined
polygamma: Pointwise

# fmt: off
hypot = Pointwise("hypot", np.hypot, lambda t, y, a, b: t * direction(a, y),
                  lambda t, y, a, b: t * direction(b, y))
arctan2 = Pointwise("arctan2", np.arctan2, lambda t, y, a, b: t * (b / hypot(a, b) / hypot(a, b)),
                    lambda t, y, a, b: t * (-a / hypot(a, b) / hypot(a, b)))
arcsin = Pointwise("arcsin", np.arcsin, lambda t, y, x: t / sqrt((1 - x) * (1 + x)))
arccos = Pointwise("arccos", np.arccos, lambda t, y, x: t / -sqrt((1 - x) * (1 + x)))
sinh = Pointwise("sinh", np.sinh, lambda t, y, x: t * cosh(x))
cosh = Pointwise("cosh", np.cosh, lambda t, y, x: t * sinh(x))
arcsinh = Pointwise("arcsinh", np.arcsinh, lambda t, y, x: t / hypot(x, 1))
arccosh = Pointwise("arccosh", np.arccosh, lambda t, y, x: t / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = Pointwise("arctanh", np.arctanh, lambda t, y, x: t / ((1 - x) * (1 + x)))
cbrt = Pointwise("cbrt", np.cbrt, lambda t, y, x: t / (3 * square(y)))
erfc = Pointwise("erfc", scipy_special("erfc"),
                 lambda t, y, x: t * (exp(-square(x)) / -_HALF_ROOT_PI))
erfinv = Pointwise("erfinv", scipy_special("erfinv"),
                   lambda t, y, x: t * (_HALF_ROOT_PI * exp(square(y))))
gammaln = Pointwise("gammaln", scipy_special("gammaln"), lambda t, y, x: t * polygamma(0, x))
polygamma = Pointwise("polygamma", _polygamma, None, lambda t, y, n, x: t * polygamma(n + 1, x))
# fmt: on


def as_series(node: Node) -> Node:
    """`polygamma` from primitives that run in vectors: a recurrence, then Stirling's series."""
    if node.args[0].prim is not full or (n := int(node.args[0].attrs["value"])) > _MOST_ORDER:
        return node
    x, sign = cast(node.args[1], dtype=FLOAT64), (-1.0) ** (n + 1)
    z, shift = where(x < 0, 1 - x, x), 10 + n
    r = 1 / (z + shift)
    terms = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    scale = float(math.factorial(n))
    y = r * (scale / 2 + r * polynomial(square(r), terms))
    y = power(r, float(n)) * (scale / n + y) if n else y + log(r)
    for k in reversed(range(shift)):
        y = y + scale * power(1 / (z + k), n + 1.0)

    # Below 0, the reflection formula, with the derivatives of the cotangent as polynomials in it.
    angle = math.pi * (x - rint(x))
    sine, cosine = (
        polynomial(square(angle), [(-1) ** k / math.factorial(2 * k + odd) for k in range(12)])
        for odd in (1, 0)
    )
    slope = np.polynomial.Polynomial([0, math.pi])
    for _ in range(n):
        slope = slope.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    y = where(
        x < 0, -y - polynomial(cosine / (angle * sine), list(map(float, slope.coef))), sign * y
    )
    is_pole = equal(x, rint(x)) & (x <= 0 if n else x < 0)
    return cast(where(is_pole, sign * math.inf if n else math.nan, y), dtype=node.dtype)


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def normal_cdf(x: Node) -> Node:
    """Accurate in the lower tail. In float32 it is a polynomial, which runs in vectors."""
    if x.dtype is not FLOAT32:
        return 0.5 * erfc(x * -math.sqrt(0.5))
    t = 1 / multiply_add(absolute(x), 0.4 * math.sqrt(0.5), 1)
    tail = t * polynomial(t, [0.5 * each for each in _ERFC]) * exp(-0.5 * square(x))
    return custom_jvp(where(x < 0, tail, 1 - tail), x, rule=_times_density)


def normal_density(x: Node) -> Node:
    return exp(-0.5 * square(x)) * (1 / math.sqrt(2 * math.pi))


def _times_density(_: Node, x: Node, t: Node) -> Node:
    return t * normal_density(x)
