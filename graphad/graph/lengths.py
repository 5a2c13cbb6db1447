"""The length of an axis that a slice may have cut short: `x[:5]` has 3 rows if `x` has.

To shapes and options it is the written number. In arithmetic it is the true one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from graphad.errors import GraphadError
from graphad.ir.sizes import Size


@functools.total_ordering
class Length:
    """`count` makes the vertex that has its value for the data.

    It is no `int`, which floats and NumPy would take at its written value without asking.
    """

    def __init__(self, written: Any, count: Callable[[], Any]) -> None:
        self.written, self.count = written, count

    def __index__(self) -> int:
        return operator.index(self.written)

    def __repr__(self) -> str:
        return repr(self.written)

    def __hash__(self) -> int:
        return hash(self.written)

    def __eq__(self, other: object) -> Any:
        return self.written == as_written(other) if _is_whole(other) else NotImplemented

    def __lt__(self, other: object) -> Any:
        return self.written < as_written(other) if _is_whole(other) else NotImplemented

    def __float__(self, *_: object, **__: object) -> NoReturn:
        raise GraphadError(
            f"this length comes from a slice, and is less than {self} if the data is short",
            "Compute on it with operators and graphad's ops, as in ga.sqrt(n). "
            "If the data is always long enough, write int(n).",
        )

    __array__ = __array_ufunc__ = __float__

    def __neg__(self) -> Any:
        return Length(-self.written, lambda: -self.count())


def counted(value: Any) -> Any:
    return value.count() if isinstance(value, Length) else value


def as_written(value: Any) -> Any:
    return value.written if isinstance(value, Length) else value


def _is_whole(value: object) -> bool:
    return isinstance(value, int | Size | Length)


def _arithmetic(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(a: Any, b: Any) -> Any:
        is_whole = _is_whole(a) and _is_whole(b) and apply is not operator.truediv
        if is_whole and _is_whole(written := apply(as_written(a), as_written(b))):
            return Length(written, lambda: apply(counted(a), counted(b)))
        return apply(counted(a), counted(b))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _method = _arithmetic(getattr(operator, _name))
    setattr(Length, f"__{_name}__", _method)
    setattr(Length, f"__r{_name}__", lambda self, other, method=_method: method(other, self))
