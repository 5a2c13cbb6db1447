"""One step of a method, and the states within it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphad.ir.dtypes import FLOAT64
from graphad.ir.function import Function
from graphad.ir.leaves import Data, constant, full, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Array, Node, add_terms
from graphad.ir.primitives import linalg, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import custom_jvp
from graphad.ir.primitives.products import contract
from graphad.ops.solvers.tableaux import Tableau
from graphad.ops.solvers.vectors import finite_or, jacobian_of, number, pushed


def table(values: Array) -> Node:
    return constant(data=Data(values), dtype=FLOAT64)


def _times(a: Node, b: Node) -> Node:
    return contract(a, b, batch=0, inner=1)


def step_function(slope: Function, tableau: Tableau) -> Function:
    """From the slope's `(y, t, *others)` to `(h, y, t, *others) -> weights @ k`."""
    params = [placeholder((), FLOAT64), *map(placeholder_like, slope.params)]
    return Function(
        params, [(_rosenbrock if tableau.gamma else _explicit)(slope, tableau, *params)]
    )


def _explicit(slope: Function, tableau: Tableau, h: Node, y: Node, t: Node, *others: Node) -> Node:
    slopes: list[Node] = []

    def combined(weights: Array) -> Node:
        terms = [float(w) * each for w, each in zip(weights, slopes, strict=False) if w]
        return h * (add_terms(terms) or zeros_like(y))

    for a, c in zip(tableau.a, tableau.c, strict=True):
        slopes += slope.inline([y + combined(a), t + float(c) * h, *others])
    return views.stack(list(map(combined, tableau.weights)), 0)


def _rosenbrock(
    slope: Function, tableau: Tableau, h: Node, y: Node, t: Node, *others: Node
) -> Node:
    """Its stages are a loop, which compiles sooner. The latest is the last row of `k`."""
    stages, args = len(tableau.c), [y, t, *others]
    k, items = placeholder((stages, *y.shape), FLOAT64), {}

    def item(values: Array) -> Node:
        if values.ndim == 2:
            values = np.array([np.roll(row, -stage) for stage, row in enumerate(values)])
        items[each := placeholder(values.shape[1:], FLOAT64)] = table(values)
        return each

    # The control of errors makes up for a derivative that is not finite.
    drift = finite_or(pushed(slope, args, [None, number(1), *[None] * len(others)]), 0)
    jacobian = finite_or(jacobian_of(slope, args), 0)
    matrix = p.where(p.equal(linalg.offsets(jacobian), 0), 1 / (tableau.gamma * h), 0) - jacobian
    inverse = linalg.inverse(matrix, strict=False)
    (right,) = slope.inline([y + _times(item(tableau.a), k), t + item(tableau.c) * h, *others])
    right += _times(item(tableau.coupling), k) * (1 / h) + item(tableau.d) * (h * drift)
    stage = custom_jvp(_times(inverse, right), inverse, matrix, right, rule=_solved)
    rows = views.narrow(k, 0, 1, stages - 1), views.reshape(stage, shape=(1, *y.shape))
    (found,) = loop({k: zeros_like(k)}, items, [views.concat(*rows, axis=0)], stages)
    return _times(table(tableau.weights), found)


def _solved(x: Node, inverse: Node, _: Node, __: Node, *tangents: Node | None) -> Node | None:
    """The tangent of a solution, which needs none of the inverse."""
    change = add_terms([tangents[2], tangents[1] and -_times(tangents[1], x)])
    return change and _times(inverse, change)


def within(curve: Node, share: Node | float) -> Node:
    """The state at this share of a step. The rows of the curve are its start, change and bends."""
    start, change, *bends = (views.select(curve, 0, row) for row in range(5))
    return start + share * (
        change + (1 - share) * (bends[0] + share * (bends[1] + share * bends[2]))
    )


def curve_from(y: Node, rows: Sequence[Node] = ()) -> Node:
    """Without the rows of a step, it stays where it is."""
    rest = rows or [full(value=0, shape=(4, *y.shape), dtype=FLOAT64)]
    return views.concat(views.reshape(y, shape=(1, *y.shape)), *rest, axis=0)
