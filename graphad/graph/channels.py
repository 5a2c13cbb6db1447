"""What an op uses to say how its channels map, so that edits can change widths.

Every position on an axis has a label. Joined labels form a class, which is kept, dropped or copied
whole. A position also has a seam, which is glued if a copy may not come between it and the next.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from graphad.graph.vertex import OPS, Vertex
from graphad.ir.leaves import Data
from graphad.ir.node import Array
from graphad.ir.sizes import Dim, Size

GLUED = 0


@dataclass(frozen=True, eq=False)
class Axis:
    rows: Array  # a label and a seam for each position; none if the data gives the size
    is_fixed: bool = False  # known from the start never to change
    weight: tuple[Vertex, int] | None = None  # a parameter's axis, whose zeros are zeros here

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> Axis:
        return Axis(self.rows[part], self.is_fixed, self.weight)

    def tiled(self, times: int) -> Axis:
        """The whole axis several times over, as gates and groups have it."""
        return Axis(np.tile(self.rows, (times, 1)), self.is_fixed, self.weight)

    def repeated(self, times: int) -> Axis:
        """Each position as a block of several, as heads and flattened images have it."""
        rows = np.repeat(self.rows, times, axis=0)
        rows.reshape(len(self), times, 2)[:, :-1, 1] = GLUED
        return Axis(rows, self.is_fixed, self.weight)


class Resized(Protocol):
    """The axes after an edit."""

    def size(self, axis: Axis) -> int: ...


Follower = Callable[[Resized], Any]


class Opaque(Exception):
    """A rule does not cover this call, so no width may change at it."""


class Ties:
    """All that the ops of one graph have declared."""

    def __init__(self) -> None:
        self.count = GLUED + 1
        self.axes: dict[Vertex, Any] = {}  # a list of them, or a tuple of lists
        self.joined: list[tuple[Array, Array]] = []
        self.pins: dict[int, tuple[Vertex, str]] = {}  # by label, with the reason
        self.sums: list[tuple[Vertex, Axis, tuple[Vertex, int] | None]] = []
        self.followers: dict[Vertex, dict[str, Follower]] = {}


class Use:
    """One vertex, as its op's rule sees it."""

    def __init__(self, ties: Ties, vertex: Vertex) -> None:
        self.ties, self.vertex = ties, vertex

    def __getitem__(self, key: str) -> Any:
        """An argument, or its default."""
        arguments: Mapping[str, Any] = self.vertex.arguments
        return (
            arguments[key] if key in arguments else self.vertex.definition.parameters[key].default
        )

    def axes(self, key: str) -> list[Axis]:
        value = self[key]
        if isinstance(value, Vertex) and not value.type.parts:
            return list(self.ties.axes[value])
        if isinstance(value, Data):
            return [self.fixed(n, "has a constant of that width") for n in value.array.shape]
        if isinstance(value, Vertex | tuple):
            raise Opaque
        return []

    def free(self, size: Dim) -> Axis:
        """An axis with labels of its own."""
        if isinstance(size, Size) or not size:
            return self.fixed(size)
        start, self.ties.count = self.ties.count, self.ties.count + 2 * size
        return Axis(np.arange(start, self.ties.count).reshape(size, 2))

    def fixed(self, size: Dim, reason: str = "") -> Axis:
        label, self.ties.count = self.ties.count, self.ties.count + 2
        self.ties.pins[label] = self.vertex, reason or f"cannot change it through {self.vertex.op}"
        rows = np.empty((0 if isinstance(size, Size) else size, 2), np.int64)
        rows[:] = label, label + 1
        return Axis(rows, is_fixed=True)

    def pin(self, *axes: Axis, reason: str = "") -> None:
        for axis in axes:
            if not axis.is_fixed:
                self.ties.joined.append((axis.rows, self.fixed(len(axis), reason).rows))

    def join(self, first: Axis, *others: Axis) -> Axis:
        """Makes the axes equal, position for position."""
        for other in others:
            if len(other) != len(first):
                self.pin(first, other)
            elif other.rows is not first.rows and not (other.is_fixed and first.is_fixed):
                self.ties.joined.append((first.rows, other.rows))
        chosen = next((axis for axis in others if axis.is_fixed), first)
        return Axis(chosen.rows, chosen.is_fixed)

    def broadcast(self, operands: Sequence[Sequence[Axis]]) -> list[Axis]:
        """The result's axes under NumPy's rules."""
        result = []
        for place, size in enumerate(self.vertex.type.shape, -len(self.vertex.type.shape)):
            axes = [each[place] for each in operands if len(each) >= -place]
            spread = [a for a in axes if len(a) == 1 and (size != 1 or a.is_fixed)]
            self.pin(*spread, reason="broadcasts it")
            whole = [axis for axis in axes if axis not in spread]
            result.append(self.join(*whole) if whole else self.fixed(size))
        return result

    def lay(self, key: str, *axes: Axis) -> list[Axis]:
        """Joins the first axes of an argument, if given, with these, and pins its others."""
        own = self.axes(key)
        for pair in zip(own, axes, strict=False):
            self.join(*pair)
        self.pin(*own[len(axes) :])
        return own

    def sums(self, axis: Axis, weights: Axis | None = None) -> None:
        """It adds up along the axis. Only zeros in `weights` can hide new channels from that."""
        if not axis.is_fixed:
            hider = None if weights is None else weights.weight or axis.weight
            self.ties.sums.append((self.vertex, axis, hider))

    def follows(self, key: str, rule: Axis | Follower) -> None:
        """After an edit, the argument is the size of that axis, or what the rule gives."""
        follower = (lambda after: after.size(rule)) if isinstance(rule, Axis) else rule
        self.ties.followers.setdefault(self.vertex, {})[key] = follower

    def follows_shape(self, axes: Sequence[Axis]) -> list[Axis]:
        """The same for `shape`, in which -1 and the sizes from the data stay."""
        given = self["shape"] if isinstance(self["shape"], tuple) else (self["shape"],)
        pairs = list(zip(given, axes, strict=True))
        self.follows(
            "shape",
            lambda after: tuple(n if n == -1 or a.is_fixed else after.size(a) for n, a in pairs),
        )
        return list(axes)

    def traced(self) -> Any:
        """The result's axes as the op's primitives give them."""
        raise Opaque


Rule = Callable[[Use], Any]


def channels(*ops: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """Declares the rule that gives these ops' result axes, in place of tracing their primitives."""

    def register(rule: Rule) -> Rule:
        for function in ops:
            OPS[function.__name__.rstrip("_")].channels = rule
        return rule

    return register
