"""Ops that users define in Python, with or without derivative rules of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from graphad.ops.custom.composed import ComposedOp
from graphad.ops.custom.definition import CustomOp, Function
from graphad.ops.custom.external import ExternalOp


def op(function: Function) -> CustomOp:
    """Makes a function of vertices an op, which specs can call by its name.

    Without rules it is a block. With a `forward` or a `reverse` rule, also written with ops, it is
    one vertex, and must get all that it uses as arguments.
    """
    return ComposedOp(function)


@overload
def external(function: Function, /) -> CustomOp: ...
@overload
def external(*, shape: Function | None = None) -> Callable[[Function], CustomOp]: ...


def external(function: Function | None = None, /, *, shape: Function | None = None) -> Any:
    """Makes a function of NumPy arrays an op, whose rules take NumPy arrays too.

    `shape` gives the result's shape from those of the arrays. Without it, the function must work
    element by element, and its arrays are broadcast together.
    """
    if function is None:
        return lambda function: ExternalOp(function, shape)
    return ExternalOp(function, shape)
