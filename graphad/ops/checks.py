"""Checks of arguments that many ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphad.errors import OpError
from graphad.ir.dtypes import INT64
from graphad.ir.leaves import constant
from graphad.ir.node import Node
from graphad.ir.sizes import Dim, Shape, is_below

Axes: TypeAlias = int | Sequence[int] | None


def one_axis(axis: int, shape: Shape, extra: int = 0) -> int:
    """The axis counted from the front, in a shape that is about to gain `extra` axes."""
    ndim = len(shape) + extra
    if not -ndim <= axis < ndim:
        hint = f"The axes go from {-ndim} to {ndim - 1}." if ndim else ""
        raise OpError(f"asks for axis {axis} of an array of shape {shape}", hint)
    return axis % ndim


def some_axes(axis: Axes, shape: Shape, extra: int = 0) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    axes = [one_axis(each, shape, extra) for each in ([axis] if isinstance(axis, int) else axis)]
    if len(set(axes)) < len(axes):
        raise OpError(f"names an axis twice in {axes}")
    return tuple(axes)


def sorted_axes(axis: Axes, shape: Shape) -> tuple[int, ...]:
    return tuple(sorted(some_axes(axis, shape)))


def as_shape(shape: Dim | Sequence[Dim]) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if any(is_below(size, 0) for size in sizes):
        raise OpError(f"has a negative size in the shape {list(sizes)}")
    return sizes


def at_least(bound: int, **values: Dim) -> None:
    for name, value in values.items():
        if is_below(value, bound):
            raise OpError(f"has {name}={value}, which must be at least {bound}")


def at_most(bound: int, **values: int) -> None:
    """For an argument that an op unrolls."""
    for name, value in values.items():
        if value > bound:
            raise OpError(f"has {name}={value}, which can be at most {bound:,}")


def laid_out(x: Node, layout: str, op: str) -> None:
    """Requires as many axes as `layout` names; `...` stands for any more."""
    names = layout.split(", ")
    if x.ndim < len(names) - 1 if "..." in names else x.ndim != len(names):
        raise OpError(f"gives {op} an array of shape {x.shape}", f"{op} takes [{layout}].")


def integers(x: Node, what: str) -> Node:
    if 0 in x.shape and x.prim is constant:  # an empty list has no dtype of its own
        return constant(data=x.attrs["data"], dtype=INT64)
    if x.dtype is not INT64:
        raise OpError(
            f"needs integers for {what}, but they are {x.dtype}",
            "Declare the input with dtype: int, or use cast(x, int).",
        )
    return x


def same_shape(a: Node, b: Node, op: str) -> None:
    if a.shape != b.shape:
        raise OpError(
            f"gives {op} the shapes {a.shape} and {b.shape}, which must be equal",
            "A loss never broadcasts. Reshape or index one of them, as in x[:, 0].",
        )
