"""Recognising a loss that is a weighted sum of squares, however it is spelt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphad.fitting.masks import remeasured
from graphad.ir import derive, views
from graphad.ir import pointwise as p
from graphad.ir.cost import size_of
from graphad.ir.leaves import full_like, placeholder_like
from graphad.ir.marks import mark, with_tangent
from graphad.ir.node import Node, ancestors, dependents, substitute
from graphad.ir.products import contract
from graphad.ir.reductions import reduce, total

_LINEAR = p.add, p.subtract, p.negative, p.cast, mark, views.view, views.reshape, views.concat


class Squares(NamedTuple):
    """Vectors such that the loss rises with `weights @ residuals**2`."""

    residuals: Node
    weights: Node  # which vary at most with what is NaN
    varying: set[Node]

    def weighted(self, residuals: Node | None = None) -> Node:
        scaled = p.sqrt(self.weights) * (residuals or self.residuals)
        return p.where(p.equal(self.weights, 0), 0, scaled)

    def remeasured(self) -> Node:
        return self.weighted(remeasured(self.residuals, self.varying))


def as_squares(loss: Node, params: Sequence[Node]) -> Squares | None:
    varying = _varying(loss, params)
    plainer = {node: plain for node in ancestors([loss]) if (plain := _respelt(node, varying))}
    (loss,) = substitute([loss], plainer)
    while loss.prim in (p.sqrt, mark, views.reshape):
        loss = loss.args[0]
    if _is_norm(loss):
        loss = total(p.square(loss.args[1]))
    varying = _varying(loss, params)

    def sources(node: Node) -> list[Node]:
        return [arg for arg in node.args if arg in varying and _is_linear(node, varying)]

    squares = [node for node in ancestors([loss], sources) if not sources(node)]
    if loss not in varying or any(node.prim is not p.square for node in squares):
        return None
    # The loss is linear in the squares, so their weights are its derivatives by them.
    stand_ins = {node: placeholder_like(node) for node in squares}
    (linear,) = substitute([loss], stand_ins)
    found = derive.pull_back([(linear, full_like(linear, 1))], list(stand_ins.values()))
    weights = _joined([w or full_like(node, 0) for w, node in zip(found, squares, strict=True)])
    (weights,) = substitute([weights], {new: old for old, new in stand_ins.items()})
    residuals = _joined([node.args[0] for node in squares])
    return Squares(residuals, weights, _varying(residuals, params))


def _varying(root: Node, params: Sequence[Node]) -> set[Node]:
    """Which elements are NaN, as `nansum` asks, is taken to be a fact about the data."""
    nodes = ancestors([root])
    others = (n for n in nodes if not (n.prim is p.equal and n.args[0] is n.args[1]))
    return dependents(others, params)


def _joined(parts: Sequence[Node]) -> Node:
    flat = (views.reshape(part, shape=(size_of(part),)) for part in parts)
    return views.concat(*(p.cast(each, dtype=parts[0].dtype) for each in flat), axis=0)


def _is_norm(node: Node) -> bool:
    is_one_number = all(size == 1 for size in node.shape)
    return node.prim is with_tangent and is_one_number and getattr(node.origin, "op", "") == "norm"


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


def _is_linear(node: Node, varying: set[Node]) -> bool:
    """In those of its arguments that vary, up to a constant."""
    varies = [arg in varying for arg in node.args]
    if node.prim in (p.multiply, contract):
        return not all(varies)
    if node.prim is p.divide:
        return not varies[1]
    if node.prim is p.where:
        return not varies[0]
    return node.prim in _LINEAR or (node.prim is reduce and node.attrs["kind"] == "sum")
