"""Logarithms, quotients and negative powers of what is made from exponentials.

`log(1 + exp(x))` and its many relatives are finite where their parts are not. A plain program only
tests that the parts are in range. A masked one also writes them as `mantissa * exp(scale)`, with a
scale that carries no gradient, and uses that wherever they are not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import full, full_like, is_number, placeholder, zeros_like
from graphad.ir.node import Node, current
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import special
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import (
    callback,
    cleaned,
    custom_jvp,
    mark,
    respelt,
    stop_gradient,
    tap,
)
from graphad.ir.primitives.ordered import cumsum
from graphad.ir.primitives.reductions import reduce, restore, total
from graphad.ir.primitives.views import concat, move_axis, pad, reshape, view
from graphad.ir.sizes import Size
from graphad.ir.transforms.masking import is_open_tangent

_DEPTH = 10  # how many ops may lie between an exponential and what undoes it
_EXPONENTIALS = (p.exp, p.expm1, p.sigmoid, p.softplus, special.sinh, special.cosh)
_ARITHMETIC = (p.add, p.subtract, p.negative, p.absolute, p.multiply, p.divide, p.square, p.sqrt)
_MOVES = (view, reshape, concat, gather, p.where)


class Scaled(NamedTuple):
    mantissa: Node
    scale: Node  # always finite

    def at_scale(self, scale: Node) -> Node:
        """Its mantissa at another scale. A zero stays one, however far that is."""
        product = self.mantissa * p.exp(self.scale - scale)
        return cleaned(p.where(p.equal(self.mantissa, 0), 0, product), product)

    @property
    def level(self) -> Node:
        return p.where(p.equal(self.mantissa, 0), -math.inf, self.scale)

    def largest_scale(self, axes: tuple[int, ...]) -> Node:
        return _finite(reduce(self.level, kind="max", axes=axes))


def log(x: Node) -> Node:
    if x.prim is p.add and any(is_number(arg, 1) for arg in x.args):
        a, b = x.args
        return log1p(b if is_number(a, 1) else a)
    if x.prim is p.subtract and is_number(x.args[0], 1):
        return log1p(-x.args[1])
    return _logarithm(p.log(x), x)


def log1p(x: Node) -> Node:
    if x.prim is p.negative and x.args[0].prim is p.sigmoid:
        return log(subtract(p.as_float(1), x.args[0]))
    return _logarithm(p.log1p(x), 1 - x.args[0] if x.prim is p.negative else 1 + x)


def _logarithm(plain: Node, x: Node) -> Node:
    def stable(x: Scaled) -> Node:
        return p.log(x.mantissa) + x.scale

    return _rewritten(plain, [x], 0.95, stable)


def subtract(a: Node, b: Node) -> Node:
    """Also spares 1 from cancelling what is nearly 1."""
    plain = p.subtract(a, b)
    if plain.prim is not p.subtract:
        return plain
    a, b = plain.args
    if is_number(a, 1) and b.prim in (p.sigmoid, p.exp):
        return p.sigmoid(-b.args[0]) if b.prim is p.sigmoid else -p.expm1(b.args[0])
    return p.expm1(a.args[0]) if is_number(b, 1) and a.prim is p.exp else plain


def divide(a: Node, b: Node) -> Node:
    def stable(b: Scaled, a: Scaled) -> Node:
        return Scaled(a.mantissa / b.mantissa, a.scale).at_scale(b.scale)

    return _rewritten(p.divide(a, b), p.promote([b, a], FLOAT), 0.5, stable)


def power(a: Node, b: Node) -> Node:
    def stable(a: Scaled) -> Node:
        return p.power(a.mantissa, b) * p.exp(a.scale * b)

    plain = p.power(a, b)
    exponent = _exponent(plain)
    return _rewritten(plain, [a], 0.5, stable) if exponent and exponent < 1 else plain


def _exponent(node: Node) -> float | None:
    if node.prim is p.power and node.args[1].prim is full:
        value = node.args[1].attrs["value"]
        return value if isinstance(value, float) else None
    return 2 if node.prim is p.square else 0.5 if node.prim is p.sqrt else None


def _rate(node: Node) -> float:
    """The `r` for which a power of a constant is `exp(r * x)`, or else 0."""
    base = node.args[0].attrs["value"] if node.prim is p.power and node.args[0].prim is full else 0
    return math.log(base) if isinstance(base, float) and 0 < base < math.inf else 0


def _rewritten(
    plain: Node, operands: Sequence[Node], reach: float, stable: Callable[..., Node]
) -> Node:
    """`reach` is the share of the dtype's exponents within which the first operand is safe."""
    first, *others = operands
    spelling = _Spelling()
    if first.dtype is FLOAT or not spelling.has_exp(first) or is_open_tangent(operands):
        return plain
    tiny, eps = first.dtype.tiny, first.dtype.eps
    least = tiny**reach
    is_safe = (p.absolute(first) > least) & (p.absolute(first) < 1 / least)
    for other in filter(spelling.has_exp, others):
        # A small divisor would bring a numerator that underflowed back into range.
        is_whole = (p.absolute(other) > tiny) | (p.absolute(first) > eps)
        is_safe = is_safe & p.is_finite(other) & is_whole
    if not current().masking:
        # A factor spoils the derivatives too, whose own tests remain where the value is not needed.
        return respelt(tested(plain * p.where(is_safe, full_like(plain, 1), math.nan)), plain)
    return respelt(p.where(is_safe, plain, stable(*map(spelling.scaled, operands))), plain)


