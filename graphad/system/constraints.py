"""Constraints on the settings that a caller passes, such as a count or a fraction."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import Any

from graphad.errors import GraphadError, did_you_mean

# What a value must be, in words, and the test of it.
Constraint = tuple[str, Callable[[Any], bool]]


def number(low: float = 0, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda n: isinstance(n, Real) and not isinstance(n, bool) and low <= float(n) < high


def optional(constraint: Constraint) -> Constraint:
    return constraint[0], lambda value: value is None or constraint[1](value)


POSITIVE: Constraint = "a number above 0", number(math.ulp(0))
SHARE: Constraint = "a number from 0 to below 1", number(0, 1)
COUNT: Constraint = "a whole number, 1 or more", lambda n: number(1)(n) and n % 1 == 0
FLAG: Constraint = "true or false", lambda value: isinstance(value, bool)


def require(settings: Mapping[str, Any], constraints: Mapping[str, Constraint]) -> None:
    for key, (wanted, fits) in constraints.items():
        if not fits(settings[key]):
            raise GraphadError(f"'{key}' must be {wanted}, not {settings[key]!r}")


class UnknownArgumentError(GraphadError):
    """`key` is the keyword, so that a spec can point at it."""

    key: str


def refuse_unknown(name: str, given: Iterable[str], known: Collection[str]) -> None:
    for key in (key for key in given if key not in known):
        error = UnknownArgumentError(f"{name} has no argument '{key}'", did_you_mean(key, known))
        error.key = key
        raise error
