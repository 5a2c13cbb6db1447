"""Estimates with their uncertainty, and what is amiss with them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from graphad.errors import listing
from graphad.fitting.problem import Problem
from graphad.fitting.solvers import Solution
from graphad.ir.node import Array
from graphad.model.model import Model

_TANGLED = 0.9999  # a correlation that deserves a note


@dataclass(frozen=True, eq=False)
class Fit:
    """What `fit` found. A standard error that cannot be given is NaN, and `notes` says why."""

    model: Model  # a copy, with the estimates
    params: dict[str, Array]  # the free ones, by path
    stderr: dict[str, Array]
    intervals: dict[str, tuple[Array, Array]]  # that cover the share `level`
    level: float
    names: list[str]  # of the rows and columns of `covariance`, such as `rates[0]`
    covariance: Array
    loss: float
    converged: bool
    identifiable: bool  # whether the data tell all the parameters apart
    degrees_of_freedom: int | None  # of least squares
    method: str
    evaluations: int
    notes: list[str] = field(default_factory=list)

    @property
    def correlation(self) -> Array:
        return _correlation(self.covariance)

    def __repr__(self) -> str:
        values = np.concatenate([each.ravel() for each in self.params.values()])
        rows = zip(self.names[:8], values, np.sqrt(np.diag(self.covariance)), strict=False)
        shown = [f"{name} = {value:.6g} ± {error:.2g}" for name, value, error in rows]
        shown += ["..."] * (len(self.names) > 8) + ["not converged"] * (not self.converged)
        return f"<Fit: {', '.join(shown)}>"


def _correlation(covariance: Array) -> Array:
    errors = np.sqrt(np.diag(covariance))
    with np.errstate(all="ignore"):
        return np.asarray(np.clip(covariance / errors / errors[:, None], -1, 1))


def _tangled(covariance: Array) -> Array:
    """The pairs of indices whose correlation deserves a note."""
    return np.argwhere(np.triu(abs(_correlation(covariance)) > _TANGLED, 1))


def summarized(
    problem: Problem, solution: Solution, *, residuals: int, observations: int, level: float
) -> tuple[Fit, list[str]]:
    """The fit, and those of its notes that are warnings.

    The errors come from the scatter of the `residuals`, if it has any. Otherwise the loss is a
    negative log-likelihood once it is multiplied by `observations`, if that is not 0.
    """
    x, shape, names = solution.x, solution.curvature, np.array(problem.names())
    freedom = residuals - shape.rank if shape and residuals and not observations else None
    covariance: Array = np.broadcast_to(np.nan, (len(x), len(x)))
    alarms, notes = [], []
    if not solution.is_converged:
        cause = "Try other starting values, or bounds, or allow more `evaluations`."
        if not shape and problem.fault:
            cause = (
                f"A derivative is not finite at '{problem.fault.vertex}', {problem.fault.cause}."
            )
        alarms.append(
            f"The fit did not converge in {problem.evaluations:,} evaluations, so these values "
            f"are no estimates and have no standard errors. {cause}"
        )
    elif not (residuals or observations):
        notes.append(
            "There are no standard errors, since the loss is no sum of squares. If it is a "
            "negative log-likelihood, say so with --likelihood sum or mean, or with `likelihood` "
            "in the spec's `fit` section."
        )
    elif not shape:
        notes.append(f"There are no standard errors, since {len(x):,} numbers are too many.")
    elif freedom is None:
        covariance = shape.inverse() / observations
    elif freedom > 0:
        covariance = shape.inverse() * np.sum(problem.residuals(x) ** 2) / freedom
    else:
        alarms.append(
            f"There are no standard errors: {residuals} residuals leave no scatter to measure."
        )
    is_judged = shape is not None and (bool(observations) or not solution.may_be_kink)
    unknown = shape.is_undetermined if shape and is_judged else np.zeros(len(x), bool)
    if unknown.any():
        are = "cannot be told apart" if unknown.sum() > 1 else "cannot be determined"
        alarms.append(
            f"{listing(names[unknown])} {are} by this data: other values fit as well, so there is "
            "no standard error. Fix or remove a parameter, or try other starting values."
        )
    if shape and not shape.is_free.all():
        notes.append(
            f"Held by a bound, and so without a standard error: {listing(names[~shape.is_free])}."
        )
    if shape and (tangled := _tangled(covariance)).size:
        first, second = names[tangled[0]]
        notes.append(
            f"'{first}' and '{second}' can hardly be told apart: "
            f"their correlation is beyond {_TANGLED}."
        )
    errors, tail = np.sqrt(np.diag(covariance)), (1 + level) / 2
    reach = errors * (
        special.ndtri(tail) if freedom is None else special.stdtrit(freedom or math.nan, tail)
    )
    ends = np.maximum(x - reach, problem.low), np.minimum(x + reach, problem.high)
    low, high = map(problem.by_path, ends)
    problem.move_to(x)
    fit = Fit(
        problem.model,
        problem.by_path(x),
        problem.by_path(errors),
        {path: (low[path], high[path]) for path in problem.free},
        level,
        names.tolist(),
        covariance,
        solution.loss,
        solution.is_converged,
        not unknown.any(),
        freedom,
        solution.method,
        problem.evaluations,
        alarms + notes,
    )
    return fit, alarms
