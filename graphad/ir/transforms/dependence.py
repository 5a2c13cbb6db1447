"""Which elements can affect which, as boolean nodes that are computed along with the values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from operator import or_

from graphad.ir.autodiff import tangent_sources
from graphad.ir.dtypes import BOOL, FLOAT32
from graphad.ir.leaves import full, is_number
from graphad.ir.node import Node, ancestors
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.marks import cleaned
from graphad.ir.primitives.reductions import total
from graphad.ir.primitives.views import spread
from graphad.ir.rules import Family

_ADDING = {"kind": "sum", "fill": 0}  # the attributes with which a move counts what it moves


def everywhere(node: Node, truth: bool = True) -> Node:
    return full(value=truth, shape=node.shape, dtype=BOOL)


def counted(mask: Node) -> Node:
    return p.cast(mask, dtype=FLOAT32)


def reached(
    node: Node, masks: Sequence[Node | None], is_firm_zero: Callable[[Node], Node], result: Node
) -> Node:
    """The elements of a result of the node that the marked elements of its arguments can affect."""
    prim, args = node.prim, node.args
    filled = [mask or everywhere(arg, False) for mask, arg in zip(masks, args, strict=True)]
    if prim is p.where:
        return p.where(args[0], *filled[1:])
    if prim is p.multiply or prim.family is Family.PRODUCT:
        a, b = masks
        pairs = [a and (a, ~is_firm_zero(args[1])), b and (~is_firm_zero(args[0]), b)]
        return _any(node, (paired(node, *pair) for pair in pairs if pair))
    if p.is_pointwise(node) or node.attrs.get("elementwise"):
        return _any(result, masks)
    if prim.family is Family.MOVE:
        attrs = {key: _ADDING.get(key, value) for key, value in node.attrs.items()}
        moved = (counted(m) if arg.is_float else arg for m, arg in zip(filled, args, strict=True))
        return prim(*moved, **attrs) > 0
    kept = range(args[0].ndim - 2 if prim.family is Family.MATRIX else 0)  # and all other axes mix
    touched = (total(counted(m), range(len(kept), m.ndim)) > 0 for m in masks if m)
    return _any(result, (spread(each, result.shape, kept) for each in touched))


def paired(product: Node, a: Node, b: Node) -> Node:
    """The elements of a product with a term in which both factors are marked."""
    if product.prim is p.multiply:
        return a & b
    return product.prim(counted(a), counted(b), **product.attrs) > 0


def _any(node: Node, masks: Iterable[Node | None]) -> Node:
    return functools.reduce(or_, filter(None, masks), everywhere(node, False))


def _sources(node: Node) -> Sequence[Node]:
    # The zero of `sign` is no constant: it is there only while its argument is exactly zero.
    return node.args if node.prim is p.sign and node.is_float else tangent_sources(node)


class Dependence:
    """What depends on some variables: for whole nodes as bits, and for elements as masks."""

    def __init__(self, variables: Sequence[Node]) -> None:
        self._own = {variable: 1 << i for i, variable in enumerate(variables)}
        self._bits: dict[Node, int] = {}
        self._masks: dict[Node, Node] = {}

    def declare(self, stand_in: Node, source: Node) -> None:
        self._own[stand_in] = self.bits(source)

    def bits(self, node: Node) -> int:
        known = self._bits
        for each in ancestors([node], lambda n: () if n in known else _sources(n)):
            if each not in known:
                inherited = (known[arg] for arg in _sources(each))
                known[each] = functools.reduce(or_, inherited, self._own.get(each, 0))
        return known[node]

    def is_firm_zero(self, node: Node, concerns: int = -1) -> Node:
        """Where it is a zero that stays one when the variables with these bits move."""
        is_zero = p.equal(node, 0)
        return is_zero & ~self._varies(node) if self.bits(node) & concerns else is_zero

    def _varies(self, node: Node) -> Node:
        known = self._masks
        for each in ancestors([node], lambda n: () if n in known else self._followed(n)):
            if each not in known:
                known[each] = self._mask(each)
        return known[node]

    def _followed(self, node: Node) -> Sequence[Node]:
        """The arguments whose masks say more than that every element varies."""
        if node in self._own or not self.bits(node):
            return ()
        if node.prim.is_mark:
            source = node.args[1 if node.prim is cleaned else 0]
            return [source] if self.bits(source) else ()
        return node.args if p.is_pointwise(node) or node.prim.family is Family.MOVE else ()

    def _mask(self, node: Node) -> Node:
        followed = self._followed(node)
        if not followed:
            return everywhere(node, bool(self.bits(node)))
        if node.prim.is_mark:
            return self._masks[followed[0]]
        masks = [None if is_number(m := self._masks[arg], 0) else m for arg in node.args]
        return reached(node, masks, self.is_firm_zero, node) & ~self._pinned(node)

    def _pinned(self, node: Node) -> Node:
        """Where one argument settles the result, whatever the others do."""
        prim, (a, *rest) = node.prim, node.args
        if prim is p.relu:
            return a < 0
        if prim in (p.divide, p.power):
            return self.is_firm_zero(a) & (rest[0] > 0 if prim is p.power else everywhere(a))
        if prim in (p.maximum, p.minimum):
            pairs = ((a, rest[0]), (rest[0], a))
            return _any(node, (~self._masks[x] & ~p.equal(node, other) for x, other in pairs))
        if prim in (p.add, p.subtract):
            infinite = (~self._masks[x] & p.equal(p.absolute(x), math.inf) for x in node.args)
            return _any(node, infinite)
        return everywhere(node, False)
