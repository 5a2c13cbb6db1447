"""Optimisers, schedules and groups as checked calls, which a spec can spell."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from graphad.errors import GraphadError, abridge
from graphad.system.attributes import Fixed, Hiding
from graphad.system.constraints import Constraint, number

_NON_NEGATIVE: Constraint = "a number, 0 or more", number()


class Call(Hiding, Fixed):
    """One of the functions of `ga.optim`, with all its arguments."""

    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {}  # any other argument is non-negative
    _INTERNAL: ClassVar[tuple[str, ...]] = "name", "arguments"
    _REMEDY = "Make another with the functions of ga.optim. To change a rate, set trainer.lr."

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self._name, self._arguments = name, {k: frozen(v) for k, v in arguments.items()}
        for key, value in self.arguments.items():
            wanted, fits = self._CONSTRAINTS.get(key, _NON_NEGATIVE)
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
        return isinstance(other, Call) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"


def frozen(value: Any) -> Any:
    """With tuples for lists and arrays, and Python's numbers for NumPy's."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
