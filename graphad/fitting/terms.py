"""Recognising a loss that adds up a function of residuals, however it is spelt.

Each element of a term is traced back, through moves and fixed factors, to the element of the array
in which it was made. That is one observation, however often the loss reads it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphad.ir import autodiff
from graphad.ir.leaves import full_like, is_number, leaf, placeholder_like, zeros_like
from graphad.ir.node import Node, ancestors, dependents, substitute
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.marks import custom_jvp, mark
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce, total

_MOVES = p.negative, p.cast, mark, views.view, views.reshape, views.concat, gather


class Source(NamedTuple):
    residuals: Node
    weights: Node  # of the function of each; they vary at most with what is NaN
    shares: list[Node]  # the weights of each term that reads it, without the factors inside it
    parts: list[Node]  # and which of its elements that term reads, as numbers above 0

    @property
    def is_used(self) -> Node:
        return ~p.equal(self.weights, 0)


class Terms(NamedTuple):
    """The loss rises with the sum over the sources of `weights * function(residuals)`."""

    corner: float  # where the function turns from a parabola into a line: inf, 0 or Huber's delta
    sources: list[Source]
    varying: set[Node]


def as_terms(loss: Node, params: Sequence[Node]) -> Terms | None:
    varying = varying_in(loss, params)
    plainer = {node: plain for node in ancestors([loss]) if (plain := _respelt(node, varying))}
    (loss,) = substitute([loss], plainer)
    while loss.prim in (p.sqrt, mark, views.reshape):
        loss = loss.args[0]
    if _is_norm(loss):
        loss = total(p.square(loss.args[1]))
    varying = varying_in(loss, params)

    def summands(node: Node) -> list[Node]:
        return [arg for arg in node.args if arg in varying and is_linear(node, varying)]

    terms = {x: _opened(x) for x in ancestors([loss], summands) if not summands(x)}
    corners = {corner for _, corner in terms.values()}
    if loss not in varying or len(corners) > 1 or (corner := corners.pop()) is None:
        return None
    # The loss is linear in its terms, so their weights are its derivatives by them.
    shares = _pulled(loss, full_like(loss, 1), list(terms))
    found: dict[Node, Source] = {}
    for (inner, _), share in zip(terms.values(), shares, strict=True):
        made = _origins(inner, varying, through_factors=corner in (0, float("inf")))
        factors = _factors(inner, made)
        weights = _pulled(inner, share * (factors if corner else p.sign(factors)), made)
        parts = _pulled(inner, p.where(p.equal(share, 0), 0, p.sign(factors)), made)
        for node, weight, part in zip(made, weights, parts, strict=True):
            key = next((other for other in found if _are_opposite(node, other)), node)
            old = found.get(key) or Source(key, zeros_like(weight), [], [])
            found[key] = Source(key, old.weights + weight, [*old.shares, share], [*old.parts, part])
    return Terms(corner, list(found.values()), varying)


def _opened(term: Node) -> tuple[Node, float | None]:
    """The residuals in it, and the corner of its function."""
    if term.prim in (p.square, p.absolute):
        return term.args[0], float("inf") if term.prim is p.square else 0
    if term.prim is p.where and term.origin and term.origin.op == "huber":
        size, delta = term.args[0].args
        return size.args[0], delta.attrs["value"]
    return term, None


def _origins(inner: Node, varying: set[Node], *, through_factors: bool) -> list[Node]:
    def carried(node: Node) -> list[Node]:
        prim, args = node.prim, node.args
        is_move = prim in _MOVES or (prim is views.scatter_view and not node.attrs["fill"])
        is_move &= all(arg.is_float or arg not in varying for arg in args)
        if prim is p.where:
            is_move = all(arg in varying or is_number(arg, 0) for arg in args[1:])
        is_scaling = through_factors and prim in (p.multiply, p.divide)
        is_passed = (is_move and prim is not p.where) or (
            (is_move or is_scaling) and is_linear(node, varying)
        )
        return [arg for arg in args if is_passed and arg in varying and args[0].prim is not leaf]

    return [node for node in ancestors([inner], carried) if not carried(node)]


def _standing_in(root: Node, nodes: Sequence[Node]) -> tuple[Node, Mapping[Node, Node]]:
    """The root from placeholders, since one of the nodes may be made from another."""
    stand_ins = {placeholder_like(node): node for node in nodes}
    return substitute([root], {old: new for new, old in stand_ins.items()})[0], stand_ins


def _pulled(root: Node, cotangent: Node, nodes: Sequence[Node]) -> list[Node]:
    """The transpose of the linear map from the nodes to the root."""
    root, stand_ins = _standing_in(root, nodes)
    found = autodiff.pull_back([(root, cotangent)], list(stand_ins))
    return substitute([x or zeros_like(n) for x, n in zip(found, nodes, strict=True)], stand_ins)


def _factors(root: Node, nodes: Sequence[Node]) -> Node:
    """By what each element of the root is the one that it came from."""
    root, stand_ins = _standing_in(root, nodes)
    (found,) = autodiff.push_forward([root], {each: full_like(each, 1) for each in stand_ins})
    return substitute([found or zeros_like(root)], stand_ins)[0]


def _are_opposite(a: Node, b: Node) -> bool:
    return a.prim is b.prim is p.subtract and a.args == b.args[::-1]


def varying_in(root: Node, params: Sequence[Node]) -> set[Node]:
    """Which elements are NaN, as `nansum` asks, is taken to be a fact about the data."""
    nodes = ancestors([root])
    others = (n for n in nodes if not (n.prim is p.equal and n.args[0] is n.args[1]))
    return dependents(others, params)


def _is_norm(node: Node) -> bool:
    is_one_number = all(size == 1 for size in node.shape)
    return node.prim is custom_jvp and is_one_number and getattr(node.origin, "op", "") == "norm"


def _respelt(node: Node, varying: set[Node]) -> Node | None:
    """`r * r`, `w * r * r`, `r @ r` and `norm(r) ** 2`, with a square."""
    if node.prim is p.square and _is_norm(node.args[0]):
        return views.reshape(total(p.square(node.args[0].args[1])), shape=node.shape)
    if node.prim is contract and not node.shape and node.args[0] is node.args[1]:
        return total(p.square(node.args[0]))
    if node.prim is not p.multiply:
        return None
    for r, other in (node.args, node.args[::-1]):
        if other is r:
            return p.square(r)
        for w, again in (other.args, other.args[::-1]) if other.prim is p.multiply else ():
            if again is r and w not in varying:
                return w * p.square(r)
    return None


def is_linear(node: Node, varying: set[Node]) -> bool:
    """In those of its arguments that vary, up to a constant."""
    varies = [arg in varying for arg in node.args]
    if node.prim in (p.multiply, contract):
        return not all(varies)
    if node.prim in (p.divide, gather):
        return not varies[1]
    if node.prim is p.where:
        return not varies[0]
    is_sum = node.prim is reduce and node.attrs["kind"] == "sum"
    return is_sum or node.prim in (p.add, p.subtract, *_MOVES)
