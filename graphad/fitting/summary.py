"""From a solution to a `Fit`: the errors and intervals that hold, and notes on the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphad.errors import listing
from graphad.fitting import uncertainty
from graphad.fitting.curvature import Sparse
from graphad.fitting.intervals import Intervals, Quantity, intervals
from graphad.fitting.problem import Problem, Vector, is_dense
from graphad.fitting.result import Fit, correlation_of
from graphad.fitting.solvers import Solution
from graphad.fitting.uncertainty import Spread, Uncertainty, Unknown
from graphad.ir.node import Array

_TANGLED = 0.9999  # a correlation that deserves a note
_PROFILE_WORK = (
    3e7  # evaluations times entries of the Hessian, for the profiles that nobody asked for
)
_CHUNK_NUMBERS = 1 << 22


class Estimates(NamedTuple):
    values: Array
    errors: Array
    ends: Intervals


class Summary:
    """`alarms` are the notes that are also warnings. `divisor` is set for a likelihood."""

    def __init__(
        self, problem: Problem, solution: Solution, settings: Mapping[str, Any], divisor: float
    ) -> None:
        self._problem, self._solution, self._settings = problem, solution, settings
        self.alarms: list[str] = []
        self.notes: list[str] = []
        self.known: Uncertainty | None = None
        if not solution.verdict.is_converged:
            cause = "Try other starting values, more `starts`, bounds, or more `evaluations`."
            self.alarms.append(
                f"The fit did not converge in {problem.evaluations:,} evaluations, so these values "
                f"are no estimates and have no standard errors. {solution.verdict.cause or cause}"
            )
        else:
            try:
                self.known = self._uncertainty(divisor)
            except Unknown as reason:
                is_expected = problem.corner != math.inf and not divisor
                words = f"There are no standard errors, since {reason}."
                (self.notes if is_expected else self.alarms).append(words)
        self._is_identifiable = self._note_what_is_loose()

    def _uncertainty(self, divisor: float) -> Uncertainty:
        problem, point, corner = self._problem, self._solution.point, self._problem.corner
        if divisor and corner is None and self._solution.verdict.may_be_kink:
            raise Unknown("the minimum is a kink, where the Hessian says nothing")
        if divisor and corner != 0:  # an absolute loss has no Hessian, but it has a sandwich
            own = None if corner == math.inf else point
            return uncertainty.of_likelihood(problem, own, point.x, divisor)
        if corner is None:
            raise Unknown(
                "the loss is no sum of squares, nor huber or mae. If it is a negative "
                "log-likelihood, say so with --likelihood sum or mean, or with `likelihood` in the "
                "spec's `fit` section"
            )
        if corner < math.inf:
            return uncertainty.of_robust(problem, point.x, corner)
        known, notes = uncertainty.of_squares(problem, point, problem.evaluations + 200)
        self.notes += notes
        return known

    def _note_what_is_loose(self) -> bool:
        problem, (point, verdict, _) = self._problem, self._solution
        shape = self.known.shape if self.known else None if verdict.may_be_kink else point.shape
        is_loose = shape.is_undetermined() if shape and shape.is_bowl else np.zeros(0, bool)
        if is_loose.any():
            are = "cannot be told apart" if is_loose.sum() > 1 else "cannot be determined"
            self.alarms.append(
                f"{listing(problem.names[is_loose])} {are} by this data: other values fit as well, "
                "so there is no standard error. Fix or remove a parameter, or try other starting "
                "values."
            )
        if point.shape and not point.shape.is_free.all():
            held = listing(problem.names[~point.shape.is_free])
            self.notes.append(f"Held by a bound, and so without a standard error: {held}.")
        return not is_loose.any()

    def _estimates(
        self, values: Array, gradients: Any, quantity: Any, families: list[Array]
    ) -> Estimates:
        if not (known := self.known):
            nothing, never = np.full(len(values), np.nan), np.zeros(len(values), bool)
            return Estimates(values, nothing, Intervals(nothing, nothing, never, never))
        spread = known.spread() if gradients is None else spread_of(known, gradients)
        settings, shape = self._settings, known.shape
        work = shape.matrix.nnz if isinstance(shape, Sparse) else len(known.x) ** 2
        is_asked = settings["intervals"] == "profile"
        budget = math.inf if is_asked else self._problem.work + _PROFILE_WORK / (work + 1000)
        options = {"level": settings["level"], "budget": budget, "profiles_all": is_asked}
        ends = intervals(known, quantity, values, spread, families, **options)
        return Estimates(values, np.sqrt(spread.variance), ends)

    def _of_free_numbers(self) -> Estimates:
        problem, x = self._problem, self._solution.point.x

        def quantity(i: int) -> Quantity:
            return Quantity(lambda x: x[i], lambda x: np.eye(1, len(x), i)[0])

        families = np.split(np.arange(len(x)), np.flatnonzero(np.diff(problem.owners)) + 1)
        found = self._estimates(x, None, quantity, families)
        low, high = (np.clip(end, problem.low, problem.high) for end in found.ends[:2])
        for i in self.known.biased if self.known else ():
            low[i] = high[i] = np.nan
            self.notes.append(f"'{problem.names[i]}' has no interval: the many others bias it.")
        return found._replace(ends=found.ends._replace(low=low, high=high))

    def _of_derived(self, vector: Vector) -> Estimates:
        def quantity(i: int) -> Quantity:
            return Quantity(lambda x: vector(x)[i], lambda x: _dense(vector.jacobian(x)[[i]])[0])

        values = vector(self._solution.point.x)
        gradients = vector.jacobian(self.known.x) if self.known else None
        return self._estimates(values, gradients, quantity, [np.arange(len(values))])

    def fit(self, derived: Mapping[str, Vector], starts_at_best: int) -> Fit:
        problem, known, (point, verdict, method) = self._problem, self.known, self._solution
        free = self._of_free_numbers()
        others = {path: self._of_derived(vector) for path, vector in derived.items()}
        self._note_intervals(free, others)

        def by_path(part: Callable[[Estimates], Array], fixed: float | None) -> dict[str, Array]:
            shaped = {path: part(x).reshape(derived[path].shape) for path, x in others.items()}
            return problem.by_path(part(free), fixed) | shaped

        low, high = (
            by_path(lambda x: x.ends.low, math.nan),
            by_path(lambda x: x.ends.high, math.nan),
        )
        covariance = known.covariance() if known else None
        if covariance and not isinstance(covariance.shape, Sparse):
            self._note_a_tangle(covariance())
        return Fit(
            model=problem.model,
            params=by_path(lambda x: x.values, None),
            stderr=by_path(lambda x: x.errors, math.nan),
            intervals={path: (low[path], high[path]) for path in low},
            level=self._settings["level"],
            names=problem.all_names,
            loss=problem.value(point.x),  # which also leaves the model there
            converged=verdict.is_converged,
            identifiable=self._is_identifiable,
            degrees_of_freedom=int(known.freedom) if known and known.freedom < math.inf else None,
            method=method,
            evaluations=problem.evaluations,
            starts_at_best=starts_at_best,
            notes=self.alarms + self.notes,
            _covariance=covariance,
            _is_free=problem.is_free,
        )

    def _note_intervals(self, free: Estimates, others: Mapping[str, Estimates]) -> None:
        def named(mask: Callable[[Estimates], Array]) -> str:
            paths = (path for path, each in others.items() if mask(each).any())
            return listing([*self._problem.names[mask(free)], *paths])

        for path in (path for path, x in others.items() if self.known and np.isnan(x.errors).any()):
            self.notes.append(f"'{path}' has no standard error where it is held or undetermined.")
        if self._settings["intervals"] != "profile" and (
            names := named(lambda x: x.ends.is_profiled)
        ):
            self.notes.append(f"These intervals follow the profile of the loss: {names}.")
        if names := named(lambda x: x.ends.is_skipped):
            self.notes.append(
                f"The usual intervals may be off for {names}, so there are none. "
                "If there was no time for their profiles, say `intervals: profile`."
            )

    def _note_a_tangle(self, covariance: Array) -> None:
        if (pairs := np.argwhere(np.triu(abs(correlation_of(covariance)) > _TANGLED, 1))).size:
            first, second = self._problem.names[pairs[0]]
            self.notes.append(
                f"'{first}' and '{second}' can hardly be told apart: "
                f"their correlation is beyond {_TANGLED}."
            )


def spread_of(known: Uncertainty, jacobian: Any) -> Spread:
    """Of the quantities whose gradients are its rows."""
    size = max(_CHUNK_NUMBERS // jacobian.shape[1], 1)
    starts = range(0, max(jacobian.shape[0], 1), size)
    parts = [known.spread(_dense(jacobian[start : start + size]).T) for start in starts]
    return Spread(*map(np.concatenate, zip(*parts, strict=True)))


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix if is_dense(matrix) else matrix.toarray())
