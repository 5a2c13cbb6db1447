"""Testing whether a point is a minimum: by its quadratic model, and by the loss some way off."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphad.errors import listing
from graphad.fitting.newton import Point
from graphad.fitting.nonsmooth import has_zero_subgradient, rises_linearly
from graphad.fitting.objectives import Loss, Objective
from graphad.fitting.problem import Problem
from graphad.fitting.quadratic import Dense, Quadratic
from graphad.ir.node import Array

_MOST_PROBES, _UNDERFLOW = 16, 1e-250


class Status(NamedTuple):
    converged: bool
    cause: str = ""  # of a failure, if it is known
    lower: Array | None = None  # a better point that the test came across
    may_be_kink: bool = False  # where the Hessian says nothing


def status_at(objective: Objective, point: Point) -> Status:
    problem, quadratic = objective.problem, point.quadratic
    if not quadratic:
        fault = problem.fault
        cause = fault and f"A derivative is not finite at '{fault.vertex}', {fault.cause}."
        return Status(False, cause or "")
    sizes = abs(point.x) + abs(problem.start)
    sizes[sizes == 0] = 1
    can_kink = isinstance(objective, Loss)
    if _is_stationary(problem, point, quadratic, sizes):
        is_kink = can_kink and rises_linearly(problem, point.x, quadratic)
        return _probe(objective, point, quadratic, sizes)._replace(may_be_kink=is_kink)
    if can_kink and has_zero_subgradient(problem, point.x, quadratic):
        return Status(True, may_be_kink=True)
    found = Status(False) if quadratic.is_convex else _probe(objective, point, quadratic, sizes)
    return found._replace(converged=False, may_be_kink=True)


def _is_stationary(problem: Problem, point: Point, quadratic: Quadratic, sizes: Array) -> bool:
    """Whether Newton's step is nothing beside the loss, its rounding, or the way so far."""
    eps, value = problem.eps, abs(point.value)
    gains_nothing = quadratic.decrement <= eps**0.75 * value + 1e4 * point.rounding(eps)
    is_short = (abs(quadratic.step) <= eps**0.6 * abs(point.x - problem.start)).all()
    slopes = [abs(quadratic.gradient @ m) / abs(m / sizes).max() for m in quadratic.flat_directions]
    is_level = max(slopes, default=0) <= eps**0.5 * value + point.noise(eps)
    return bool(quadratic.is_convex and is_level and (gains_nothing or is_short))


def _probe(objective: Objective, point: Point, quadratic: Quadratic, sizes: Array) -> Status:
    """On a plateau the gradient vanishes too, but the loss does not rise on both sides."""
    problem = objective.problem
    slack = point.noise(problem.eps) + _UNDERFLOW
    for move, may_be_level in _probes(problem, quadratic, sizes, 1e4 * slack):
        lengths = (1, -1, 1e-3, -1e-3) if may_be_level else (1, -1)
        tried = [point.x + length * move for length in lengths]
        values = [objective.value(x) if problem.is_feasible(x) else np.nan for x in tried]
        rises = np.array(values) - point.value
        if (rises < -slack).any():
            return Status(False, lower=tried[np.nanargmin(rises)])
        if (rises[:2] <= slack).any() and (not may_be_level or (rises[:2] > slack).any()):
            shares = abs(move / sizes)
            names = problem.names[shares > 0.1 * shares.max()]
            return Status(
                False,
                f"The loss is level beyond the {'values' if len(names) > 1 else 'value'} reached "
                f"for {listing(names)}, so other values fit as well: there is no finite estimate, "
                "or the model has lost sight of the data. Try other starting values, more "
                "`starts`, or bounds.",
            )
    return Status(True)


def _probes(
    problem: Problem, quadratic: Quadratic, sizes: Array, rise: float
) -> Iterator[tuple[Array, bool]]:
    """Moves, each with whether the loss may be level both ways, as along a redundant parameter."""
    is_dead = (quadratic.diagonal < _UNDERFLOW) & quadratic.is_free
    for i in np.flatnonzero(is_dead & problem.is_used)[:_MOST_PROBES] if is_dead.any() else ():
        yield np.eye(1, len(sizes), i)[0] * sizes[i] / 1000, False  # only at a kink does it rise
    if quadratic.is_convex:
        (suspects,) = np.nonzero(~(quadratic.is_undetermined | is_dead))
        if not isinstance(quadratic, Dense) or len(suspects) > _MOST_PROBES**2:
            # What runs away keeps a long step, or has lost the curvature that its siblings have.
            logs = np.log(np.where(quadratic.diagonal > 0, quadratic.diagonal, 1))
            usual = np.bincount(problem.owners, logs) / np.bincount(problem.owners)
            signs = np.nan_to_num(abs(quadratic.step)) / sizes, usual[problem.owners] - logs
            suspects = np.unique([suspects[np.argsort(-sign[suspects])[:2]] for sign in signs])
        for i in suspects.tolist():
            move = quadratic.inverse_column(i)
            if move[i] > 0:
                yield move * math.sqrt(2 * rise / move[i]), False
    for move in quadratic.flat_directions[:_MOST_PROBES]:
        yield move / abs(move / sizes).max(), True
