"""What the solvers share: states as one vector, gated work, and Jacobians."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from graphad.ir.dtypes import FLOAT64, INT64
from graphad.ir.function import Function, closed_since
from graphad.ir.leaves import full, iota, placeholder_like, zeros_like
from graphad.ir.node import Node, apart, size_of, stamped
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.loops import only_if
from graphad.ir.primitives.pairs import from_pairs, to_pairs
from graphad.ir.primitives.reductions import reduce, total
from graphad.ir.transforms.jacobians import for_each_unit


def number(value: float) -> Node:
    return full(value=value, shape=(), dtype=FLOAT64)


def count(value: int) -> Node:
    return full(value=value, shape=(), dtype=INT64)


def packed(parts: Sequence[Node]) -> Node:
    reals = [p.cast(to_pairs(x), dtype=FLOAT64) for x in parts]
    return views.concat(*(views.reshape(x, shape=(size_of(x),)) for x in reals), axis=0)


def unpacked(vectors: Node, like: Sequence[Node]) -> list[Node]:
    """The parts that lie along the last axis."""
    shapes, last = [to_pairs(x).shape for x in like], vectors.ndim - 1
    sizes = [size_of(to_pairs(x)) for x in like]
    parts = []
    for x, shape, size, start in zip(like, shapes, sizes, accumulate([0, *sizes]), strict=False):
        part = views.reshape(
            views.narrow(vectors, last, start, size), shape=(*vectors.shape[:-1], *shape)
        )
        parts.append(from_pairs(p.cast(part, dtype=x.dtype.real), x.dtype))
    return parts


def when(condition: Node, build: Callable[[], Sequence[Node]]) -> list[Node]:
    """What `build` gives, or else zeros for which nothing has run."""
    with apart() as start:
        function, outer = closed_since(start, build())
    return only_if(condition, function, outer)


def pushed(function: Function, args: Sequence[Node], tangents: Sequence[Node | None]) -> Node:
    """The tangent of its one result, for a solver's own use."""
    with stamped(tapping=False, is_reversing=False):
        return function.jvp(args, tangents)[0] or zeros_like(function.results[0])


def jacobian_of(function: Function, args: Sequence[Node]) -> Node:
    """Of its one result, by its first argument."""
    seed = placeholder_like(args[0])
    column = pushed(function, args, [seed, *[None] * (len(args) - 1)])
    return views.permute(for_each_unit([column], [seed])[0], [1, 0])


def largest(x: Node) -> Node:
    return reduce(x, kind="max", axes=tuple(range(x.ndim)))


def anywhere(mask: Node) -> Node:
    return total(p.cast(mask, dtype=INT64)) > 0


def finite_or(x: Node, otherwise: float) -> Node:
    return p.where(p.is_finite(x), x, otherwise)


def irregular(x: Node, salt: float = 0) -> Node:
    """A direction that no symmetry cancels, and as large as `x` element by element."""
    places = p.cast(iota(length=size_of(x)), dtype=x.dtype) + salt * math.e
    size = finite_or(p.absolute(x), 0)
    size = p.where(size > 0, size, p.where(largest(size) > 0, largest(size), 1))
    return size * views.reshape(0.6 + 0.4 * p.sin(2.4 * places + 1), shape=x.shape)
