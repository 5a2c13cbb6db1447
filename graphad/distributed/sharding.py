"""The ways in which each primitive can be computed from parts of its arguments.

An array's form on a rank is an axis, of which the rank holds its own stretch; or "sum", "max" or
"min", for a partial result that the other ranks' complete; or None, for the whole array. Any axis
whose length is a multiple of the batch can be cut, so no rule needs to know what an axis means.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from graphad.ir.analysis.cost import shape_of, size_of
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.views import Walks

Form: TypeAlias = int | str | tuple[Any, ...] | None  # a loop has one for each result
SUM = "sum"


class Way(NamedTuple):
    """The primitive gives this form of its result from these forms of its arguments."""

    args: tuple[Form, ...]
    result: Form


def ways(node: Node, rows: int) -> list[Way]:
    """Those that cut a batch of `rows`. A primitive without any takes whole arguments.

    So does a user's NumPy function, which may look at other rows whatever it claims.
    """
    rule = _RULES.get(node.prim.name)
    if p.is_pointwise(node):
        rule = _elementwise
    elif node.prim.takes_matrices:
        rule = _matrices

    def is_even(way: Way) -> bool:
        pairs = zip((node, *node.args), (way.result, *way.args), strict=True)
        cut = ((x, axis) for x, axis in pairs if isinstance(axis, int) and x.dtype != "tuple")
        return all(shape_of(x)[axis] % rows == 0 for x, axis in cut)

    return list(filter(is_even, rule(node))) if rule else []


def keeps_sums(node: Node) -> bool:
    """Whether it gives a partial sum when all its arguments are partial sums."""
    name = node.prim.name
    if name == "view":
        return not is_broadcast(node)
    if name in ("reduce", "scatter_view"):
        return node.attrs.get("kind", SUM) == SUM and not node.attrs.get("fill")
    return name in ("add", "subtract", "negative", "reshape", "concat")


def is_broadcast(node: Node) -> bool:
    return node.prim.name == "view" and size_of(node) > size_of(node.args[0])


def _alike(node: Node, axes: Iterable[int]) -> Iterator[Way]:
    return (Way((axis,) * len(node.args), axis) for axis in axes)


def _elementwise(node: Node) -> Iterator[Way]:
    return _alike(node, range(node.ndim))


def _matrices(node: Node) -> Iterator[Way]:
    stacks = {arg.shape[:-2] for arg in node.args}
    return _alike(node, range(len(stacks.pop()) if len(stacks) == 1 else 0))


def _along_one_axis(node: Node) -> Iterator[Way]:
    return _alike(node, (axis for axis in range(node.ndim) if axis != node.attrs["axis"]))


def _reduce(node: Node) -> Iterator[Way]:
    axes = node.attrs["axes"]
    for axis in range(node.args[0].ndim):
        kept = axis - sum(each < axis for each in axes)
        yield Way((axis,), node.attrs["kind"] if axis in axes else kept)


def _straight(node: Node, viewed: Node, base: Node) -> Iterator[tuple[int, int]]:
    """The axes of a view that alone walk the whole of an axis of its base, and those axes."""
    walks: Walks = node.attrs["walks"]
    walked = [walk[0] for walk in walks if walk]
    for axis, walk in enumerate(walks):
        is_alone = walk and walk[1] == 1 and walked.count(walk[0]) == 1
        if walk and is_alone and viewed.shape[axis] == base.shape[walk[0]]:
            yield axis, walk[0]


def _view(node: Node) -> Iterator[Way]:
    yield from (Way((base,), axis) for axis, base in _straight(node, node, node.args[0]))
    yield from (Way((None,), axis) for axis, walk in enumerate(node.attrs["walks"]) if not walk)


def _scatter_view(node: Node) -> Iterator[Way]:
    return (Way((axis,), base) for axis, base in _straight(node, node.args[0], node))


def _reshape(node: Node) -> Iterator[Way]:
    """Two axes are cut at the same elements if as many elements lie outside each."""
    before, after = shape_of(node.args[0]), shape_of(node)
    for old in range(len(before)):
        for new in range(len(after)):
            if math.prod(before[:old]) == math.prod(after[:new]):
                yield Way((old,), new)


def _contract(node: Node) -> Iterator[Way]:
    (a, b), batch, inner = node.args, node.attrs["batch"], node.attrs["inner"]
    left = a.ndim - inner
    yield from _alike(node, range(batch))
    yield from (Way((axis, None), axis) for axis in range(batch, left))
    yield from (Way((None, batch + inner + i), left + i) for i in range(b.ndim - batch - inner))
    yield from (Way((left + i, batch + i), SUM) for i in range(inner))


def _convolve(node: Node) -> Iterator[Way]:
    by_result = {"output": Way((0, None), 0), "image": Way((None, 0), 0)}
    yield by_result.get(node.attrs["gives"], Way((0, 0), SUM))


def _gather(node: Node) -> Iterator[Way]:
    table, indices = node.args
    yield from (Way((None, axis), axis) for axis in range(indices.ndim))
    yield from (Way((axis, None), axis + indices.ndim - 1) for axis in range(1, table.ndim))


def _scatter(node: Node) -> Iterator[Way]:
    count = node.args[1].ndim
    yield from (Way((axis, axis), SUM) for axis in range(count))
    yield from (Way((axis + count - 1, None), axis) for axis in range(1, node.ndim))


_RULES: dict[str, Callable[[Node], Iterator[Way]]] = {
    **dict.fromkeys(["tested", "in_range", "remat"], _elementwise),
    **dict.fromkeys(["concat", "cumsum", "argsort"], _along_one_axis),
    "reduce": _reduce,
    "view": _view,
    "scatter_view": _scatter_view,
    "reshape": _reshape,
    "contract": _contract,
    "convolve": _convolve,
    "gather": _gather,
    "scatter": _scatter,
}
