"""Judging whether a point is a minimum: by its curvature, and by the loss some way off."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphad.errors import listing
from graphad.fitting.kinks import is_kink, is_on_crease
from graphad.fitting.newton import Point, noise, rounding
from graphad.fitting.surfaces import Loss, Surface
from graphad.ir.node import Array

_MOST_PROBES = 16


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
    return bool(shape.is_bowl and (is_spent or is_short))


def _probed(surface: Surface, point: Point) -> Verdict:
    """On a plateau the slope vanishes too, but the loss does not rise on both sides."""
    problem, (x, value, shape) = surface.problem, point
    assert shape
    slack, sizes = noise(surface, point), abs(x) + abs(problem.start)
    sizes = np.where(sizes > 0, sizes, 1)
    rise = 1e4 * slack + np.finfo(float).tiny
    weak = [move / np.abs(move / sizes).max() for move in shape.weak_directions()[:_MOST_PROBES]]
    is_dead = (shape.diagonal == 0) & shape.is_free
    # What runs away keeps a long step, however little that gains.
    suspects = np.argsort(-np.nan_to_num(abs(shape.step)) / sizes)[:_MOST_PROBES]
    if len(x) > 4 * _MOST_PROBES:
        suspects = suspects[:2]
    axes = np.zeros((len(x), len(suspects)))
    axes[suspects, range(len(suspects))] = 1
    columns = zip(suspects, shape.solve(axes).T, strict=True) if shape.is_bowl else ()
    known = ~shape.is_undetermined() if shape.is_bowl else ~is_dead
    firm = [move * math.sqrt(2 * rise / move[i]) for i, move in columns if move[i] > 0 and known[i]]
    for move, is_firm in (*((each, True) for each in firm), *((each, False) for each in weak)):
        tried = [x + length * move for length in ((1, -1) if is_firm else (1, -1, 1e-3, -1e-3))]
        inside = [y for y in tried if ((y >= problem.low) & (y <= problem.high)).all()]
        rises = np.array([surface.value(y) - value for y in inside])
        if (rises < -slack).any():
            return Verdict(False, lower=inside[rises.argmin()])
        far = rises[: sum(y is z for y in inside for z in tried[:2])] > slack
        if not far.all() and (is_firm or far.any()):
            runaways = problem.names[abs(move / sizes) > 0.1 * abs(move / sizes).max()]
            return Verdict(False, _plateau(runaways))
    if is_dead.any():
        # An exact kink has no derivatives either, but is no plateau.
        moves = [np.eye(1, len(x), i)[0] * sizes[i] * 1e-3 for i in np.flatnonzero(is_dead)[:1]]
        lost = is_dead & problem.is_reached
        if lost.any() and not all(surface.value(x + move) > value + slack for move in moves):
            return Verdict(False, _plateau(problem.names[lost]))
    return Verdict(True)


def _plateau(names: Array) -> str:
    return (
        f"The loss is level beyond the {'values' if len(names) > 1 else 'value'} reached for "
        f"{listing(names)}, so other values fit as well: there is no finite estimate, or the model "
        "has lost sight of the data. Try other starting values, more `starts`, or bounds."
    )
