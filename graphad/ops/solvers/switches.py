"""Noticing a jump in the slope whose time moves, which the derivatives of the steps would miss."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.ir.function import Function
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ops.solvers.steps import within
from graphad.ops.solvers.vectors import anywhere, pushed, when

_INSIDE = 1e-6  # a share of the step, since a switch at its very end belongs to a jump
_SHIFT = 1e-2


def has_moving_switch(
    slope: Function,
    curve: Node,
    t: Node,
    h: Node,
    others: Sequence[Node],
    directions: Sequence[Node | None],
    least: Node,
) -> Node:
    """Whether the slope jumps by more than `least` in this step, but not if the arguments move.

    The `directions` of the move are for the state and for the others.
    """
    ends = [[within(curve, x), t + x * h, *others] for x in (_INSIDE, 1 - _INSIDE)]

    def change(shift: float) -> Node:
        moves = [directions[0], None, *directions[1:]]
        first, last = (
            slope.inline(
                [
                    x + shift * move if shift and move else x
                    for x, move in zip(end, moves, strict=True)
                ]
            )[0]
            for end in ends
        )
        return p.absolute(last - first)

    way = [ends[1][0] - ends[0][0], h, *[None] * len(others)]
    expected = sum(p.absolute(pushed(slope, end, way)) for end in ends)
    jumps = change(0) > 100 * expected + least
    return when(
        anywhere(jumps),
        lambda: [anywhere(jumps & (10 * (change(_SHIFT) + change(-_SHIFT)) < change(0)))],
    )[0]
