"""Ops that users define in Python, with or without derivative rules of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from graphad.ops.custom.composed import ComposedOp
from graphad.ops.custom.definition import CustomOp, Function
from graphad.ops.custom.external import ExternalOp


def op(function: Function) -> CustomOp:
    """Decorates a function of vertices so that specs can call it by name.

    To define its derivative, decorate a rule with `@f.reverse` or `@f.forward`. An op with a rule
    must receive every parameter and input that it uses as an argument.
    """
    return ComposedOp(function)


@overload
def external(function: Function, /) -> CustomOp: ...
@overload
def external(*, shape: Function | None = None) -> Callable[[Function], CustomOp]: ...


def external(function: Function | None = None, /, *, shape: Function | None = None) -> Any:
    """Wraps a function of NumPy arrays as an op.

    Define its derivatives with `@f.reverse` and `@f.forward`. These rules take NumPy arrays too.

    Args:
        shape: Computes the result's shape from the shapes of the arrays. Without it, the function
            must be elementwise, and its arrays are broadcast together.
    """
    if function is None:
        return lambda function: ExternalOp(function, shape)
    return ExternalOp(function, shape)
