"""Optimisers, schedules and groups as checked calls, which a spec can spell."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from graphad.errors import GraphadError, abridge, did_you_mean, listing
from graphad.system.attributes import Fixed, Hiding

# What an argument must be, in words, and the test of it.
Demand = tuple[str, Callable[[Any], bool]]


def number(low: float = 0, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda n: isinstance(n, Real) and not isinstance(n, bool) and low <= float(n) < high


def pair(each: Callable[[Any], bool], *, rising: bool = False) -> Callable[[Any], bool]:
    return lambda v: (
        isinstance(v, tuple) and len(v) == 2 and all(map(each, v)) and (not rising or v[0] <= v[1])
    )


def optional(demand: Demand) -> Demand:
    return demand[0], lambda value: value is None or demand[1](value)


AMOUNT: Demand = "a number, 0 or more", number()
POSITIVE: Demand = "a number above 0", number(math.ulp(0))
SHARE: Demand = "a number from 0 to below 1", number(0, 1)
COUNT: Demand = "a whole number, 1 or more", lambda n: number(1)(n) and n % 1 == 0
FLAG: Demand = "true or false", lambda value: isinstance(value, bool)


class Call(Hiding, Fixed):
    """One of the functions of `ga.optim`, with all its arguments."""

    DEMANDS: ClassVar[Mapping[str, Demand]] = {}  # an argument that is not listed is an amount
    _INTERNAL: ClassVar[tuple[str, ...]] = "name", "arguments", "DEMANDS"
    _REMEDY = "Make another with the functions of ga.optim. To change a rate, set trainer.lr."

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self._name, self._arguments = name, {k: _frozen(v) for k, v in arguments.items()}
        for key, value in self.arguments.items():
            wanted, fits = self.DEMANDS.get(key, AMOUNT)
            if not fits(value):
                given = abridge(repr(value), 60)
                raise GraphadError(f"{self.name} needs {wanted} for '{key}', not {given}")

    @property
    def name(self) -> str:
        return self._name

    @property
    def arguments(self) -> Mapping[str, Any]:
        return MappingProxyType(self._arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and described(self) == described(other)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"


def _frozen(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def described(value: Any) -> Any:
    """As plain data, in which a call is `{"name": ..., "arguments": {...}}`."""
    if isinstance(value, Call):
        arguments = {key: described(each) for key, each in value.arguments.items()}
        return {"name": value.name, "arguments": arguments}
    value = _frozen(value)
    return list(map(described, value)) if isinstance(value, tuple) else value


def makers() -> dict[str, Callable[..., Call]]:
    from graphad import optim

    return {key: f for key in optim.__all__ if inspect.isfunction(f := getattr(optim, key))}


def rebuilt(value: Any) -> Any:
    """The inverse of `described`."""
    if isinstance(value, list):
        return list(map(rebuilt, value))
    if not isinstance(value, Mapping):
        return value
    name, known = str(value.get("name")), makers()
    if name not in known:
        raise GraphadError(f"there is no optimiser '{name}'", did_you_mean(name, known))
    if not isinstance(given := value.get("arguments", {}), Mapping):
        raise GraphadError(f"the arguments of {name} must be a mapping")
    arguments = {key: rebuilt(each) for key, each in given.items()}
    return known[name](**bound(name, [], arguments))


def bound(name: str, args: list[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by name."""
    signature = inspect.signature(makers()[name])
    try:
        arguments = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        hint = f"Its arguments are {listing(signature.parameters)}."
        raise GraphadError(f"{name} is called wrongly: {error}", hint) from None
    rest = (key for key, each in signature.parameters.items() if each.kind == each.VAR_KEYWORD)
    extra: dict[str, Any] = arguments.pop(next(rest, ""), {})
    return arguments | extra


def require(settings: Mapping[str, Any], demands: Mapping[str, Demand]) -> None:
    for key, (wanted, fits) in demands.items():
        if not fits(settings[key]):
            raise GraphadError(f"'{key}' must be {wanted}, not {settings[key]!r}")


class UnknownArgumentError(GraphadError):
    """`key` is the keyword, so that a spec can point at it."""

    key: str


def refuse_unknown(name: str, given: Mapping[str, Any], known: list[str]) -> None:
    for key in (key for key in given if key not in known):
        error = UnknownArgumentError(f"{name} has no argument '{key}'", did_you_mean(key, known))
        error.key = key
        raise error
