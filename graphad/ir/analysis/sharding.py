"""How each primitive can be computed from parts of its arguments.

An array's form on a rank is an axis, of which the rank holds its own stretch; or "sum", "max" or
"min", for a partial result that the other ranks' complete; or None, for the whole array. Any axis
whose length is a multiple of the batch can be cut, so no rule needs to know what an axis means.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphad.ir.node import (
    Node,
    in_programs,
    shape_of,
    size_of,
)
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.marks import after, pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import Walks, concat, reshape, scatter_view, view
from graphad.ir.rules import Family, Rules

Form: TypeAlias = int | str | tuple[Any, ...] | None  # a loop has one for each result
SUM = "sum"


class Sharding(NamedTuple):
    """The primitive gives this form of its result from these forms of its arguments."""

    args: tuple[Form, ...]
    result: Form


def shardings(node: Node, rows: int) -> list[Sharding]:
    """Those that cut a batch of `rows`. A primitive without any takes whole arguments."""

    def is_even(sharding: Sharding) -> bool:
        pairs = zip((node, *node.args), (sharding.result, *sharding.args), strict=True)
        cut = ((x, axis) for x, axis in pairs if isinstance(axis, int) and not x.is_tuple)
        return all(shape_of(x)[axis] % rows == 0 for x, axis in cut)

    return list(filter(is_even, SHARDING[node.prim](node)))


def on_rows(node: Node, args: Sequence[Node]) -> Node:
    """The node, which is a sum over the rows, on arguments that hold only some of them."""
    attrs = dict(node.attrs)
    if node.prim is convolve:
        attrs["form"] = attrs["form"]._replace(image=(args[0].shape[0], *attrs["form"].image[1:]))
    return node.prim(*args, **attrs)


def keeps_sums(node: Node) -> bool:
    """Whether it gives a partial sum when all its arguments are partial sums."""
    if node.prim in (reduce, scatter_view):
        return node.attrs.get("kind", SUM) == SUM and not node.attrs.get("fill")
    is_linear = node.prim in (p.add, p.subtract, p.negative, view, reshape, concat)
    return is_linear and not is_broadcast(node)


def is_broadcast(node: Node) -> bool:
    return node.prim is view and size_of(node) > size_of(node.args[0])


# node -> the shardings to compute it from parts
SHARDING: Rules[Callable[[Node], Iterable[Sharding]]] = Rules(
    "sharding", lambda node: (), "each rank computes it from whole arguments", in_programs
)
SHARDING.declines(Family.SOURCE, Family.COMPOSITE)
SHARDING.declines(Family.OPAQUE)  # a user's function may look at other rows, whatever it claims
SHARDING.declines(Family.LOOP, pick, after)  # whose users follow the parts through these


def _alike(node: Node, axes: Iterable[int]) -> Iterator[Sharding]:
    return (Sharding((axis,) * len(node.args), axis) for axis in axes)


@SHARDING.register(Family.POINTWISE, Family.IDENTITY, in_range)
def _elementwise(node: Node) -> Iterator[Sharding]:
    return _alike(node, range(node.ndim))


@SHARDING.register(Family.MATRIX)
def _matrices(node: Node) -> Iterator[Sharding]:
    stacks = {arg.shape[:-2] for arg in node.args}
    return _alike(node, range(len(stacks.pop()) if len(stacks) == 1 else 0))


@SHARDING.register(concat, cumsum, cumprod, argsort)
def _along_one_axis(node: Node) -> Iterator[Sharding]:
    return _alike(node, (axis for axis in range(node.ndim) if axis != node.attrs["axis"]))


@SHARDING.register(reduce)
def _reduce(node: Node) -> Iterator[Sharding]:
    axes = node.attrs["axes"]
    for axis in range(node.args[0].ndim):
        kept = axis - sum(each < axis for each in axes)
        yield Sharding((axis,), node.attrs["kind"] if axis in axes else kept)


def _straight(node: Node, viewed: Node, base: Node) -> Iterator[tuple[int, int]]:
    """The axes of a view that alone walk the whole of an axis of its base, and those axes."""
    walks: Walks = node.attrs["walks"]
    walked = [walk[0] for walk in walks if walk]
    for axis, walk in enumerate(walks):
        is_alone = walk and walk[1] == 1 and walked.count(walk[0]) == 1
        if walk and is_alone and viewed.shape[axis] == base.shape[walk[0]]:
            yield axis, walk[0]


@SHARDING.register(view)
def _view(node: Node) -> Iterator[Sharding]:
    yield from (Sharding((base,), axis) for axis, base in _straight(node, node, node.args[0]))
    yield from (
        Sharding((None,), axis) for axis, walk in enumerate(node.attrs["walks"]) if not walk
    )


@SHARDING.register(scatter_view)
def _scatter_view(node: Node) -> Iterator[Sharding]:
    return (Sharding((axis,), base) for axis, base in _straight(node, node.args[0], node))


@SHARDING.register(reshape)
def _reshape(node: Node) -> Iterator[Sharding]:
    """Two axes are cut at the same elements if as many elements lie outside each."""
    before, after = shape_of(node.args[0]), shape_of(node)
    for old in range(len(before)):
        for new in range(len(after)):
            if math.prod(before[:old]) == math.prod(after[:new]):
                yield Sharding((old,), new)


@SHARDING.register(contract)
def _contract(node: Node) -> Iterator[Sharding]:
    (a, b), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    left = a.ndim - inner
    yield from _alike(node, range(batch))
    yield from (Sharding((axis, None), axis) for axis in range(batch, left))
    yield from (
        Sharding((None, batch + inner + i), left + i) for i in range(b.ndim - batch - inner)
    )
    yield from (Sharding((left + i, batch + i), SUM) for i in range(inner))


@SHARDING.register(convolve)
def _convolve(node: Node) -> Iterator[Sharding]:
    by_result = {"output": Sharding((0, None), 0), "image": Sharding((None, 0), 0)}
    yield by_result.get(node.attrs["gives"], Sharding((0, 0), SUM))


@SHARDING.register(gather)
def _gather(node: Node) -> Iterator[Sharding]:
    table, indices = node.args
    yield from (Sharding((None, axis), axis) for axis in range(indices.ndim))
    yield from (Sharding((axis, None), axis + indices.ndim - 1) for axis in range(1, table.ndim))


@SHARDING.register(scatter)
def _scatter(node: Node) -> Iterator[Sharding]:
    count = node.args[1].ndim
    yield from (Sharding((axis, axis), SUM) for axis in range(count))
    yield from (Sharding((axis + count - 1, None), axis) for axis in range(1, node.ndim))
