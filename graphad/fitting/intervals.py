"""Confidence intervals: Wald's where the loss at their ends bears them out, and else profiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from graphad.fitting.covariance import Covariance, Variances
from graphad.fitting.newton import Point, newton
from graphad.fitting.objectives import ScalarFunction
from graphad.fitting.quadratic import Sparse
from graphad.ir.node import Array

# By how much the true ends of a Wald interval may differ from it: each, and both together. In a
# large family, where profiles are dear, twice as much still leaves a coverage of 93%.
_MOST_SKEW, _MOST_STRETCH = 0.1, 0.04
_STIFFNESS = 30  # of the constraint that holds a quantity, beside the quantity's own
_FAR, _FURTHEST = 30, 1e7  # half-widths of the Wald interval, beyond which one may have no end
_ALWAYS_TESTED, _PASSES = 16, 2
_STEPS, _CHORD_STEPS = 100, 6  # for one point of a profile
_MOST_WORK = 3e7  # evaluations times entries of the Hessian, for profiles that nobody asked for


class NotMinimum(Exception):
    """A profile found a lower loss than the fit did, at `x`."""

    def __init__(self, x: Array) -> None:
        self.x = x


class _Sample(NamedTuple):
    """A point of a profile. At the ends of a Wald interval that holds, both sizes are 1."""

    x: Array
    offset: float  # of the quantity from its estimate, in half-widths
    tau: float  # the root of the loss's rise, over that at which the interval ends


class _Profile:
    """The least loss for each value of a quantity, with the given unscaled variance.

    With `gradient`, points are found only roughly, by steps that use the Hessian at the minimum.
    """

    def __init__(
        self,
        covariance: Covariance,
        quantity: ScalarFunction,
        unscaled: float,
        half_width: float,
        rtol: float,
        gradient: Callable[[Array], Array] | None,
    ) -> None:
        self._fit, self._problem = covariance, covariance.objective.problem
        self._quantity, self._half_width = quantity, half_width
        self._rtol, self._gradient = rtol, gradient
        self._rise, self._stiffness = half_width**2 / unscaled / 2, _STIFFNESS / math.sqrt(unscaled)
        self._estimate, self._normal = quantity.value(covariance.x), quantity.gradient(covariance.x)
        # The move to the end of the Wald interval, if the loss were quadratic.
        self._line = covariance.quadratic.solve(self._normal[:, None])[:, 0] * half_width / unscaled
        self._samples: dict[float, _Sample] = {0: _Sample(covariance.x, 0, 0)}

    def _offset(self, x: Array) -> float:
        return (self._quantity.value(x) - self._estimate) / self._half_width

    def _sample(self, x: Array) -> _Sample:
        rise = (self._fit.objective.value(x) - self._fit.value) / self._rise
        if rise < -1e-3:
            raise NotMinimum(x)
        return _Sample(x, self._offset(x) if math.isfinite(rise) else 0, math.sqrt(max(rise, 0)))

    def _on_line(self, target: float) -> _Sample:
        return self._sample(self._problem.clip(self._fit.x + target * self._line))

    def _at(self, target: float) -> _Sample:
        """The best point whose offset is near the target."""
        if target not in self._samples:
            x = self._by_chord_method(target)
            self._samples[target] = self._sample(self._by_newton(target) if x is None else x)
        return self._samples[target]

    def _by_chord_method(self, target: float) -> Array | None:
        quadratic, x = self._fit.quadratic, self._fit.x + target * self._line
        for _ in range(_CHORD_STEPS):
            if not (self._gradient and quadratic.is_free.all() and self._problem.is_feasible(x)):
                break
            gradient = self._gradient(x)
            step = -quadratic.solve(gradient[:, None])[:, 0]
            step -= self._line * (self._normal @ step) / self._half_width
            if abs(gradient @ step) < 1e-2 * self._rise:
                return x
            x = x + step
        return None

    def _by_newton(self, target: float) -> Array:
        constraint = ScalarFunction(
            lambda x: self._stiffness * self._half_width * (self._offset(x) - target),
            lambda x: self._stiffness * self._quantity.gradient(x),
        )
        objective = replace(self._fit.objective, constraint=constraint)
        start, budget = self._start_for(target), self._problem.evaluations + _STEPS
        return newton(objective, start, budget, tolerance=self._rtol**1.5 * self._rise).x

    def _start_for(self, target: float) -> Array:
        """On the line through the nearest two points, unless the inner one of them is better."""
        same_side = [t for t in self._samples if t / target >= 0]
        inner = max((t for t in same_side if t / target < 1), key=abs)
        other = min((t for t in same_side if t != inner), key=lambda t: abs(t - target), default=0)
        x = self._samples[inner].x
        line = (self._samples[other].x - x) / (other - inner) if other != inner else self._line
        guess = self._sample(self._problem.clip(x + (target - inner) * line))
        return guess.x if guess.tau < 1.5 and math.isfinite(guess.offset) else x

    def confirms_wald(self) -> bool:
        leeway = 2 if self._gradient else 1
        # The line will do unless the valley bends, or a bound may let go of what it holds.
        for find in (self._on_line, self._at) if self._fit.quadratic.is_free.all() else (self._at,):
            slopes = [_slope(side, find(side)) for side in (-1, 1)]
            is_even = all(abs(slope - 1) < leeway * _MOST_SKEW for slope in slopes)
            if is_even and abs(sum(slopes) / 2 - 1) < leeway * _MOST_STRETCH:
                return True
        return False

    def end(self, side: int) -> float:
        # Where the loss is far from a parabola, short steps keep it from leaping over a ridge.
        is_parabolic = abs(self._at(side / 2).tau - 0.5) < 0.1
        inner, outer = 0.0, side if is_parabolic else side / 8
        while self._at(outer).tau < 1:
            (x, offset, tau), before = self._at(outer), self._at(inner).offset
            # It has met a bound or its own limit; or, far out, the range of a float.
            if abs(offset - before) < 1e-9 * abs(outer - inner) or abs(outer) > _FURTHEST:
                return side * math.inf if abs(offset) > _FAR else self._quantity.value(x)
            growth = min(1.2 / max(tau, 1e-9), 2) * abs(outer) ** 0.5
            inner, outer = outer, outer + side / 8 if abs(outer) < 1 else outer * growth
        target = optimize.brentq(lambda t: self._at(t).tau - 1, inner, outer, rtol=self._rtol)
        return self._estimate + self._at(target).offset * self._half_width


def _slope(side: int, sample: _Sample) -> float:
    """A point that stops short of the end, as at the least value of `abs`, bears nothing out."""
    distance = sample.offset * side
    return sample.tau / distance if distance > 0 and sample.tau > 0.7 else math.inf


class Estimates:
    """Of some quantities. What is not known is NaN."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.errors, self.low, self.high = (np.full(len(values), np.nan) for _ in range(3))
        self.is_profiled = np.zeros(len(values), bool)
        self.is_skipped = np.zeros(len(values), bool)  # Wald's may be off, and there is no profile


