"""Judging whether a point is a minimum: by its curvature, and by the loss some way off."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphad.errors import listing
from graphad.fitting.curvature import Curvature, Dense
from graphad.fitting.kinks import is_kink, is_on_crease
from graphad.fitting.newton import Point, noise, rounding
from graphad.fitting.problem import Problem
from graphad.fitting.surfaces import Loss, Surface
from graphad.ir.node import Array

_MOST_PROBES, _UNDERFLOW = 16, 1e-250


class Verdict(NamedTuple):
    is_converged: bool
    cause: str = ""  # of a failure, where more is known than that
    lower: Array | None = None  # a better point that it came across
    may_be_kink: bool = False  # where the curvature says nothing


def judged(surface: Surface, point: Point) -> Verdict:
    problem, shape = surface.problem, point.shape
    if not shape:
        fault = problem.fault
        cause = fault and f"A derivative is not finite at '{fault.vertex}', {fault.cause}."
        return Verdict(False, cause or "")
    is_general = isinstance(surface, Loss)
    is_level = _is_level(surface, point)
    if not is_level and is_general and is_kink(problem, point.x, shape):
        return Verdict(True, may_be_kink=True)
    verdict = _probed(surface, point) if is_level or not shape.is_bowl else Verdict(False)
    is_smooth = is_level and not (is_general and is_on_crease(problem, point.x, shape))
    return verdict._replace(
        is_converged=is_level and verdict.is_converged, may_be_kink=not is_smooth
    )


def _is_level(surface: Surface, point: Point) -> bool:
    """Whether the remaining step is nothing beside the loss, its rounding, or the way so far."""
    x, value, shape = point
    assert shape
    eps = surface.problem.eps
    is_spent = shape.decrement <= eps**0.75 * abs(value) + 1e4 * rounding(surface, point)
    is_short = (abs(shape.step) <= eps**0.6 * abs(x - surface.problem.start)).all()
    sizes = _sizes(surface.problem, x)
    falls = [abs(shape.gradient @ m) / np.abs(m / sizes).max() for m in shape.weak_directions()]
    is_flat = max(falls, default=0) <= eps**0.5 * abs(value) + noise(surface, point)
    return bool(shape.is_bowl and is_flat and (is_spent or is_short))


def _sizes(problem: Problem, x: Array) -> Array:
    sizes = abs(x) + abs(problem.start)
    return np.where(sizes > 0, sizes, 1)


def _probed(surface: Surface, point: Point) -> Verdict:
    """On a plateau the slope vanishes too, but the loss does not rise on both sides."""
    problem, (x, value, shape) = surface.problem, point
    assert shape
    slack, sizes = noise(surface, point) + _UNDERFLOW, _sizes(problem, x)
    for move, may_be_level in _probes(problem, shape, sizes, 1e4 * slack):
        tried = [x + length * move for length in (1, -1, 1e-3, -1e-3)[: 4 if may_be_level else 2]]
        is_inside = [((y >= problem.low) & (y <= problem.high)).all() for y in tried]
        pairs = zip(tried, is_inside, strict=True)
        rises = np.array([surface.value(y) - value if inside else np.nan for y, inside in pairs])
        if (rises < -slack).any():
            return Verdict(False, lower=tried[np.nanargmin(rises)])
        if (rises[:2] <= slack).any() and (not may_be_level or (rises[:2] > slack).any()):
            shares = abs(move / sizes)
            return Verdict(False, _plateau(problem.names[shares > 0.1 * shares.max()]))
    return Verdict(True)


def _probes(
    problem: Problem, shape: Curvature, sizes: Array, rise: float
) -> Iterator[tuple[Array, bool]]:
    """Moves, each with whether the loss may be level both ways, as along a redundant parameter."""
    is_dead = (shape.diagonal < _UNDERFLOW) & shape.is_free
    for i in np.flatnonzero(is_dead & problem.is_reached)[:_MOST_PROBES] if is_dead.any() else ():
        yield np.eye(1, len(sizes), i)[0] * sizes[i] / 1000, False  # only at a kink does it rise
    if shape.is_bowl:
        for i in _suspects(problem, shape, sizes, ~(shape.is_undetermined() | is_dead)):
            move = shape.solve(np.eye(1, len(sizes), i).T)[:, 0]
            if move[i] > 0:
                yield move * math.sqrt(2 * rise / move[i]), False
    for move in shape.weak_directions()[:_MOST_PROBES]:
        yield move / np.abs(move / sizes).max(), True


def _suspects(problem: Problem, shape: Curvature, sizes: Array, is_known: Array) -> Array:
    """What runs away keeps a long step, or has lost the curvature that its siblings have."""
    (known,) = np.nonzero(is_known)
    if isinstance(shape, Dense) and len(known) <= _MOST_PROBES**2:
        return known
    logs = np.log(np.where(shape.diagonal > 0, shape.diagonal, 1))
    usual = np.bincount(problem.owners, logs) / np.bincount(problem.owners)
    signs = np.nan_to_num(abs(shape.step)) / sizes, usual[problem.owners] - logs
    return np.unique([known[np.argsort(-sign[known])[:2]] for sign in signs])


def _plateau(names: Array) -> str:
    return (
        f"The loss is level beyond the {'values' if len(names) > 1 else 'value'} reached for "
        f"{listing(names)}, so other values fit as well: there is no finite estimate, or the model "
        "has lost sight of the data. Try other starting values, more `starts`, or bounds."
    )
