"""An array in a few numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from graphad.ir.node import Array
from graphad.ir.primitives.pairs import as_ordered

_BINS = 32


@dataclass(frozen=True)
class Figures:
    """Summary statistics of one array.

    `norm` covers all the elements. `mean`, `std`, `min` and `max` cover the finite ones, and are
    NaN if there are none. `zeros`, `nans` and `infinities` are counts, and `histogram` has the
    counts in equal bins from `min` to `max`. A complex number counts as its magnitude.
    """

    shape: tuple[int, ...]
    norm: float
    mean: float
    std: float
    min: float
    max: float
    zeros: int
    nans: int
    infinities: int
    histogram: tuple[int, ...]  # counts in equal bins from `min` to `max`


def figures_of(array: Array) -> Figures:
    values = np.asarray(as_ordered(array), "float64").ravel()
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    nans = int(np.isnan(values).sum()) if finite.size < values.size else 0
    counts = finite.size - int(np.count_nonzero(finite)), nans, values.size - finite.size - nans
    norm = math.nan if nans else math.inf if finite.size < values.size else 0.0
    if not finite.size:
        return Figures(array.shape, norm, math.nan, math.nan, math.nan, math.nan, *counts, ())
    low, high = float(finite.min()), float(finite.max())
    unit = max(-low, high) or 1.0  # in which squares neither overflow nor vanish
    scaled = finite / unit
    norm = norm or unit * math.sqrt(np.square(scaled).sum())
    width = (high / unit - low / unit) or 1.0
    bins = np.minimum((scaled - low / unit) * (_BINS / width), _BINS - 1).astype(np.intp)
    histogram = tuple(np.bincount(bins, minlength=_BINS if high > low else 1).tolist())
    mean, std = unit * float(scaled.mean()), unit * float(scaled.std())
    return Figures(array.shape, norm, mean, std, low, high, *counts, histogram)
