"""Random starting points, for a fit that searches from several."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphad.fitting.problem import Problem
from graphad.ir.node import Array

_DECADES = 2  # to either side of a starting value


def starting_points(problem: Problem, count: int) -> Iterator[Array]:
    """The given one, and then seeded draws with a finite loss: within bounds, or else around it."""
    start, low, high = problem.start, problem.low, problem.high
    random = np.random.default_rng(problem.model.seed % 2**64)
    anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))
    is_boxed, is_open = np.isfinite(low) & np.isfinite(high), np.isinf(low) & np.isinf(high)
    is_wide = (low > 0) & (high > 10**_DECADES * low)
    yield start
    for _ in range(20 * count):
        if count == 1:
            return
        shares, signs = random.random(len(start)), random.choice([-1, 1], len(start))
        inwards = np.where(is_open, signs, np.where(np.isfinite(low), 1, -1))
        # Half of the draws stay nearer, where more of the good starting points are.
        decades = _DECADES * (2 * shares - 1) / random.choice([1, 2])
        around = anchor + np.where(start == anchor, inwards, start - anchor) * 10**decades
        boxed = np.where(is_wide, low * (high / low) ** shares, low + (high - low) * shares)
        if np.isfinite(problem.value(x := problem.clip(np.where(is_boxed, boxed, around)))):
            count -= 1
            yield x
