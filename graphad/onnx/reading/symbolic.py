"""ONNX's arithmetic on formulas of sizes, also through floats, as in `ceil(length / 7)`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphad.ir.sizes import Dim, Size
from graphad.onnx.bounds import is_at_least
from graphad.onnx.reading.limits import bounded

_FINEST = 1024  # the denominator up to which floats are taken to be exact


class Undecided(Exception):
    """No formula gives the result for all data."""


def _provided(is_proved: bool, result: Any) -> Any:
    if not is_proved:
        raise Undecided
    return result


def _less(a: Dim, b: Dim) -> Any:
    return not is_at_least(a, b) and _provided(is_at_least(b, a + 1), True)


def _larger(a: Dim, b: Dim) -> Any:
    return a if is_at_least(a, b) else _provided(is_at_least(b, a), b)


def _quotient(a: Dim, b: Dim) -> Any:
    """ONNX rounds towards zero, and a size rounds down."""
    return _provided(a // b * b == a or (is_at_least(a, 0) and is_at_least(b, 0)), a // b)


ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _quotient,
    "Mod": lambda a, b: a - a // b * b,
    "fmod": lambda a, b: a - _quotient(a, b) * b,
    "Abs": lambda a: _larger(a, -a),
    "Max": lambda *sizes: functools.reduce(_larger, sizes),
    "Min": lambda *sizes: -functools.reduce(_larger, (-size for size in sizes)),
    "Equal": lambda a, b: not (_less(a, b) or _less(b, a)),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: not _less(b, a),
    "GreaterOrEqual": lambda a, b: not _less(a, b),
}


@dataclass
class Ratio:
    """The exact value of a float."""

    top: Dim
    bottom: Dim = 1  # above zero

    def __post_init__(self) -> None:
        self.top, self.bottom = bounded(self.top), bounded(self.bottom)

    @property
    def is_exact(self) -> bool:
        """Whether the float equals it. Any other is only close enough to round to an integer."""
        return isinstance(self.bottom, int) and _FINEST % self.bottom == 0


def ratio_of(number: Any) -> Ratio | None:
    """For a size, or for a number that a float holds exactly."""
    if isinstance(number, Size):
        return Ratio(number)
    is_plain = math.isfinite(number) and abs(number) < 2**24 and number * _FINEST % 1 == 0
    return Ratio(*number.as_integer_ratio()) if is_plain else None


def _of_exact(function: Callable[[Ratio, Ratio], Ratio]) -> Callable[..., Any]:
    return lambda a, b: function(*_provided(a.is_exact and b.is_exact, (a, b)))


def _divided(a: Ratio, b: Ratio) -> Any:
    return _provided(is_at_least(b.top, 1), Ratio(a.top * b.bottom, a.bottom * b.top))


def truncated(a: Ratio) -> Any:
    """Its cast to an integer."""
    return _provided(a.bottom == 1 or is_at_least(a.top, 0), a.top // a.bottom)


ON_RATIOS: dict[str, Callable[..., Any]] = {
    "Add": _of_exact(lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)),
    "Sub": _of_exact(lambda a, b: Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom)),
    "Mul": _of_exact(lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom)),
    "Div": _of_exact(_divided),
    "Cast": lambda a: a,
    "Floor": lambda a: Ratio(a.top // a.bottom),
    "Ceil": lambda a: Ratio((a.top + a.bottom - 1) // a.bottom),
    "Abs": lambda a: _provided(is_at_least(a.top, 0), a),
    "Sign": lambda a: _provided(is_at_least(a.top, 1), Ratio(1)),
}