def _beneath(node: Node) -> Node | None:
    """What a node only stands for. A variable's mark hides it: its gradient is wanted too."""
    if node.prim is respelt:
        return node.args[1]
    is_thin = node.prim in (tap, callback) or (node.prim is mark and node.attrs["for_hook"])
    is_thin = is_thin or (node.prim is custom_jvp and node.attrs["is_shortcut"])
    return node.args[0] if is_thin else None


def _bare(node: Node) -> Node:
    while beneath := _beneath(node):
        node = beneath
    return node


class _Spelling:
    """Its recursion is bounded by `_DEPTH`."""

    def __init__(self) -> None:
        self._has_exp: dict[Node, bool] = {}
        self._scaled: dict[Node, Scaled] = {}

    def has_exp(self, node: Node, depth: int = _DEPTH) -> bool:
        node = _bare(node)
        if node not in self._has_exp:
            is_open = node.prim in (*_ARITHMETIC, *_MOVES, cumsum) or bool(_exponent(node))
            is_open = is_open or (node.prim is reduce and node.attrs["kind"] == "sum")
            args = node.args if is_open and node.is_float and depth else ()
            found = [self.has_exp(arg, depth - 1) for arg in args]
            self._has_exp[node] = node.prim in _EXPONENTIALS or bool(_rate(node)) or any(found)
        return self._has_exp[node]

    def scaled(self, node: Node) -> Scaled:
        if node not in self._scaled:
            self._scaled[node] = self._rule(node)
        return self._scaled[node]

    def _rule(self, node: Node) -> Scaled:
        prim = node.prim
        if not self._has_exp.get(_bare(node)):
            return Scaled(node, zeros_like(node))
        if beneath := _beneath(node):
            if prim is not callback:
                return self.scaled(beneath)
            is_kept = p.equal(node, beneath) | (p.is_nan(node) & p.is_nan(beneath))  # by a hook
            mantissa, scale = self.scaled(beneath)
            return Scaled(p.where(is_kept, mantissa, node), p.where(is_kept, scale, 0))
        if prim in _EXPONENTIALS:
            return _exponential(prim, node.args[0])
        if rate := _rate(node):
            return _exponential(p.exp, rate * node.args[1])
        if prim is p.subtract and is_number(node.args[0], 1):
            other = _bare(node.args[1])
            if other.prim is p.sigmoid:
                is_kept = p.equal(node.args[1], other)
                mantissa, scale = _exponential(p.sigmoid, -other.args[0])
                return Scaled(p.where(is_kept, mantissa, node), p.where(is_kept, scale, 0))
        if prim in _MOVES:
            parts = [self.scaled(arg) if arg.is_float else (arg, arg) for arg in node.args]
            return Scaled(*(prim(*each, **node.attrs) for each in zip(*parts, strict=True)))
        return _combined(node, *map(self.scaled, node.args))


