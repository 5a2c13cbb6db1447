"""Hooks that change the gradient of a vertex, and so that of all behind it."""

from __future__ import annotations

import math
from numbers import Real
from typing import cast

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.primitives.pairs import as_complex, as_reals
from graphad.model.hooks import ChangingHook, Globs, Hook


def clip_gradient(match: Globs, *, norm: float | None = None, value: float | None = None) -> Hook:
    """Clips each element of a vertex's gradient to `value`, and then its norm to `norm`."""
    if norm is None and value is None:
        raise GraphadError("clip_gradient needs a limit", "Give it norm= or value=.")
    for name, limit in (("norm", norm), ("value", value)):
        if limit is not None and not _finite(limit, name) > 0:
            raise GraphadError(f"clip_gradient's '{name}' must be above 0, not {limit}")

    def clipped(vertex: Vertex, gradient: Array) -> Array:
        if np.iscomplexobj(gradient):
            return cast(Array, as_complex(clipped(vertex, as_reals(gradient))))
        if value is not None:
            gradient = np.clip(gradient, -value, value)
        largest = float(np.abs(gradient).max(initial=0))
        if norm is None or not 0 < largest < math.inf:
            return gradient
        # In units of the largest element, as the squares of an exploding gradient would overflow.
        unit = gradient / largest
        length = math.sqrt(np.square(unit).sum(dtype="float64"))
        return unit * (norm / length) if length > norm / largest else gradient

    return ChangingHook(backward=clipped, match=match, name="clip_gradient")


def scale_gradient(match: Globs, factor: float) -> Hook:
    """Multiplies a gradient by `factor`."""
    number = _finite(factor, "factor")
    return ChangingHook(backward=lambda _, g: g * number, match=match, name="scale_gradient")


def reverse_gradient(match: Globs, factor: float = 1.0) -> Hook:
    """Multiplies a vertex's gradient by `-factor`, as in adversarial training."""
    number = -_finite(factor, "factor")
    return ChangingHook(backward=lambda _, g: g * number, match=match, name="reverse_gradient")


def _finite(number: object, name: str) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise GraphadError(f"a hook's '{name}' must be a finite number, not {number!r}")
    return float(number)
