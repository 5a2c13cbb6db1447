"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.errors import OpError
from graphad.graph.op import op
from graphad.ir.dtypes import BOOL, INT64
from graphad.ir.leaves import iota
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.marks import custom_jvp, stop_gradient
from graphad.ir.primitives.reductions import average, reduce, restore, total
from graphad.ir.primitives.special import direction
from graphad.ir.primitives.views import reshape, spread
from graphad.ir.sizes import Shape, product
from graphad.ops.checks import Axes, one_axis, sorted_axes


def kept(result: Node, shape: Shape, axes: Sequence[int], keepdims: bool) -> Node:
    if not keepdims:
        return result
    return reshape(result, shape=tuple(1 if i in axes else size for i, size in enumerate(shape)))


def _reduced(x: Node, kind: str, axis: Axes, keepdims: bool) -> Node:
    axes = sorted_axes(axis, x.shape)
    return kept(reduce(p.promote([x], INT64)[0], kind=kind, axes=axes), x.shape, axes, keepdims)


@op
def sum_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The sum."""
    return _reduced(x, "sum", axis, keepdims)


@op
def mean(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The mean."""
    axes = sorted_axes(axis, x.shape)
    return kept(average(x, axes), x.shape, axes, keepdims)


@op
def max_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The largest element. Ties share the gradient evenly."""
    return p.cast(_reduced(x, "max", axis, keepdims), dtype=x.dtype)


@op
def min_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The smallest element. Ties share the gradient evenly."""
    return p.cast(_reduced(x, "min", axis, keepdims), dtype=x.dtype)


@op
def any_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """Whether any element is true, or not zero."""
    return sum_(p.cast(x, dtype=BOOL), axis, keepdims) > 0


@op
def all_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """Whether every element is true, or not zero."""
    return ~any_(~p.cast(x, dtype=BOOL), axis, keepdims)