def with_intervals(
    values: Array,
    covariance: Covariance,
    variances: Variances,
    quantity: Callable[[int], ScalarFunction],
    families: Sequence[Array],
    level: float,
    profiles_all: bool,
) -> Estimates:
    """A large family is tested from its widest and its narrowest on, each until some pass."""
    objective, x, value, quadratic, *_ = covariance
    problem, found = objective.problem, Estimates(values)
    found.errors = np.sqrt(variances.estimated)
    widths = found.errors * variances.quantile(level)
    found.low, found.high = values - widths, values + widths
    entries = quadratic.matrix.nnz if isinstance(quadratic, Sparse) else len(x) ** 2
    budget = math.inf if profiles_all else problem.work + _MOST_WORK / (entries + 1000)
    # A rise that is lost in rounding, as with exact data, shows nothing.
    is_due = widths > 1e3 * problem.eps * np.abs(values)
    is_due &= widths**2 / variances.unscaled > 10 * Point(x, value, quadratic).noise(problem.eps)
    gradient = functools.cache(lambda: objective.gradient_near(x))
    for family in families:
        is_large = len(family) > _ALWAYS_TESTED and not profiles_all
        rtol = 3e-3 if is_large else 1e-7 if profiles_all else 1e-4
        widest_first = family[np.argsort(-widths[family])]
        for order in (widest_first, widest_first[::-1]):
            passes, left = 0, order[is_due[order]]
            for place, i in enumerate(left):
                if passes >= _PASSES and is_large:
                    break
                if problem.work > budget and place and not passes:
                    found.is_skipped[left[place:]], is_due[left[place:]] = True, False
                    break
                is_due[i], rough = False, gradient() if is_large else None
                sizes = variances.unscaled[i], widths[i]
                profile = _Profile(covariance, quantity(i), *sizes, rtol, rough)
                passes = passes + 1 if not profiles_all and profile.confirms_wald() else 0
                if not passes:
                    found.low[i], found.high[i] = profile.end(-1), profile.end(1)
                    found.is_profiled[i] = True
    found.is_skipped |= found.is_profiled & ~((found.low <= values) & (values <= found.high))
    found.low[found.is_skipped] = found.high[found.is_skipped] = np.nan
    return found
