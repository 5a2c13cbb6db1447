"""Which statistics of a column a cell equals, and to how many digits."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from graphad.ir.node import Array

SUM, MEAN = "sum", "mean"


class Agreement(NamedTuple):
    digits: float  # beyond those that the whole column shares
    stands_out: bool  # by more decimals than the column has, or as a sum well above all its values


class Statistics:
    def __init__(self, values: Array) -> None:
        self.values = values = values[np.isfinite(values)]
        self._known: list[tuple[str, float]] = []
        if (count := len(values)) > 1:
            self._low, self._high, variance = values.min(), values.max(), values.var(ddof=1)
            self._known = [
                (SUM, values.sum()),
                (MEAN, values.mean()),
                ("standard deviation", variance**0.5),
                ("standard deviation", (variance * (count - 1) / count) ** 0.5),
                ("standard error", (variance / count) ** 0.5),
                ("variance", variance),
                ("count", count),
                ("median", float(np.median(values))),
                ("minimum", self._low),
                ("maximum", self._high),
            ]

    def equal_to(self, value: float, cell: str, *, is_exact: bool) -> dict[str, Agreement]:
        """The statistics that round to the cell."""
        step, found = _step(cell, value), {}
        for name, statistic in self._known:
            slack = 0.51 * step + 1e-12 * abs(value)
            if name == SUM and not is_exact:  # it may be that of the numbers before their rounding
                slack = max(slack, abs(value) / 1e3, min(slack * len(self.values), abs(value) / 99))
            if abs(value - statistic) <= slack:
                found[name] = self._agreement(name, value, step, slack)
        return found

    def _agreement(self, name: str, value: float, step: float, slack: float) -> Agreement:
        is_common = (self.values == value).sum() > max(1, len(self.values) / 20)
        if is_common or not value or np.count_nonzero(np.unique(self.values)) < 3:
            return Agreement(0, False)  # as at a floor, at a design's centre, or in 0, 1, 2, 3
        shifted = np.append(self.values, value) / (10 * step)
        is_round = abs(shifted - shifted.round()) < 1e-3
        is_finer = step < 1 and is_round[:-1].all() and not is_round[-1]
        is_beyond = name == SUM and abs(value) > 1.5 * max(-self._low, self._high)
        span = max(self._high, value) - min(self._low, value)
        return Agreement(math.log10(max(span / (2 * slack), 1)), bool(is_finer or is_beyond))


def _step(cell: str, value: float) -> float:
    """What a unit of the cell's last digit is worth, however the number is spelt."""
    digits = re.sub("[^0-9]", "", re.split("[eEdD]", cell)[0]) or "0"
    power = math.floor(math.log10(abs(value))) if value else 0
    return max(10.0 ** (power + 1 - len(digits.lstrip("0") or digits)), math.ulp(0))
