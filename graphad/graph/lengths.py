"""The lengths of axes that a slice may have cut short: `x[:5]` has 3 rows if `x` has.

To shapes and options such a length is the written number. In arithmetic it is the true one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from graphad.errors import GraphadError


class Length(int):
    """`count` makes the vertex that has its value for the data."""

    count: Callable[[], Any]

    def __new__(cls, written: int, count: Callable[[], Any]) -> Length:
        length = super().__new__(cls, written)
        length.count = count
        return length

    def __float__(self) -> float:
        raise GraphadError(
            f"this length comes from a slice, and is less than {int(self)} if the data is short",
            "Compute on it with operators and graphad's ops, as in ga.sqrt(n). "
            "If the data is always long enough, write int(n).",
        )

    def __neg__(self) -> Any:
        return 0 - self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def counted(value: Any) -> Any:
    return value.count() if isinstance(value, Length) else value


def _arithmetic(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(a: Any, b: Any) -> Any:
        is_whole = isinstance(a, int) and isinstance(b, int)
        if is_whole and type(written := apply(int(a), int(b))) is int:
            return Length(written, lambda: apply(counted(a), counted(b)))
        return apply(counted(a), counted(b))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _method = _arithmetic(getattr(operator, _name))
    setattr(Length, f"__{_name}__", _method)
    setattr(Length, f"__r{_name}__", lambda self, other, method=_method: method(other, self))
