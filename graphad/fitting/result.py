"""What a fit found."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphad.fitting.parameters import element_names
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.system import capacity, locks

_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of `fit`. A standard error that cannot be given is NaN, and `notes` says why.

    Attributes:
        model: A copy of the model, with the estimates.
        params: The estimates by path: the free parameters, and then the derived vertices.
        stderr: Their standard errors.
        intervals: Their confidence intervals, each as `(low, high)`.
        level: The confidence level.
        names: The labels of the rows and columns of `covariance`, such as `rates[0]`.
        loss: The final loss.
        converged: Whether the estimates are at a minimum.
        identifiable: Whether the data determine every parameter.
        degrees_of_freedom: The residual degrees of freedom, or None.
        method: The solver.
        evaluations: The number of loss evaluations.
        starts_at_best: How many of the starting points reached this loss.
        notes: Remarks on the result.
    """

    model: Model
    params: dict[str, Array]
    stderr: dict[str, Array]
    intervals: dict[str, tuple[Array, Array]]
    level: float
    names: list[str]
    loss: float
    converged: bool
    identifiable: bool
    degrees_of_freedom: int | None
    method: str
    evaluations: int
    starts_at_best: int
    notes: list[str]
    _covariance: Callable[[], Array] | None = field(repr=False)  # of the free elements
    _is_free: Array = field(repr=False)
    _plot: Callable[[Any], None] | None = field(default=None, repr=False)  # of the curve, to a file

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plot": None}  # which holds compiled code

    @locks.cached_property
    def covariance(self) -> Array:
        """The covariance matrix, in the order of `names`. It is computed on first use."""
        count = len(self.names)
        capacity.require(32 * count**2, f"a covariance of {count:,} numbers", "Use `stderr`.")
        found = np.full((count, count), np.nan)
        if self._covariance:
            found[np.ix_(self._is_free, self._is_free)] = self._covariance()
        return found

    @property
    def correlation(self) -> Array:
        """The correlation matrix, in the order of `names`."""
        return correlation_of(self.covariance)

    def __repr__(self) -> str:
        lines = itertools.islice(rows(self), _SHOWN + 1)
        shown = [f"{name} = {formatted(x, se, 6)} ± {se:.2g}" for name, x, se, *_ in lines]
        shown[_SHOWN:] = ["..."] * (len(shown) > _SHOWN) + ["not converged"] * (not self.converged)
        return f"<Fit: {', '.join(shown)}>"


def correlation_of(covariance: Array) -> Array:
    errors = np.sqrt(np.diag(covariance))
    with np.errstate(all="ignore"):
        return np.asarray(np.clip(covariance / errors / errors[:, None], -1, 1))


def rows(fit: Fit) -> Iterator[tuple[str, float, float, float, float]]:
    """For each element: its name, estimate and standard error, and the ends of its interval."""
    for path, values in fit.params.items():
        columns = (each.flat for each in (values, fit.stderr[path], *fit.intervals[path]))
        yield from zip(element_names(fit.model.graph, path, values.shape), *columns, strict=True)


def formatted(value: float, error: float, least: int) -> str:
    """With at least so many digits, and enough to show three of the error."""
    if not (math.isfinite(value) and value and 0 < error < math.inf):
        return f"{value:.{least + 3 * math.isnan(error)}g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 3
    return f"{value:#.{min(digits, 15)}g}".rstrip(".") if digits > least else f"{value:.{least}g}"
