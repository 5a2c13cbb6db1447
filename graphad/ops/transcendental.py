"""Special functions of physics and statistics. They are series and fractions, summed in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphad.graph.op import elementwise
from graphad.ir.autodiff import push_forward
from graphad.ir.dtypes import FLOAT, FLOAT64, INT64
from graphad.ir.leaves import full_like, iota, placeholder, placeholder_like
from graphad.ir.node import Node, add_terms, substitute
from graphad.ir.primitives import pairs, special
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import cleaned, custom_jvp, stop_gradient
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.special import polynomial
from graphad.ops.special import xlogy

_ROOT_HALF, _ROOT_PI = math.sqrt(0.5), math.sqrt(math.pi)
_FAR = 25  # beyond which the asymptotic series of a Bessel function is exact in float64
_MOST_TERMS = 20_000


def in_float64(function: Callable[..., Node], *args: Node) -> Node:
    narrow = p.promote(args, FLOAT)
    return p.cast(function(*(p.cast(x, dtype=FLOAT64) for x in narrow)), dtype=narrow[0].dtype)


def _either(
    is_first: Node,
    x: Node,
    first: Callable[[Node], Node],
    second: Callable[[Node], Node],
    border: float,
) -> Node:
    """Each function gets only arguments from its own side."""
    return p.where(
        is_first, first(p.where(is_first, x, border)), second(p.where(is_first, border, x))
    )


def _erfcx(x: Node) -> Node:
    def fraction(x: Node) -> Node:
        """Laplace's continued fraction, multiplied out so that it divides only twice."""
        above = below = np.ones(1)
        for k in range(18, 0, -1):
            above, below = below, np.polynomial.polynomial.polyadd(below, [0, *(k / 2 * above)])
        top, bottom = (polynomial(p.square(1 / x), each.tolist()) for each in (above, below))
        return top / bottom * (1 / x) / _ROOT_PI

    return _either(x < 4, x, lambda x: p.exp(p.square(x)) * special.erfc(x), fraction, 4)


@elementwise
def erfcx(x: Node) -> Node:
    """`exp(x ** 2) * erfc(x)`, without overflow."""
    return in_float64(_erfcx, x)


def _log_ndtr(x: Node) -> Node:
    def tail(x: Node) -> Node:
        return p.log(0.5 * _erfcx(-_ROOT_HALF * x)) - 0.5 * p.square(x)

    return _either(x < -1, x, tail, lambda x: p.log1p(-0.5 * special.erfc(_ROOT_HALF * x)), -1)


@elementwise
def log_ndtr(x: Node) -> Node:
    """`log(ndtr(x))`, accurate in both tails."""
    return in_float64(_log_ndtr, x)


def _ndtri(share: Node) -> Node:
    logarithm = p.log(p.minimum(share, 1 - share))
    x = -p.sqrt(-2 * logarithm - p.log(-4 * math.pi * logarithm))
    for _ in range(4):  # Newton's method on the logarithm of the tail
        ratio = _erfcx(-_ROOT_HALF * x)
        x = x - (p.log(0.5 * ratio) - 0.5 * p.square(x) - logarithm) * ratio * (
            _ROOT_PI * _ROOT_HALF
        )
    x = p.where(logarithm > -math.inf, x, logarithm)
    y = p.where(
        logarithm > -4, special.erfinv(2 * share - 1) / _ROOT_HALF, p.where(share < 0.5, x, -x)
    )
    return custom_jvp(
        y, share, rule=lambda y, _, t: t * (_ROOT_PI / _ROOT_HALF * p.exp(0.5 * p.square(y)))
    )


@elementwise
def ndtri(x: Node) -> Node:
    """The inverse of `ndtr`."""
    return in_float64(_ndtri, x)


@elementwise
def sinc(x: Node) -> Node:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]

    def of_angle(x: Node) -> Node:
        return _either(
            p.absolute(x) < 1,
            x,
            lambda x: polynomial(p.square(x), terms),
            lambda x: p.sin(x) / x,
            1,
        )

    return in_float64(lambda x: of_angle(math.pi * x), x)


def _hankel(order: int) -> list[float]:
    """The coefficients of the asymptotic series in `1 / x`."""
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 20)]
    return [math.prod(factors[:k]) * 1.0 for k in range(20)]


def _bessel(order: int, near: Callable[[Node], Node], far: Callable[[Node], Node], x: Node) -> Node:
    def mirrored(x: Node) -> Node:
        return far(p.absolute(x)) * (p.sign(x) if order else 1)

    return in_float64(lambda x: _either(p.absolute(x) < _FAR, x, near, mirrored, _FAR), x)


def _first_kind(order: int, x: Node) -> Node:
    def integral(x: Node) -> Node:  # Bessel's, for which the midpoint rule converges very fast
        sines = [math.sin((k + 0.5) * math.pi / 30) for k in range(15)]
        terms = (s * p.sin(s * x) if order else p.cos(s * x) for s in sines)
        return functools.reduce(p.add, terms) / len(sines)

    def wave(x: Node) -> Node:
        even, odd = (polynomial(-1 / p.square(x), _hankel(order)[first::2]) for first in (0, 1))
        plus, minus = p.sin(x) + p.cos(x), p.sin(x) - p.cos(x)
        cosine, sine = (minus, -plus) if order else (plus, minus)
        return (even * cosine - odd / x * sine) / p.sqrt(math.pi * x)

    return _bessel(order, integral, wave, x)


