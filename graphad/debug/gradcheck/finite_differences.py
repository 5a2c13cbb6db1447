"""Whether a slope is that of a function of one number, as far as differences can tell."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

_TOLERANCE = 1e-6
_ROUNDING = 1e-9  # of a difference, relative to the function's value
_POWERS = (-6, -7, -5, -8, -4, -9, -3)  # of ten, for the steps; the first nearly always settles it


class Comparison(NamedTuple):
    error: float
    is_wrong: bool = False
    is_skipped: bool = False  # since differences say nothing, as at a kink


def compare(
    function: Callable[[float], float], middle: float, slopes: Sequence[float], size: float
) -> Comparison:
    """`middle` is its value at 0, `slopes` are claims there, and `size` is that of their terms."""
    if not all(map(math.isfinite, (middle, *slopes))):
        return Comparison(math.nan, is_wrong=True)
    central, bend, miss = {}, {}, {}
    for power in _POWERS:
        step = 10.0**power
        ahead, behind = function(step), function(-step)
        central[power] = (ahead - behind) / (2 * step)
        bend[power] = abs(ahead - 2 * middle + behind) / step
        miss[power] = max(abs(central[power] - slope) for slope in slopes)
        scale = max(abs(central[power]), size, _ROUNDING * abs(middle) / _TOLERANCE, 1e-300)
        if miss[power] <= _TOLERANCE * scale < math.inf:
            return Comparison(miss[power] / scale)
    # Differences prove a slope wrong only if they agree with each other far better than with it.
    for power in _POWERS[:-2]:
        near = (power - 1, power, power + 1)
        if all(abs(central[each] - central[power]) < 0.1 * miss[power] for each in near):
            error = miss[power] / max(abs(central[power]), size, *map(abs, slopes))
            if miss[power] < 1e-14 and not central[power]:
                break  # terms that cancel exactly in the function leave rounding in its slope
            is_kink = min(bend[each] for each in near) > 0.01 * miss[power]
            return Comparison(error, is_wrong=not is_kink, is_skipped=is_kink)
    return Comparison(0, is_skipped=True)
