"""How the estimates would scatter over data sets: `inverse(bread) @ filling @ inverse(bread)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from graphad.fitting.curvature import Curvature, Implicit, Sparse
from graphad.fitting.newton import Point, descend
from graphad.fitting.observations import PENALTY, observations
from graphad.fitting.problem import Problem
from graphad.fitting.surfaces import Loss, Squares, Surface, of_jacobian, scaled_rows
from graphad.ir.node import Array

_MOST_BIAS = 0.3  # standard errors, by which a penalty may move an estimate
# Among so many parameters, a single one is tested for its bias, in standard errors, and for the
# share by which that makes the variances of the others too small.
_MANY, _MOST_SHIFT, _MOST_SHRINKAGE = 10, 0.5, 0.15


class Unknown(Exception):
    """Says why there are no standard errors."""


class Filling(NamedTuple):
    rows: Any  # whose square it is
    freedom: float  # of the scatter that is in them


class Spread(NamedTuple):
    """For each of some quantities."""

    softness: Array  # its variance if the filling were the bread
    variance: Array
    freedom: Array


class Uncertainty(NamedTuple):
    """The bread is the surface's curvature at `x`. Intervals follow how it rises from there."""

    surface: Surface
    x: Array
    value: float
    shape: Curvature
    scale: float = 1  # the filling over the bread, unless there are `fillings`
    fillings: Sequence[Filling] = ()
    freedom: float = math.inf
    biased: Sequence[int] = ()  # the free numbers whose intervals would miss

    def covariance(self) -> Covariance:
        return Covariance(self.shape, self.scale, [x.rows.T @ x.rows for x in self.fillings])

    def spread(self, gradients: Array | None = None) -> Spread:
        """Of the quantities with these gradients, in columns, or else of the free numbers."""
        shape = self.shape
        if gradients is None and (isinstance(shape, Sparse) or not self.fillings):
            softness = shape.variances()
            parts = [shape.sandwich(x.rows.T @ x.rows) for x in self.fillings]  # type: ignore[attr-defined]
        else:
            gradients = np.eye(len(self.x)) if gradients is None else gradients
            moves = shape.solve(gradients)
            softness = np.sum(gradients * moves, axis=0)
            softness[shape.is_undetermined(gradients) | (softness <= 0)] = np.nan
            parts = [np.sum((x.rows @ moves) ** 2, axis=0) for x in self.fillings]
        if not parts:
            return Spread(softness, self.scale * softness, np.full_like(softness, self.freedom))
        variance = np.sum(parts, axis=0) + 0 * softness
        # Welch and Satterthwaite's degrees of freedom, of a sum of estimated variances.
        pairs = zip(parts, self.fillings, strict=True)
        freedom = 1 / sum((part / variance) ** 2 / each.freedom for part, each in pairs)
        return Spread(softness, variance, np.where(variance > 0, freedom, self.freedom))


def of_likelihood(problem: Problem, point: Point | None, x: Array, divisor: float) -> Uncertainty:
    surface = Loss(problem)
    _, value, shape = point or (x, surface.value(x), surface.curvature(x))
    if isinstance(shape, Implicit):
        raise Unknown(f"the Hessian of {len(x):,} numbers is dense, and too large to invert")
    if not (shape and shape.is_bowl):
        raise Unknown("the loss has no curvature there to take them from")
    known = Uncertainty(surface, x, value, shape, 1 / divisor)
    shifts = {i: _shift(known, i) for i in _shared(problem, shape)}
    for i, shift in shifts.items():
        if 2 * shift**2 > _MOST_SHRINKAGE * len(x):
            raise Unknown(
                f"with {len(x):,} parameters for so few data, the estimate of '{problem.names[i]}' "
                "is biased, and the errors with it. If it is the scatter, fit the squares without "
                "`likelihood`, which allows for that"
            )
    return known._replace(biased=[i for i, shift in shifts.items() if abs(shift) > _MOST_SHIFT])


def _shared(problem: Problem, shape: Curvature) -> list[int]:
    """The single parameters of a model with many others."""
    is_single = np.bincount(problem.owners)[problem.owners] == 1
    is_single &= np.isfinite(shape.variances()) & (len(is_single) >= _MANY)
    return list(np.flatnonzero(is_single)[:_MANY])


def _shift(known: Uncertainty, i: int) -> float:
    """Cox and Reid's correction of an estimate for fitting all the others, in standard errors."""
    axis = np.eye(1, len(known.x), i).T
    column = known.shape.solve(axis)[:, 0]
    moved = known.surface.curvature(known.x + 0.01 * column * math.sqrt(known.scale / column[i]))
    if not (moved and moved.is_bowl and moved.rank == known.shape.rank):
        return 0
    ends = (x.log_determinant() + np.log(x.solve(axis)[i, 0]) for x in (moved, known.shape))
    return float(next(ends) - next(ends)) / 0.02