def _modified(order: int, x: Node) -> Node:
    def series(x: Node) -> Node:
        terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(45)]
        return (
            polynomial(p.square(0.5 * x), terms) * p.exp(-p.absolute(x)) * (0.5 * x if order else 1)
        )

    return _bessel(
        order, series, lambda x: polynomial(-1 / x, _hankel(order)) / p.sqrt(2 * math.pi * x), x
    )


@elementwise
def j0(x: Node) -> Node:
    """The Bessel function of the first kind, of order 0."""
    return _first_kind(0, x)


@elementwise
def j1(x: Node) -> Node:
    """The Bessel function of the first kind, of order 1."""
    return _first_kind(1, x)


@elementwise
def i0e(x: Node) -> Node:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return _modified(0, x)


@elementwise
def i1e(x: Node) -> Node:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return _modified(1, x)


@functools.cache
def _faddeeva_series(count: int = 48) -> tuple[float, list[float]]:
    """The scale and the coefficients of Weideman's (1994) rational approximation."""
    scale = math.sqrt(count * _ROOT_HALF)
    angles = np.arange(1 - 2 * count, 2 * count) * math.pi / (2 * count)
    squares = (scale * np.tan(angles / 2)) ** 2
    samples = np.exp(-squares) * (scale**2 + squares)
    return scale, (
        np.cos(np.outer(np.arange(1, count + 1), angles)) @ samples / (4 * count)
    ).tolist()


def _voigt(x: Node, sigma: Node, gamma: Node) -> Node:
    """In a form that holds for `sigma = 0` too."""
    (scale, terms), width = _faddeeva_series(), sigma / _ROOT_HALF
    # The approximation's error is relative to the peak, and would drown the tail of what is nearly
    # a Gaussian. That is a series in gamma, from the imaginary part on the real axis.
    is_thin = gamma < 1e-6 * width
    height = p.where(is_thin, 0, gamma)
    inverse = 1 / pairs.join(scale * width + height, -x)
    series = polynomial(pairs.join(scale * width - height, x) * inverse, terms)
    whole = inverse * (2 * width * series * inverse + 1 / _ROOT_PI) / _ROOT_PI
    unit = p.where(is_thin, width, 1)
    u, v = (p.where(is_thin, each, 0) / unit for each in (x, gamma))
    slope = _either(
        p.absolute(u) < 100,
        u,
        lambda u: 2 * u * _ROOT_PI * unit * pairs.imag(whole) - 2 / _ROOT_PI,
        lambda u: polynomial(1 / p.square(u), [0, 1, 1.5, 3.75, 13.125]) / _ROOT_PI,
        100,
    )
    thin = (p.exp(p.square(v) - p.square(u)) * p.cos(2 * u * v) + v * slope) / (_ROOT_PI * unit)
    found = p.where(is_thin, thin, pairs.real(whole))
    is_spike = p.equal(x, 0) & p.equal(sigma, 0) & p.equal(gamma, 0)
    found = cleaned(p.where(is_spike, math.inf, found), found)
    return found * p.where((sigma < 0) | (gamma < 0), math.nan, 1.0)


@elementwise
def voigt_profile(x: Node, sigma: Node, gamma: Node) -> Node:
    """A normal density of deviation `sigma`, convolved with a Cauchy one of half-width `gamma`."""
    return in_float64(_voigt, *p.together([x, sigma, gamma]))


def _gamma_share(a: Node, x: Node) -> Node:
    """A series below `a + 1` and a continued fraction above, each summed from its far end."""
    if 0 in a.shape:
        return a
    is_edge = (x <= 0) | (x >= math.inf)
    z = p.where(is_edge, 1, x)
    is_low, terms = z < a + 1, stop_gradient(110 + 12 * p.sqrt(a))
    is_valid = (a > 0) & (x >= 0) & (terms <= _MOST_TERMS)
    count = p.cast(
        reduce(p.where(is_valid, terms, 0), kind="max", axes=tuple(range(a.ndim))), dtype=INT64
    )
    tail, step = placeholder_like(a), placeholder((), INT64)
    n = p.cast(step + 1, dtype=FLOAT64)
    start, top = p.where(is_low, 1, z + 2 * n - 1 - a), p.where(is_low, z * tail, n * (a - n))
    following = start + top / p.where(is_low, a + n, tail)
    first = p.where(is_low, 1, z + 2 * count + 1 - a)
    (found,) = loop(
        {tail: first}, {step: iota(length=_MOST_TERMS)}, [following], _MOST_TERMS, True, count
    )
    factor = p.exp(a * p.log(z) - z - special.gammaln(a))
    share = p.where(is_low, factor * found / a, 1 - factor / found)
    return p.where(is_valid, p.where(is_edge, p.sign(x), share), math.nan)


def _gammainc(a: Node, x: Node) -> Node:
    def tangent(_: Node, a: Node, x: Node, ta: Node | None, tx: Node | None) -> Node | None:
        density = p.where(x < math.inf, p.exp(xlogy(a - 1, x) - x - special.gammaln(a)), 0)
        own = placeholder_like(a)
        by_order = ta and push_forward([_gamma_share(own, x)], {own: full_like(a, 1)})[0]
        return add_terms(
            [tx and tx * density, ta and by_order and ta * substitute([by_order], {own: a})[0]]
        )

    return custom_jvp(_gamma_share(a, x), a, x, rule=tangent)


@elementwise
def gammainc(a: Node, x: Node) -> Node:
    """The regularised lower incomplete gamma function, for `a` above 0 and up to 2 million."""
    return in_float64(_gammainc, *p.together([a, x]))
