"""Recognising a loss that adds up a function of residuals, however it is spelt.

Each element of a term is traced back, through moves and fixed factors, to the element of the array
in which it was made. That is one observation, however often the loss reads it.
"""

from __future__ import annotations

import math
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


class NoResiduals(Exception):
    """The loss is no sum of squares, nor an absolute or a Huber loss."""


class ResidualBlock(NamedTuple):
    residuals: Node
    weights: Node  # of the function of each; they vary at most with what is NaN
    # For each term that reads it: that term's weights, without the factors inside it, and an array
    # that is nonzero at the residuals that it reads.
    terms: list[tuple[Node, Node]]


class ResidualForm(NamedTuple):
    """The loss rises with the sum over the blocks of `weights * function(residuals)`."""

    delta: float  # the function is Huber's: inf stands for the square, and 0 for the absolute value
    blocks: list[ResidualBlock]
    varying: set[Node]

    def weighted(self) -> list[Node]:
        """The residuals, with zeros for those without weight. Squares are scaled to weight 1."""
        found = []
        for residuals, weights, *_ in self.blocks:
            scaled = p.sqrt(weights) * residuals if self.delta == math.inf else residuals
            found.append(p.where(p.equal(weights, 0), 0, scaled))
        return found


def residual_form(loss: Node, params: Sequence[Node], *, of_squares: bool = False) -> ResidualForm:
    """With `of_squares`, it leaves out the terms that are no squares."""
    varying = varying_in(loss, params)
    squares = {node: new for node in ancestors([loss]) if (new := _as_square(node, varying))}
    (loss,) = substitute([loss], squares)
    while loss.prim in (p.sqrt, mark, views.reshape):
        loss = loss.args[0]
    if _is_norm(loss):
        loss = total(p.square(loss.args[1]))
    varying = varying_in(loss, params)

    def summands(node: Node) -> list[Node]:
        return [arg for arg in node.args if arg in varying and is_linear(node, varying)]

    terms = {x: _unwrapped(x) for x in ancestors([loss], summands) if not summands(x)}
    deltas = {delta for _, delta in terms.values() if delta == math.inf or not of_squares}
    if loss not in varying or len(deltas) != 1 or (delta := deltas.pop()) is None:
        raise NoResiduals
    # The loss is linear in its terms, so their weights are its derivatives by them.
    shares = _transposed(loss, full_like(loss, 1), list(terms))
    found: dict[Node, ResidualBlock] = {}
    for (inner, own), share in zip(terms.values(), shares, strict=True):
        if own != delta:
            continue
        made = _origins(inner, varying, through_factors=delta in (0, math.inf))
        factors = _factors(inner, made)
        weights = _transposed(inner, share * (factors if delta else p.sign(factors)), made)
        parts = _transposed(inner, p.where(p.equal(share, 0), 0, p.sign(factors)), made)
        for node, weight, part in zip(made, weights, parts, strict=True):
            key = next((other for other in found if _are_opposite(node, other)), node)
            old = found.get(key) or ResidualBlock(key, zeros_like(weight), [])
            found[key] = ResidualBlock(key, old.weights + weight, [*old.terms, (share, part)])
    return ResidualForm(delta, list(found.values()), varying)


def _unwrapped(term: Node) -> tuple[Node, float | None]:
    """The residuals in it, and the `delta` of its function if it has one."""
    if term.prim in (p.square, p.absolute):
        return term.args[0], math.inf if term.prim is p.square else 0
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


def _on_placeholders(root: Node, nodes: Sequence[Node]) -> tuple[Node, Mapping[Node, Node]]:
    """The root from placeholders, since one of the nodes may be made from another."""
    originals = {placeholder_like(node): node for node in nodes}
    return substitute([root], {old: new for new, old in originals.items()})[0], originals


def _transposed(root: Node, cotangent: Node, nodes: Sequence[Node]) -> list[Node]:
    """The transpose of the linear map from the nodes to the root."""
    root, originals = _on_placeholders(root, nodes)
    found = autodiff.pull_back([(root, cotangent)], list(originals))
    return substitute([x or zeros_like(n) for x, n in zip(found, nodes, strict=True)], originals)


def _factors(root: Node, nodes: Sequence[Node]) -> Node:
    """By what each element of the root is the one that it came from."""
    root, originals = _on_placeholders(root, nodes)
    (found,) = autodiff.push_forward([root], {each: full_like(each, 1) for each in originals})
    return substitute([found or zeros_like(root)], originals)[0]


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


def _as_square(node: Node, varying: set[Node]) -> Node | None:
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