def _finite(scale: Node) -> Node:
    return stop_gradient(p.where(p.is_finite(scale), scale, 0))


def _combined(node: Node, a: Scaled, b: Scaled | None = None) -> Scaled:
    prim = node.prim
    if exponent := _exponent(node):
        return Scaled(p.power(a.mantissa, exponent), a.scale * exponent)
    if prim is reduce:
        axes = node.attrs["axes"]
        scale = a.largest_scale(axes)
        return Scaled(total(a.at_scale(restore(scale, a.scale.shape, axes)), axes), scale)
    if prim is cumsum:
        return _running_sum(a, node.attrs["axis"])
    if b is None:
        return Scaled(prim(a.mantissa), a.scale)
    if prim in (p.add, p.subtract):
        return _aligned(prim, a, b)
    scale = a.scale + b.scale if prim is p.multiply else a.scale - b.scale
    return Scaled(prim(a.mantissa, b.mantissa), scale)


def _aligned(combine: Callable[[Node, Node], Node], a: Scaled, b: Scaled) -> Scaled:
    scale = _finite(p.maximum(a.level, b.level))
    return Scaled(combine(a.at_scale(scale), b.at_scale(scale)), scale)


def _running_sum(x: Scaled, axis: int) -> Scaled:
    """Each sum needs a scale of its own, so they are made by adding ever further neighbours."""
    shape = x.scale.shape
    length = shape[axis]
    if isinstance(length, Size):  # in an export, which cannot count those steps
        terms = [move_axis(part, axis, 0) for part in x]
        sums, items = ([placeholder(t.shape[1:], t.dtype) for t in terms] for _ in range(2))
        results = [*_aligned(p.add, Scaled(*sums), Scaled(*items))] * 2
        starts = {each: zeros_like(each) for each in sums}
        stacks = loop(starts, dict(zip(items, terms, strict=True)), results, length)[2:]
        return Scaled(*(move_axis(each, 0, axis) for each in stacks))
    for shift in (2**step for step in range((length - 1).bit_length())):
        widths = [(shift, -shift) if each == axis else (0, 0) for each in range(len(shape))]
        x = _aligned(p.add, x, Scaled(*(pad(part, widths) for part in x)))
    return x


def _exponential(prim: object, x: Node) -> Scaled:
    """Each as `factor * exp(exponent)`, by an identity that is exact on its side of zero."""
    is_low = x < 0
    size = p.where(is_low, -x, x)
    factor: Node | int
    if prim is p.sigmoid:
        factor, exponent = p.sigmoid(size), p.where(is_low, x, 0)
    elif prim is p.softplus:
        is_low = x < -40  # where `log1p(u)` is `u` to the last digit
        factor, exponent = p.where(is_low, 1, p.softplus(x)), p.where(is_low, x, 0)
    elif prim is p.expm1:
        factor, exponent = p.where(is_low, 1, -1) * p.expm1(-size), p.where(is_low, 0, x)
    elif prim is special.sinh:
        factor, exponent = p.where(is_low, 1, -1) * (0.5 * p.expm1(-2 * size)), size
    elif prim is special.cosh:
        factor, exponent = 0.5 + 0.5 * p.exp(-2 * size), size
    else:
        factor, exponent = 1, x
    scale = _finite(exponent)
    return Scaled(factor * p.exp(exponent - scale), scale)