@op
def count_nonzero(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """How many elements are true, or not zero."""
    return sum_(p.cast(x, dtype=BOOL), axis, keepdims)


@op
def ptp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The range: the maximum minus the minimum."""
    return max_(x, axis, keepdims) - min_(x, axis, keepdims)


@op
def nansum(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The sum of the elements that are not NaN."""
    return sum_(p.where(p.is_nan(x), 0, x), axis, keepdims)


@op
def nanmean(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """The mean of the elements that are not NaN."""
    return nansum(x, axis, keepdims) / sum_(~p.is_nan(x), axis, keepdims)


def _first_index(x: Node, kind: str, axis: int | None, keepdims: bool) -> Node:
    shape, axes = x.shape, sorted_axes(axis, x.shape)
    if axis is None:
        x = reshape(x, shape=(product(shape),))
    along = 0 if axis is None else one_axis(axis, shape)
    wins = p.equal(x, _reduced(x, kind, along, keepdims=True)) | p.is_nan(x)
    indices = p.where(wins, spread(iota(length=x.shape[along]), x.shape, [along]), x.shape[along])
    return kept(reduce(indices, kind="min", axes=(along,)), shape, axes, keepdims)


@op
def argmax(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The index of the first largest element."""
    return _first_index(x, "max", axis, keepdims)


@op
def argmin(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The index of the first smallest element."""
    return _first_index(x, "min", axis, keepdims)


def _deviations(x: Node, axes: Sequence[int]) -> Node:
    # Measuring from an element first makes the deviations of equal elements exactly zero.
    x = p.as_float(x)
    if 0 not in x.shape:
        x = x - restore(stop_gradient(reduce(x, kind="max", axes=tuple(axes))), x.shape, axes)
    return x - restore(average(x, axes), x.shape, axes)


def _freedom(x: Node, axes: Sequence[int], ddof: int) -> Node:
    return p.maximum(p.as_float(product(x.shape[axis] for axis in axes) - ddof), 0)


@op
def var(x: Node, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Node:
    """The variance."""
    axes = sorted_axes(axis, x.shape)
    return sum_(p.square(_deviations(x, axes)), axes, keepdims) / _freedom(x, axes, ddof)


@op
def std(x: Node, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Node:
    """The standard deviation. Its gradient is 0 where all the elements are equal."""
    axes = sorted_axes(axis, x.shape)
    length = euclidean(_deviations(x, axes), axes)
    freedom = p.cast(_freedom(x, axes, ddof), dtype=length.dtype)
    return kept(length / p.sqrt(freedom), x.shape, axes, keepdims)


def magnitude(x: Node, kind: str, axes: tuple[int, ...]) -> Node:
    """The extreme magnitude, as a unit in which the powers of `x` do not overflow."""
    extreme = stop_gradient(reduce(p.absolute(x), kind=kind, axes=axes))
    return p.where((extreme > 0) & (extreme < math.inf), extreme, 1)


def euclidean(x: Node, axes: tuple[int, ...]) -> Node:
    """The root of the sum of squares, without overflow, and with a gradient of 0 at 0."""
    if 0 in x.shape:
        return total(x, axes)
    scale = magnitude(x, "max", axes)
    length = scale * p.sqrt(total(p.square(x / restore(scale, x.shape, axes)), axes))

    def tangent(length: Node, x: Node, t: Node) -> Node:
        return total(t * direction(x, restore(length, x.shape, axes)), axes)

    return custom_jvp(length, x, rule=tangent)


@op
def norm(x: Node, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    """The Euclidean norm, or the `ord`-norm of vectors. Its gradient is 0 at 0."""
    x, axes = p.as_float(p.absolute(x) if x.dtype.is_complex else x), sorted_axes(axis, x.shape)
    if ord is not None and len(axes) > 1:
        raise OpError(
            f"asks for norm {ord} over {len(axes)} axes, but only vector norms have an ord",
            "Give one axis, or leave out ord for the root of the sum of all squares.",
        )
    if ord is not None and math.isnan(ord):
        raise OpError("has ord=nan, which must be a number")
    if ord is None or ord == 2 or (ord > 0 and 0 in x.shape):
        return kept(euclidean(x, axes), x.shape, axes, keepdims)
    if math.isinf(ord):
        return _reduced(p.absolute(x), "max" if ord > 0 else "min", axes, keepdims)
    if ord == 0:
        return p.cast(sum_(~p.equal(x, 0), axes, keepdims), dtype=x.dtype)
    if ord == 1:
        return sum_(p.absolute(x), axes, keepdims)
    scale = magnitude(x, "max" if ord > 0 else "min", axes)
    powers = total(p.power(p.absolute(x) / restore(scale, x.shape, axes), ord), axes)
    is_zero = p.equal(powers, 0)
    root = p.where(is_zero, 0, p.power(p.where(is_zero, 1, powers), 1 / ord))
    return kept(scale * root, x.shape, axes, keepdims)


def shifted(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """`x` less its largest finite element along the axes, and that element."""
    if 0 in x.shape:
        return x, total(x, axes)
    largest = stop_gradient(reduce(x, kind="max", axes=axes))
    shift = p.where(p.absolute(largest) < math.inf, largest, 0)
    return x - restore(shift, x.shape, axes), shift


def log_mass(small: Node, axes: tuple[int, ...]) -> Node:
    """`log(sum(exp(small)))` of what `shifted` gave. The largest term would swallow the others."""
    is_largest = p.equal(small, 0)
    ties = total(p.cast(is_largest, dtype=small.dtype), axes)
    return p.log1p(total(p.where(is_largest, 0, p.exp(small)), axes) + (ties - 1))


def relative(t: Node, shares: Node, axes: tuple[int, ...]) -> Node:
    """A tangent less that of the largest share, lest a share near 1 cancel the rest."""
    leads = shares > 0.75
    return p.where(leads, 0, t - restore(total(p.where(leads, t, 0), axes), t.shape, axes))


def normalized_exp(x: Node, axes: tuple[int, ...]) -> Node:
    """The softmax, with zeros where every element is masked by -inf."""
    powers = p.exp(shifted(x, axes)[0])
    mass = total(powers, axes)
    shares = powers * restore(1 / p.where(p.equal(mass, 0), 1, mass), x.shape, axes)

    def tangent(y: Node, x: Node, t: Node) -> Node:
        weighted = relative(t, y, axes) * y
        return weighted - restore(total(weighted, axes), x.shape, axes) * y

    return custom_jvp(shares, x, rule=tangent, is_shortcut=True)


@op
def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    """`log(sum(exp(x)))`, without overflow. Elements that are all -inf get a gradient of 0."""
    x, axes = p.as_float(x), sorted_axes(axis, x.shape)
    small, shift = shifted(x, axes)
    value = shift + log_mass(small, axes)
    result = custom_jvp(value, x, rule=lambda y, x, t: total(t * normalized_exp(x, axes), axes))
    return kept(result, x.shape, axes, keepdims)
