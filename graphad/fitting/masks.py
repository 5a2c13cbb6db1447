"""Telling the residuals that are observations from zeros that a mask has put among them.

However a mask is spelt, what it hides is zero and stays zero when the parameters or the
measurements move. Where `b * x - y` is zero because `x` and `y` are, it still follows `y`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphad.ir import pointwise as p
from graphad.ir.leaves import full
from graphad.ir.node import Node, ancestors, substitute
from graphad.ir.reductions import reduce

_NUDGE = 1e-4  # which float32 still resolves


def remeasured(residuals: Node, varying: set[Node]) -> Node:
    """The residuals if the measurements were slightly different.

    Those are the data on one side of the last sum or difference that the other side does not read.
    A mask is either applied after that, or read by both sides.
    """
    changed: dict[Node, Node] = {}

    def sources(node: Node) -> Sequence[Node]:
        if node.prim in (p.add, p.subtract) and node in varying:
            a, b = node.args
            # Each difference has its own amount, so that they do not cancel.
            amount = _NUDGE / math.sqrt(1 + len(changed))
            sides = [_side(a, b, varying, amount), _side(b, a, varying, amount / math.pi)]
            if sides[0] is not a or sides[1] is not b:
                changed[node] = node.prim(*sides)
                return ()
        return node.args if node in varying else ()

    ancestors([residuals], sources)
    return substitute([residuals], changed)[0]


def _side(side: Node, other: Node, varying: set[Node], amount: float) -> Node:
    if side not in varying:
        return _nudged(side, other, varying, amount)
    if side.prim is not p.where:
        return side
    branches = (x if x in varying else _nudged(x, other, varying, amount) for x in side.args[1:])
    yes, no = branches
    return side if yes is side.args[1] and no is side.args[2] else p.where(side.args[0], yes, no)


def _nudged(data: Node, other: Node, varying: set[Node], amount: float) -> Node:
    shared = set(ancestors([other], lambda n: n.args if n in varying or _is_rowwise(n) else ()))

    def sources(node: Node) -> Sequence[Node]:
        # Other elements of a shared array, as in `b * x[:-1] - x[1:]`, are measurements.
        is_other_part = node.prim.is_move and node.args[0] in shared
        is_followed = _is_rowwise(node) and node not in shared and not is_other_part
        return [arg for arg in node.args if is_followed and arg.is_float]

    nudged: dict[Node, Node] = {}
    for node in ancestors([data], sources):
        is_mask = node.prim is p.cast and (node.args[0].dtype == "bool" or node.args[0] in shared)
        if node in shared or node.prim is full or is_mask or not node.is_float:
            continue
        if not sources(node):
            nudged[node] = node + amount * (1 + p.absolute(node))
            amount /= math.e
        elif not nudged.keys().isdisjoint(node.args):
            nudged[node] = node.rebuilt([nudged.get(arg, arg) for arg in node.args])
    return nudged.get(data, data)


def _is_rowwise(node: Node) -> bool:
    return p.is_pointwise(node) or (node.prim.is_move and node.prim is not reduce)
