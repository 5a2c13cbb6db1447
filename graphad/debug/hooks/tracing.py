"""A hook that logs each vertex in each pass."""

from __future__ import annotations

import logging

import numpy as np

from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.hooks import Globs, Hook, HookFunction


def trace(
    match: Globs = "*", *, logger: logging.Logger | None = None, level: int = logging.INFO
) -> Hook:
    """Logs `forward NAME ...` and `backward NAME ...`, by default to `graphad.trace`."""
    log = logger or logging.getLogger("graphad.trace")

    def reporter(which: str) -> HookFunction:
        def report(vertex: Vertex, array: Array) -> None:
            log.log(
                level, "%s %s %s %s %s", which, vertex.name, vertex.op, array.shape, _summary(array)
            )

        return report

    return Hook(reporter("forward"), reporter("backward"), match)


def _summary(array: Array) -> str:
    finite = array[np.isfinite(array)].astype("float64")
    parts = [f"non-finite={array.size - finite.size}"] if finite.size < array.size else []
    if finite.size:
        with np.errstate(all="ignore"):
            figures = finite.min(), finite.mean(), finite.max(), np.sqrt(np.sum(finite**2))
        parts.insert(0, "min={:.4g} mean={:.4g} max={:.4g} norm={:.4g}".format(*figures))
    return " ".join(parts)
