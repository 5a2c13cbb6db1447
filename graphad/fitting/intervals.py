"""Intervals: the usual ones where the loss at their ends bears them out, and else its profile."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from graphad.fitting.newton import Point, descend, noise
from graphad.fitting.surfaces import Pin
from graphad.fitting.uncertainty import Spread, Uncertainty, quantile
from graphad.ir.node import Array

# By how much the true ends of a usual interval may differ from it: each, and both together. In a
# large family, where profiles are dear, twice as much still leaves a coverage of 93%.
_MOST_SKEW, _MOST_STRETCH = 0.1, 0.04
_STIFFNESS = 30  # of a pin, beside the quantity's own
_FAR, _FURTHEST = 30, 1e7  # lengths of the usual interval, beyond which one may have no end
_ALWAYS_TESTED, _PASSES = 16, 2
_STEPS, _CHORD_STEPS = 100, 6  # for one point of a profile


class Lower(Exception):
    """A profile found a lower loss than the fit did, at `x`."""

    def __init__(self, x: Array) -> None:
        self.x = x


class Quantity(NamedTuple):
    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]


class Profile:
    """`softness` and `reach` are the quantity's: see `Spread`, and half its usual interval.

    Heights are roots of the rise of the loss, and 1 where the interval ends. With `slope`, points
    are found only roughly, by steps that all use the curvature at the minimum.
    """

    def __init__(
        self,
        known: Uncertainty,
        quantity: Quantity,
        softness: float,
        reach: float,
        slack: float,
        slope: Callable[[Array], Array] | None,
    ) -> None:
        self._slope, self._gradient = slope, quantity.gradient(known.x)
        self._slack, self._leeway = slack, 2 if slope else 1
        self._known, self._quantity, self._problem = known, quantity, known.surface.problem
        self._reach, self._rise = reach, reach**2 / softness / 2
        self._stiffness = _STIFFNESS / math.sqrt(softness)
        self._centre = quantity.value(known.x)
        self._line = known.shape.solve(self._gradient[:, None])[:, 0] * reach / softness
        self._points: dict[float, tuple[Array, float, float]] = {0: (known.x, 0, 0)}

    def _height(self, x: Array) -> float:
        rise = (self._known.surface.value(x) - self._known.value) / self._rise
        if rise < -1e-3:
            raise Lower(x)
        return math.sqrt(max(rise, 0))

    def _place(self, x: Array) -> float:
        return (self._quantity.value(x) - self._centre) / self._reach

    def _along_the_line(self, side: float) -> tuple[Array, float, float]:
        x = np.clip(self._known.x + side * self._line, self._problem.low, self._problem.high)
        height = self._height(x)
        return x, self._place(x) if math.isfinite(height) else 0, height

    def _by_chords(self, target: float) -> Array | None:
        problem, x = self._problem, self._known.x + target * self._line
        for _ in range(_CHORD_STEPS) if self._known.shape.is_free.all() else ():
            if not (self._slope and ((x >= problem.low) & (x <= problem.high)).all()):
                break
            slope = self._slope(x)
            step = -self._known.shape.solve(slope[:, None])[:, 0]
            step -= self._line * (self._gradient @ step) / self._reach
            if abs(slope @ step) < 1e-2 * self._rise:
                return x
            x = x + step
        return None

    def _pinned(self, target: float) -> tuple[Array, float, float]:
        """The best point with the quantity near the target: the numbers, its place, its height."""
        if target not in self._points and (x := self._by_chords(target)) is not None:
            self._points[target] = x, self._place(x), self._height(x)
        if target not in self._points:
            pin = Pin(
                lambda x: self._stiffness * self._reach * (self._place(x) - target),
                lambda x: self._stiffness * self._quantity.gradient(x),
            )
            start, budget = self._start_for(target), self._problem.evaluations + _STEPS
            x = descend(
                self._known.surface.pinned(pin), start, budget, self._slack**1.5 * self._rise
            ).x
            self._points[target] = x, self._place(x), self._height(x)
        return self._points[target]

    def _start_for(self, target: float) -> Array:
        """On the line through the nearest two points, unless the inner one of them is better."""
        same_side = [t for t in self._points if t / target >= 0]
        inner = max((t for t in same_side if t / target < 1), key=abs)
        other = min((t for t in same_side if t != inner), key=lambda t: abs(t - target), default=0)
        x = self._points[inner][0]
        line = (self._points[other][0] - x) / (other - inner) if other != inner else self._line
        guess = np.clip(x + (target - inner) * line, self._problem.low, self._problem.high)
        return guess if self._height(guess) < 1.5 and math.isfinite(self._place(guess)) else x

    def is_usual(self) -> bool:
        # The line will do unless the valley bends, or a bound may let go of what it holds.
        for point in (self._along_the_line, self._pinned)[not self._known.shape.is_free.all() :]:
            slopes = [_slope(side, *point(side)[1:]) for side in (-1, 1)]
            is_even = all(abs(slope - 1) < self._leeway * _MOST_SKEW for slope in slopes)
            if is_even and abs(sum(slopes) / 2 - 1) < self._leeway * _MOST_STRETCH:
                return True
        return False

    def end(self, side: int) -> float:
        # Where the loss is far from a parabola, short steps keep it from leaping over a ridge.
        is_tame = abs(self._pinned(side / 2)[2] - 0.5) < 0.1
        inner, outer = 0.0, side if is_tame else side / 8
        while (height := self._pinned(outer)[2]) < 1:
            before, place = self._pinned(inner)[1], self._pinned(outer)[1]
            # It has met a bound or its own limit; or, far out, the range of a float.
            if abs(place - before) < 1e-9 * abs(outer - inner) or abs(outer) > _FURTHEST:
                is_far = abs(place) > _FAR
                return side * math.inf if is_far else self._quantity.value(self._pinned(outer)[0])
            growth = min(1.2 / max(height, 1e-9), 2) * abs(outer) ** 0.5
            inner, outer = outer, outer + side / 8 if abs(outer) < 1 else outer * growth
        target = optimize.brentq(lambda t: self._pinned(t)[2] - 1, inner, outer, rtol=self._slack)
        return self._centre + self._pinned(target)[1] * self._reach


def _slope(side: int, place: float, height: float) -> float:
    """A point that stops short of the end, as at the least value of `abs`, bears nothing out."""
    return height / place * side if place * side > 0 and height > 0.7 else math.inf


class Intervals(NamedTuple):
    low: Array
    high: Array
    is_profiled: Array
    is_skipped: Array  # since it may be off, and there is no profile


def intervals(
    known: Uncertainty,
    quantity: Callable[[int], Quantity],
    values: Array,
    spread: Spread,
    families: Sequence[Array],
    *,
    level: float,
    budget: float,
    profiles_all: bool,
) -> Intervals:
    """A large family is tested from its widest and its narrowest on, each until some pass."""
    reaches, problem = (
        np.sqrt(spread.variance) * quantile(spread.freedom, level),
        known.surface.problem,
    )
    found = Intervals(values - reaches, values + reaches, *np.zeros((2, len(values)), bool))
    # A rise that is lost in rounding, as with exact data, shows nothing.
    is_resolved = reaches > 1e3 * problem.eps * np.abs(values)
    is_resolved &= reaches**2 / spread.softness > 10 * noise(known.surface, Point(*known[1:4]))
    is_done, slope = ~is_resolved, functools.cache(lambda: known.surface.slope_near(known.x))
    for family in families:
        is_large = len(family) > _ALWAYS_TESTED and not profiles_all
        slack = 3e-3 if is_large else 1e-7 if profiles_all else 1e-4  # of an end, over the reach
        order = family[np.argsort(-reaches[family])]
        for way in (order, order[::-1]):
            passes, left = 0, way[~is_done[way]]
            for place, i in enumerate(left):
                if passes >= _PASSES and is_large:
                    break
                if problem.work > budget and place and not passes:
                    found.is_skipped[left[place:]] = is_done[left[place:]] = True
                    break
                is_done[i], rough = True, slope() if is_large else None
                profile = Profile(known, quantity(i), spread.softness[i], reaches[i], slack, rough)
                passes = passes + 1 if not profiles_all and profile.is_usual() else 0
                if not passes:
                    found.low[i], found.high[i] = profile.end(-1), profile.end(1)
                    found.is_profiled[i] = True
    found.is_skipped[found.is_profiled & ~((found.low <= values) & (values <= found.high))] = True
    found.low[found.is_skipped] = found.high[found.is_skipped] = np.nan
    return found
