"""Sizes that pass through floats, as in `int(length * 1.5)` and `ceil(length / 7)`.

Each such float is a vertex, beside which its exact value is kept. Its cast to integers is a size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.ir.sizes import Dim, Size
from graphad.onnx.bounds import is_at_least
from graphad.onnx.reading import files
from graphad.onnx.reading.limits import short
from graphad.onnx.reading.use import Use
from graphad.onnx.reading.values import SMALL, Value, unnamed

FINEST = 1024  # the denominator up to which floats are taken to be exact


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: Dim = 1  # above zero

    @property
    def is_exact(self) -> bool:
        """A float holds any other only well enough to be rounded to a whole number."""
        return isinstance(self.bottom, int) and FINEST % self.bottom == 0


def ratio_of(number: Any) -> Ratio | None:
    """A size, or a number that is a fraction in floats as well."""
    if isinstance(number, Size):
        return Ratio(number)
    is_plain = math.isfinite(number) and abs(number) < 2**24
    ratio = Ratio(*number.as_integer_ratio()) if is_plain else None
    return ratio if ratio and ratio.is_exact else None


def _divided(a: Ratio, b: Ratio) -> Ratio | None:
    return Ratio(a.top * b.bottom, a.bottom * b.top) if is_at_least(b.top, 1) else None


_ROUNDINGS: dict[str, Callable[..., Ratio | None]] = {
    "Floor": lambda a: Ratio(a.top // a.bottom),
    "Ceil": lambda a: Ratio((a.top + a.bottom - 1) // a.bottom),
    "Abs": lambda a: a if is_at_least(a.top, 0) else None,
    "Sign": lambda a: Ratio(1) if is_at_least(a.top, 1) else None,
}
_ARITHMETIC: dict[str, Callable[..., Ratio | None]] = {
    "Add": lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    "Sub": lambda a, b: Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom),
    "Mul": lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom),
    "Div": _divided,
}


def result_of(use: Use) -> Array | None:
    """The node's result as an array of ratios, if it is such a float or a cast of one."""
    if use.op not in ("Cast", *_ROUNDINGS, *_ARITHMETIC):
        return None
    kind = files.kind_of(use.attribute("to"), "its result") if use.op == "Cast" else ""
    kept, values = use.scope.reader.ratios, use.all()
    is_start = kind.startswith("float") and getattr(values[0], "dtype", None) is np.dtype(object)
    if kind == "bool" or not (is_start or any(_kept(kept, each) is not None for each in values)):
        return None
    arrays = [array for each in values if (array := _ratios(kept, each)) is not None]
    if len(arrays) < len(values) or len({each.shape for each in arrays if each.size != 1}) > 1:
        return None
    spread = np.broadcast_arrays(*arrays)
    items = [_item(use.op, kind, *each) for each in zip(*(a.flat for a in spread), strict=True)]
    return _array(items, spread[0].shape)


def _item(op: str, kind: str, *given: Ratio) -> Ratio | None:
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*given) if all(each.is_exact for each in given) else None
    if op in _ROUNDINGS:
        return _ROUNDINGS[op](*given)
    if kind != "int64" or given[0].bottom == 1:
        return given[0]
    return _ROUNDINGS["Floor"](*given) if is_at_least(given[0].top, 0) else None


def _kept(kept: dict[Vertex, Array], value: Value) -> Array | None:
    return kept.get(unnamed(value)) if isinstance(value, Vertex) else None


def _ratios(kept: dict[Vertex, Array], value: Value) -> Array | None:
    if isinstance(value, np.ndarray) and value.size <= SMALL:
        return _array(list(map(ratio_of, value.ravel().tolist())), value.shape)
    return _kept(kept, value)


def _array(items: list[Ratio | None], shape: tuple[int, ...]) -> Array | None:
    ratios = [Ratio(short(each.top), short(each.bottom)) for each in items if each]
    return np.array(ratios, object).reshape(shape) if len(ratios) == len(items) else None
