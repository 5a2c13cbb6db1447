"""A column's statistics, and how likely a row of data would be to equal one by chance."""

from __future__ import annotations

import bisect
import math
import re

import numpy as np

from graphad.ir.node import Array

ADDED = 12  # values that `add` may bring, at most
SAMPLE = 200  # values, from which chances are judged


class Statistics:
    """Of the finite values. Adding one takes no new pass over the others."""

    def __init__(self, values: Array) -> None:
        values = values[np.isfinite(values)]
        self.count, self._sum = len(values), float(values.sum())
        self._squares = float(np.square(values - self._sum / max(self.count, 1)).sum())
        self._sample: list[float] = values[::-1][:: len(values) // SAMPLE + 1][::-1].tolist()
        ordered = np.sort(values)
        beyond = max(len(values) // 2 - ADDED - 1, 0)  # these cannot become the median
        self._middle: list[float] = ordered[beyond : len(values) - beyond].tolist()
        self._ends: list[float] = [*ordered[:1].tolist(), *ordered[-1:].tolist()]
        self._known = self._all()

    def add(self, value: float) -> None:
        if math.isfinite(value):
            distance = value - self._sum / max(self.count, 1)
            self._squares += distance * distance * self.count / (self.count + 1)
            self.count, self._sum = self.count + 1, self._sum + value
            bisect.insort(self._middle, value)
            self._sample.append(value)
            self._ends.append(value)
            self._known = self._all()

    def _all(self) -> dict[str, float]:
        if not self.count:
            return {}
        variance, half = self._squares / max(self.count - 1, 1), len(self._middle) // 2
        return {
            "sum": self._sum,
            "mean": self._sum / self.count,
            "standard deviation": math.sqrt(variance),
            "population standard deviation": math.sqrt(self._squares / self.count),
            "variance": variance,
            "standard error": math.sqrt(variance / self.count),
            "median": (self._middle[half] + self._middle[~half]) / 2,
            "minimum": min(self._ends),
            "maximum": max(self._ends),
            "count": self.count,
        }

    def equal_to(self, value: float, cell: str) -> dict[str, float]:
        """The statistics that the value equals to the cell's digits, each with its tolerance."""
        step = _step(cell, value)
        widths = dict.fromkeys(self._known, step + 1e-12 * abs(value))
        if step < 1:  # the sum may be that of the numbers before their rounding
            widths["sum"] *= min(math.sqrt(self.count), 4)
        return {k: w for k, w in widths.items() if abs(value - self._known[k]) <= 0.51 * w}

    def chance(self, value: float, width: float) -> float:
        """That one more row of data would come so near to this value."""
        sample = np.array(self._sample)
        low, high, distinct = sample.min(), sample.max(), len(set(self._sample))
        is_equal = abs(sample - value) <= 0.51 * width
        # A maximum or a median equals one value anyway, so only repeats show that values recur.
        repeats = is_equal.sum() > 1 or is_equal[-1]
        equal = is_equal.sum() / (len(sample) + 1) if repeats else 0
        near = width / (max(high, value) - min(low, value) + width)
        if len(sample) > 1 and abs(2 * sample[-1] - sample[-2] - value) <= 0.51 * width:
            near = 1  # a series goes on
        if 2 * distinct <= len(sample) and low <= value <= high:
            near = max(near, 1 / distinct**2)  # the middle of a grid
        if value % 1 and not (sample % 1).any():
            near /= 10  # a fraction below whole numbers
        return float(max(equal, min(near, 0.5)))


def _step(cell: str, value: float) -> float:
    """What a unit of the cell's last digit is worth, however the number is spelt."""
    digits = re.sub("[^0-9]", "", re.split("[eEdD]", cell)[0]) or "0"
    power = math.floor(math.log10(abs(value))) if value else 0
    return max(10.0 ** (power + 1 - len(digits.lstrip("0") or digits)), math.ulp(0))
