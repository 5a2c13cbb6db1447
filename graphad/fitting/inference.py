"""From a solution to a `Fit`: the errors and intervals that hold, and notes on the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from graphad.errors import listing
from graphad.fitting.covariance import Covariance, NoStandardErrors, covariance_of, dense
from graphad.fitting.intervals import Estimates, with_intervals
from graphad.fitting.objectives import ScalarFunction
from graphad.fitting.problem import Problem, VectorFunction
from graphad.fitting.quadratic import Dense
from graphad.fitting.result import Fit, correlation_of
from graphad.fitting.solvers import Solution
from graphad.ir.node import Array

_COLLINEAR = 0.9999  # a correlation that deserves a note


class Inference:
    """`warnings` are notes too. `divisor` is that of `covariance_of`."""

    def __init__(
        self, problem: Problem, solution: Solution, divisor: float, level: float, profiles_all: bool
    ) -> None:
        self._problem, self._solution = problem, solution
        self._level, self._profiles_all = level, profiles_all
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.covariance: Covariance | None = None
        (_, _, quadratic), status, _ = solution
        if not status.converged:
            cause = "Try other starting values, more `starts`, bounds, or more `evaluations`."
            self.warnings.append(
                f"The fit did not converge in {problem.evaluations:,} evaluations, so these values "
                f"are no estimates and have no standard errors. {status.cause or cause}"
            )
        else:
            try:
                self.covariance = covariance_of(problem, solution, divisor)
                self.notes += self.covariance.notes
            except NoStandardErrors as reason:
                is_expected = problem.delta != math.inf and not divisor
                words = f"There are no standard errors, since {reason}."
                (self.notes if is_expected else self.warnings).append(words)
        if quadratic and not quadratic.is_free.all():
            held = listing(problem.names[~quadratic.is_free])
            self.notes.append(f"Held by a bound, and so without a standard error: {held}.")
        if self.covariance or status.may_be_kink:
            quadratic = self.covariance.quadratic if self.covariance else None
        self._identifiable = True
        if quadratic and quadratic.is_convex and quadratic.is_undetermined.any():
            names, self._identifiable = problem.names[quadratic.is_undetermined], False
            self.warnings.append(
                f"{listing(names)} cannot be {'told apart' if len(names) > 1 else 'determined'} by "
                "this data: other values fit as well, so there is no standard error. Fix or remove "
                "a parameter, or try other starting values."
            )

    def _of_variables(self) -> Estimates:
        problem, covariance, x = self._problem, self.covariance, self._solution.point.x
        if not covariance:
            return Estimates(x)

        def element(i: int) -> ScalarFunction:
            return ScalarFunction(lambda x: x[i], lambda x: np.eye(1, len(x), i)[0])

        families = np.split(np.arange(len(x)), np.flatnonzero(np.diff(problem.owners)) + 1)
        variances, settings = covariance.of_variables(), (self._level, self._profiles_all)
        found = with_intervals(x, covariance, variances, element, families, *settings)
        found.low, found.high = problem.clip(found.low), problem.clip(found.high)
        for i in covariance.biased:
            found.low[i] = found.high[i] = np.nan
            self.notes.append(f"'{problem.names[i]}' has no interval: the many others bias it.")
        return found

    def _of_derived(self, path: str, f: VectorFunction) -> Estimates:
        covariance, values = self.covariance, f(self._solution.point.x)
        if not covariance:
            return Estimates(values)

        def element(i: int) -> ScalarFunction:
            return ScalarFunction(lambda x: f(x)[i], lambda x: dense(f.jacobian(x)[[i]])[0])

        variances = covariance.delta_method(f.jacobian(covariance.x))
        if np.isnan(variances.estimated).any():
            self.notes.append(f"'{path}' has no standard error where it is held or undetermined.")
        families, settings = [np.arange(len(values))], (self._level, self._profiles_all)
        return with_intervals(values, covariance, variances, element, families, *settings)

    def result(self, derived: Mapping[str, VectorFunction], starts_at_best: int) -> Fit:
        problem, covariance = self._problem, self.covariance
        point, status, method = self._solution
        free = self._of_variables()
        others = {path: self._of_derived(path, f) for path, f in derived.items()}

        def by_path(part: str, fixed: float | None = math.nan) -> dict[str, Array]:
            shaped = {k: getattr(x, part).reshape(derived[k].shape) for k, x in others.items()}
            return problem.by_path(getattr(free, part), fixed) | shaped

        def named(mask: Callable[[Estimates], Array]) -> str:
            paths = (path for path, each in others.items() if mask(each).any())
            return listing([*problem.names[mask(free)], *paths])

        if not self._profiles_all and (names := named(lambda each: each.is_profiled)):
            self.notes.append(f"These intervals follow the profile of the loss: {names}.")
        if names := named(lambda each: each.is_skipped):
            self.notes.append(
                f"The usual intervals may be off for {names}, so there are none. "
                "If there was no time for their profiles, say `intervals: profile`."
            )
        if covariance and isinstance(covariance.quadratic, Dense):
            self._note_collinearity(correlation_of(covariance.deferred_matrix()()))
        low, high = by_path("low"), by_path("high")
        dof = covariance.dof if covariance else math.inf
        return Fit(
            model=problem.model,
            params=by_path("values", fixed=None),
            stderr=by_path("errors"),
            intervals={path: (low[path], high[path]) for path in low},
            level=self._level,
            names=problem.all_names,
            loss=problem.value(point.x),  # which also leaves the model there
            converged=status.converged,
            identifiable=self._identifiable,
            degrees_of_freedom=int(dof) if dof < math.inf else None,
            method=method,
            evaluations=problem.evaluations,
            starts_at_best=starts_at_best,
            notes=self.warnings + self.notes,
            _covariance=covariance.deferred_matrix() if covariance else None,
            _is_free=problem.is_free,
        )

    def _note_collinearity(self, correlation: Array) -> None:
        if (pairs := np.argwhere(np.triu(abs(correlation) > _COLLINEAR, 1))).size:
            first, second = self._problem.names[pairs[0]]
            self.notes.append(
                f"'{first}' and '{second}' can hardly be told apart: "
                f"their correlation is beyond {_COLLINEAR}."
            )
