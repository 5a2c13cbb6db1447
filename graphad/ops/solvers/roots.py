"""Newton's method with a line search, and the derivatives of what it finds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.errors import OpError
from graphad.ir.dtypes import BOOL, FLOAT64, INT64
from graphad.ir.function import Function
from graphad.ir.leaves import as_node, placeholder, placeholder_like
from graphad.ir.node import Array, Node
from graphad.ir.primitives import linalg, views
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import require
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import after, custom_jvp
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce
from graphad.ops.solvers.vectors import (
    anywhere,
    count,
    irregular,
    jacobian_of,
    largest,
    number,
    pushed,
)

_SHORTEST = 1e-30  # share of a step of Newton's


def implicit(z: Node, function: Function, others: Sequence[Node]) -> Node:
    """`z`, at which `function(z, *others)` is zero, moving so that it stays zero."""

    def tangent(z: Node, *rest: Any) -> Node | None:
        args, tangents = [z, *rest[: len(others)]], rest[len(others) :]
        (change,) = function.jvp(args, [None, *tangents])
        if change is None or not z.shape:
            return change and -change / pushed(function, args, [number(1), *[None] * len(others)])
        column = views.reshape(change, shape=(*z.shape, 1))
        moved = linalg.solve(jacobian_of(function, args), column, structure="general", strict=False)
        return -views.reshape(moved, shape=z.shape)

    return custom_jvp(z, *others, rule=tangent)


def root_of(
    function: Function, start: Node, others: Sequence[Node], tol: float, eps: float, max_steps: int
) -> Node:
    """`eps` is the precision in which the function is computed."""
    gate, steps, z = placeholder((), BOOL), placeholder((), INT64), placeholder_like(start)
    (value,) = function.inline([z, *others])
    inverse = _inverse(jacobian := jacobian_of(function, [z, *others]))
    step = -contract(inverse, value, batch=0, inner=1)
    is_exact, has_step = ~anywhere(~p.equal(value, 0)), ~anywhere(~p.is_finite(step))
    step = p.where(has_step, step, 0)
    is_near = has_step & ~anywhere(p.absolute(step) > tol * p.absolute(z))
    share = _line_search(function, z, others, step, inverse, has_step & ~is_near & ~is_exact)
    # What no shorter step improves is at the limit of rounding, or else at no root.
    is_stuck = (has_step & (share < _SHORTEST)) | (steps >= max_steps - 1)
    # Rounding in each element reaches the others through the equations.
    terms = contract(p.absolute(jacobian), p.absolute(z), batch=0, inner=1)
    noise = max(eps**0.75, tol) * contract(p.absolute(inverse), terms, batch=0, inner=1)
    noise += 4 * eps * p.where(p.equal(start, 0), 1, p.absolute(start))  # for a root at 0
    is_rounding = has_step & ~anywhere(~(p.absolute(step) <= noise))
    is_found = is_exact | is_near | (is_stuck & is_rounding)
    failed = ~is_found & (is_stuck | anywhere(~p.is_finite(value)))
    explain = functools.partial(_failure, max_steps)
    check = require(p.cast(failed, dtype=INT64), z, value, steps, explain=explain)
    # Where the Jacobian is singular, any small move may find one that is not.
    moved = z + p.where(has_step | is_exact, p.where(is_near, 1, share) * step, 1e-3 * irregular(z))
    starts = {gate: as_node(True), steps: count(0), z: start}
    found = loop(starts, {}, [after(~is_found, check), steps + 1, moved], max_steps, gate=gate)[2]
    return implicit(found, function, others)


def _inverse(jacobian: Node) -> Node:
    """With its rows scaled, so that their units do not decide the pivots."""
    if jacobian.shape[0] == 1:
        return 1 / p.where(p.is_finite(jacobian), jacobian, 0)
    sizes = p.maximum(p.absolute(jacobian), 1e-300)
    scales = 1 / reduce(sizes, kind="max", axes=(1,))
    return (
        linalg.inverse(jacobian * views.spread(scales, jacobian.shape, [0]), strict=False) * scales
    )


def _line_search(
    function: Function, z: Node, others: Sequence[Node], step: Node, inverse: Node, is_wanted: Node
) -> Node:
    """The share of the step after which the next one, with the same Jacobian, would be shorter."""
    gate, tries, share = placeholder((), BOOL), placeholder((), INT64), placeholder((), FLOAT64)
    (value,) = function.inline([z + share * step, *others])
    following = largest(p.absolute(contract(inverse, value, batch=0, inner=1)))
    is_better = (following < largest(p.absolute(step))) & (
        following <= (1 - share / 4) * largest(p.absolute(step))
    )
    results = [~is_better & (share >= _SHORTEST), tries + 1, p.where(is_better, share, share / 2)]
    return loop({gate: is_wanted, tries: count(0), share: number(1)}, {}, results, 200, gate=gate)[
        2
    ]


def spelt(values: Array) -> str:
    return np.array2string(
        values.squeeze(), 1000, separator=", ", threshold=10, formatter={"all": "{:.6g}".format}
    )


def _failure(max_steps: int, z: Array, value: Array, steps: int) -> OpError:
    place = f"at z = {spelt(z)}, the function is {spelt(value)}"
    if not np.isfinite(value).all():
        return OpError(f"finds no root, since {place}", "Start where the function is finite.")
    if steps >= max_steps - 1:
        hint = "There may be none. Otherwise start nearer to it, or raise max_steps."
        return OpError(f"finds no root in {max_steps:,} steps: {place}", hint)
    hint = "There may be none, or a hump may lie between. Start elsewhere, or raise tol."
    return OpError(f"finds no root, since no step brings it nearer to 0: {place}", hint)
