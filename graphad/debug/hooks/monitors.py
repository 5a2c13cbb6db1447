"""Hooks that watch both passes and keep nothing: a guard against NaNs, and a log."""

from __future__ import annotations

import logging
from functools import partial

import numpy as np

from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.primitives.pairs import as_ordered
from graphad.model.hooks import Globs, Hook, MeasuringHook
from graphad.model.measuring import Measure, vetted


def nan_guard(match: Globs = ()) -> Hook:
    """Raises an error that names the origin if a result, loss or gradient is not finite.

    The values and gradients of the vertices in `match` must be finite too, even if they are later
    discarded. `-inf` in an array is allowed, as a mask. A training step that raises changes
    nothing.
    """
    return MeasuringHook(Measure(vetted, is_strict=True), match)


def trace(
    match: Globs = "*", *, logger: logging.Logger | None = None, level: int = logging.INFO
) -> Hook:
    """Logs `forward NAME ...` and `backward NAME ...`, by default to `graphad.trace`."""
    log = logger or logging.getLogger("graphad.trace")

    def report(which: str, vertex: Vertex, array: Array) -> None:
        log.log(level, f"{which} {vertex.name} {vertex.op} {array.shape} {_summary(array)}")

    return Hook(partial(report, "forward"), partial(report, "backward"), match)


def _summary(array: Array) -> str:
    array = as_ordered(array)
    finite = array[np.isfinite(array)].astype("float64")
    parts = [f"non-finite={array.size - finite.size}"] if finite.size < array.size else []
    if finite.size:
        with np.errstate(all="ignore"):
            figures = finite.min(), finite.mean(), finite.max(), np.sqrt(np.sum(finite**2))
        parts.insert(0, "min={:.4g} mean={:.4g} max={:.4g} norm={:.4g}".format(*figures))
    return " ".join(parts)