def of_squares(problem: Problem, point: Point, budget: int) -> tuple[Uncertainty, list[str]]:
    """With notes on what it had to assume."""
    groups, surface, x = observations(problem, point.x).groups, Squares(problem), point.x
    if (groups == PENALTY).any():
        surface = Squares(problem, 1.0 * (groups >= 0))
        point = descend(surface, x, budget)
    if not (shape := point.shape):
        raise Unknown("the data alone, without the penalty, give no estimates")
    residuals, count = surface.residuals(point.x), int(np.sum(groups >= 0))
    if (freedom := count - shape.rank) <= 0:
        raise Unknown(f"{count} residuals leave no scatter to measure")
    found = Uncertainty(
        surface, point.x, point.value, shape, 2 * point.value / freedom, (), freedom
    )
    notes = []
    if len(numbers := np.unique(groups[groups >= 0])) > 1:
        jacobian = surface.jacobian(point.x)
        parts = [(jacobian[groups == n], residuals[groups == n]) for n in numbers]
        scatters = [_scatter(*part, shape, problem.eps) for part in parts]
        if not all(scatters):
            notes.append("A term with too few residuals for a scatter is taken at its weight.")
        pairs = zip(parts, (each or (found.scale, freedom) for each in scatters), strict=True)
        fillings = [Filling(rows * math.sqrt(scale), n) for (rows, _), (scale, n) in pairs]
        found = found._replace(fillings=fillings)
    if x is not point.x:
        errors = np.sqrt(found.spread().variance)
        if (bias := np.nanmax(abs(x - point.x) / errors, initial=0)) > _MOST_BIAS:
            raise Unknown(
                f"the penalty moves an estimate by {bias:.2g} standard errors, so an interval "
                "would miss the truth too often. If it is a prior, say `likelihood`"
            )
    return found, notes


def _scatter(rows: Any, residuals: Array, whole: Curvature, eps: float) -> tuple[float, int] | None:
    """Of one term about its own best fit, so that the errors of the others are not in it."""
    own = of_jacobian(rows, residuals, lambda *_: whole.is_free, eps)
    freedom = len(residuals) - own.rank
    return (
        (max(residuals @ residuals - own.decrement, 0) / freedom, freedom) if freedom > 0 else None
    )


def of_robust(problem: Problem, x: Array, corner: float) -> Uncertainty:
    """For Huber's loss, and for the absolute one, whose corner is 0."""
    groups, weights = observations(problem, x)
    if (groups == PENALTY).any():
        raise Unknown("a robust loss with a penalty gives biased estimates")
    residuals, jacobian = problem.residuals(x), problem.jacobian(x)
    bends, pulls, freedoms = np.zeros(len(groups)), np.zeros(len(groups)), {}
    count = int(np.sum(groups >= 0))
    for number in np.unique(groups[groups >= 0]):
        ours = groups == number
        spent = len(x) * ours.sum() / count
        if ours.sum() - spent < 8:
            raise Unknown(f"{ours.sum()} residuals are too few for those of a robust loss")
        bends[ours], pulls[ours], freedoms[number] = _influence(residuals[ours], corner, spent)
    surface = Squares(problem, np.sqrt(weights * bends), residuals)
    if not (shape := surface.curvature(x)):
        raise Unknown("the loss has no curvature there to take them from")
    rows = scaled_rows(jacobian, weights * pulls)
    fillings = [Filling(rows[groups == number], n) for number, n in freedoms.items()]
    return Uncertainty(surface, x, 0, shape, 1, fillings, count - shape.rank)


def _influence(residuals: Array, corner: float, spent: float) -> tuple[Array, Array, float]:
    """The loss's curvature and slope at each residual, and the degrees of freedom of the former.

    Few residuals lie inside a narrow corner, so the curvature is averaged over a window. It shrinks
    at Hall and Sheather's rate for the median, and its factor is the one with the best coverage in
    simulations. `spent` residuals are near zero only by the fit.
    """
    count, sizes = len(residuals), abs(residuals)
    inside = spent + 1.5 * count ** (-1 / 3) * (count - spent)
    window = max(float(np.quantile(sizes, inside / count)), corner, np.finfo(float).tiny)
    if (
        corner < window and np.sum(sizes <= 1e-6 * sizes.mean()) > 1.5 * spent + 1
    ) or not sizes.any():
        raise Unknown(
            "many residuals are tied at zero, as with rounded data, which hides their density"
        )
    is_inside = sizes <= window
    pulls = np.minimum(sizes / corner, 1) if corner else np.ones(count)
    noise = 1 / is_inside.sum() - 1 / count + 2 / (count - spent)  # of a variance, relative to it
    if spent >= _MANY and is_inside.sum() < _MANY * spent:
        # Each parameter has too few residuals to tell its own scatter, so all share one.
        bend = (is_inside.sum() - spent) / (count - spent) / window
        pull = min(math.sqrt(pulls @ pulls / (count - spent)), 1)
        return np.full(count, bend), np.full(count, pull), 2 / noise
    return is_inside / window, pulls * count / (count - spent * corner / window), 2 / noise


def quantile(freedom: Array, level: float) -> Array:
    tail = (1 + level) / 2
    return np.asarray(
        np.where(np.isinf(freedom), special.ndtri(tail), special.stdtrit(freedom, tail))
    )


@dataclass(frozen=True)
class Covariance:
    """Makes the whole matrix, which a large fit is better off without."""

    shape: Curvature
    scale: float
    fillings: Sequence[Any]

    def __call__(self) -> Array:
        inverse = self.shape.solve(np.eye(len(self.shape.gradient)))
        filling = sum(self.fillings) if self.fillings else None
        found: Array = self.scale * inverse if filling is None else inverse @ (filling @ inverse)
        unknown = np.isnan(self.shape.variances())
        found[unknown] = found[:, unknown] = np.nan
        return found
