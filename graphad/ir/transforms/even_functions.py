"""Even functions of `abs(x)`, which have no kink, though a derivative through `abs` finds one."""

from __future__ import annotations

from collections.abc import Callable, Collection

from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.views import reshape, view

_DEPTH = 4  # of the products and quotients that are searched for `abs`
_ODD = (p.multiply, p.divide, p.negative, view, reshape)  # in each of their arguments


def _signs(x: Node, depth: int = _DEPTH) -> list[Node]:
    """The magnitudes among its factors."""
    if x.prim is p.absolute and x.is_float:
        return [x]
    args = x.args if depth and x.prim in _ODD else ()
    return [each for arg in args for each in _signs(arg, depth - 1)]


def _signed(x: Node, chosen: Collection[Node], depth: int = _DEPTH) -> Node:
    if x in chosen:
        return x.args[0]
    if not any(each in chosen for each in _signs(x, depth)):
        return x
    return x.prim(*(_signed(arg, chosen, depth - 1) for arg in x.args), **x.attrs)


def even(function: Callable[[Node], Node], x: Node) -> Node:
    return function(_signed(x, _signs(x)))


def multiply(a: Node, b: Node) -> Node:
    """`abs(x) * abs(x)` is `x * x`."""
    is_plain = a.prim not in (p.absolute, p.multiply) or b.prim not in (p.absolute, p.multiply)
    if not is_plain and len(shared := _signs(a, 1)) == 1 and _signs(b, 1) == shared:
        a, b = _signed(a, shared, 1), _signed(b, shared, 1)
    return p.multiply(a, b)
