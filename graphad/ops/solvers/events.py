"""Finding where a function of the state falls through zero within a step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphad.ir.dtypes import FLOAT64
from graphad.ir.function import Function, closed
from graphad.ir.leaves import iota, placeholder, placeholder_like
from graphad.ir.node import Array, Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce
from graphad.ops.solvers.roots import implicit
from graphad.ops.solvers.steps import table, within
from graphad.ops.solvers.vectors import anywhere, largest

# Shares of a step. Those near 0 find the next event when the last has left the function at zero.
_EVEN = np.linspace(0, 1, 9)
_SHARES = np.array([0, 1e-11, 1e-8, 1e-5, 1e-3, 2e-2, *_EVEN[1:]])
_PICKS = np.equal.outer(_EVEN, _SHARES) * 1.0
_FOURTH = np.diff(_PICKS, 4, axis=0)
_BENDS = np.diff(_PICKS, 2, axis=0)[[0, *range(len(_EVEN) - 2)]]  # one for each even gap
_HALVINGS = 52


class Sighting(NamedTuple):
    falls: Node
    place: Node  # among the shares, of the last before the first fall
    is_rough: Node  # so that it may fall and rise again between two of them
    is_undefined: Node  # anywhere before the fall
    rises: Node  # likewise


class Watcher:
    """The event's function along one step."""

    def __init__(
        self, event: Function, curve: Node, t: Node, h: Node, others: Sequence[Node]
    ) -> None:
        self._event, self._curve, self._t, self._h, self._others = event, curve, t, h, others

    def _at(self, share: Node) -> Node:
        (value,) = self._event.inline(
            [within(self._curve, share), self._t + share * self._h, *self._others]
        )
        return value

    def sighting(self) -> Sighting:
        share, gaps = placeholder((), FLOAT64), len(_SHARES) - 1
        (values,) = loop({}, {share: table(_SHARES)}, [self._at(share)], len(_SHARES))
        falls = (views.narrow(values, 0, 0, gaps) > 0) & (views.narrow(values, 0, 1, gaps) <= 0)
        first = reduce(p.where(falls, iota(length=gaps), gaps), kind="min", axes=(0,))
        is_before = iota(length=gaps + 1) <= first

        def combined(weights: Array) -> Node:
            return contract(table(weights), values, batch=0, inner=1)

        is_rough = largest(p.absolute(combined(_FOURTH))) > 0.1 * largest(p.absolute(values))
        # A parabola through each pair, bent twice as much as the values, must not cross and return.
        a, b, bend = map(combined, (_PICKS[:-1], _PICKS[1:], _BENDS))
        turn = (a + b) / 2 - bend / 4 - p.square(b - a) / (4 * bend)
        dips = (p.absolute(b - a) < p.absolute(bend)) & (turn * a < 0) & (turn * b < 0)
        return Sighting(
            first < gaps,
            p.minimum(first, gaps - 1),
            is_rough | anywhere(dips),
            anywhere(is_before & p.is_nan(values)),
            anywhere(is_before & (values > views.select(values, 0, 0))),
        )

    def located(self, place: Node) -> Node:
        """The share at which it has just fallen, with its derivatives."""
        starts = [gather(table(_SHARES), place + end) for end in (0, 1)]
        low, high = map(placeholder_like, starts)
        is_before = self._at(middle := 0.5 * (low + high)) > 0
        halved = [p.where(is_before, middle, low), p.where(is_before, high, middle)]
        found = loop(dict(zip((low, high), starts, strict=True)), {}, halved, _HALVINGS)[1]
        return implicit(found, *closed([low], [self._at(low)]))
