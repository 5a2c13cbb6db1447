"""Adding a few elements to a large array without passing over all of it.

The transpose of `w[i]` or of a slice is an array that is nearly all zeros. Where that is only added
to another, the planner adds the elements alone, and into that other array if nothing else needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphad.ir.function import Function
from graphad.ir.leaves import zeros_like
from graphad.ir.node import EVALUATE, Node, primitive, shape_of, size_of, typical_size
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.indexing import scatter
from graphad.ir.primitives.views import (
    Walks,
    concat,
    inverse_walks,
    narrow,
    overlapping_axes,
    pad,
    reshape,
    scatter_view,
    view,
)
from graphad.ir.rules import Family
from graphad.ir.sizes import Shape

LEAST_SIZE = 65  # of an array for which this is worth it
MOST_TERMS = 256  # that float32 adds up before its drift would show
_MOST_PIECES = 5  # each is a kernel to compile
_DEPTH = 24  # of the sums and reshapes among which such elements are looked for


@primitive(Family.PLANNED)
def add_to_rows(base: Node, values: Node, indices: Node) -> Node:
    """`base + scatter(values, indices)`"""
    return add_to_rows.node((base, values, indices), base.shape, base.dtype)


@EVALUATE.register(add_to_rows)
def _(base: Any, values: Any, indices: Any) -> Any:
    np.add.at(result := np.array(base), indices, values)
    return result


@primitive(Family.PLANNED)
def add_to_view(base: Node, x: Node, *, walks: Walks, starts: Shape) -> Node:
    """`base + scatter_view(x)`, for a view that does not overlap itself."""
    return add_to_view.node((base, x), base.shape, base.dtype, walks=walks, starts=starts)


@EVALUATE.register(add_to_view)
def _(base: Any, x: Any, **walk: Any) -> Any:
    return base + EVALUATE[scatter_view](x, shape=base.shape, fill=0, **walk)


def rewritten_sum(node: Node) -> Node:
    """A sum or a difference, with its nearly empty terms added to the others."""
    if typical_size(node) < LEAST_SIZE or not node.is_float:
        return node
    a, b = node.args
    if not (_is_sparse(a) or _is_sparse(b)) and (joined := _piecewise(node)):
        return joined
    if stencil := _stencil(node):
        return stencil
    if _is_sparse(b) or (_is_pad(b) and (_is_pad(a) or a.prim is add_to_view)):
        return _added(a, b, is_negated=node.prim is p.subtract)
    return _added(b, a) if node.prim is p.add and _is_sparse(a) else node


def _stencil(node: Node) -> Node | None:
    """Pads of one array become views of one wider pad, so that their sum takes a single pass."""
    a, b = node.args
    if not (wide := _widened(b)):
        return None
    if _widened(a) is wide:
        a = _as_view(a, wide)
    elif not _has_view_of(a, wide):
        return None
    return node.prim(a, _as_view(b, wide))


def _has_view_of(node: Node, wide: Node) -> bool:
    """Among the last terms of a sum."""
    for _ in range(_DEPTH):
        if node.prim not in (p.add, p.subtract):
            break
        if any(term.prim is view and term.args[0] is wide for term in node.args):
            return True
        node = node.args[0]
    return node.prim is view and node.args[0] is wide


def _widened(node: Node) -> Node | None:
    """For a thin pad, the one that has room for its argument in any place."""
    if not _is_pad(node) or node.attrs["walks"] != tuple((i, 1) for i in range(node.ndim)):
        return None
    margins = [outer - inner for outer, inner in zip(node.shape, node.args[0].shape, strict=True)]
    is_thin = 4 * typical_size(node.args[0]) > 3 * typical_size(node)
    is_known = all(isinstance(x, int) for x in (*margins, *node.attrs["starts"]))
    return pad(node.args[0], [(x, x) for x in margins]) if is_thin and is_known else None


def _as_view(node: Node, wide: Node) -> Node:
    axes = zip(node.shape, node.args[0].shape, node.attrs["starts"], strict=True)
    starts = tuple(outer - inner - start for outer, inner, start in axes)
    return view(wide, shape=node.shape, walks=node.attrs["walks"], starts=starts)


def _pieces(node: Node) -> tuple[int, Sequence[Node]] | None:
    """An axis and the arrays that lie along it, if the node joins or pads along just one."""
    if node.prim is concat:
        return node.attrs["axis"], node.args
    if not _is_pad(node) or (inner := node.args[0]).ndim != node.ndim:
        return None
    axes = [axis for axis in range(node.ndim) if inner.shape[axis] != node.shape[axis]]
    is_straight = all(walk in (None, (axis, 1)) for axis, walk in enumerate(node.attrs["walks"]))
    if len(axes) != 1 or not is_straight:
        return None
    axis, zeros = axes[0], zeros_like(node)
    before = node.attrs["starts"][axis]
    after = node.shape[axis] - before - inner.shape[axis]
    return axis, [narrow(zeros, axis, 0, before), inner, narrow(zeros, axis, 0, after)]


def _piecewise(node: Node) -> Node | None:
    """A sum of two pads, as the sums of their pieces side by side, which takes one pass."""
    left, right = map(_pieces, node.args)
    if not left or not right or left[0] != right[0] or all(x.prim is concat for x in node.args):
        return None
    axis = left[0]
    ends = [list(accumulate(shape_of(x)[axis] for x in side)) for _, side in (left, right)]
    if not all(isinstance(end, int) for side in ends for end in side):
        return None
    cuts = sorted({0, *ends[0], *ends[1]})

    def part(pieces: Sequence[Node], ends: Sequence[int], start: int, stop: int) -> Node:
        piece, end = next(pair for pair in zip(pieces, ends, strict=True) if pair[1] >= stop)
        return narrow(piece, axis, start - end + piece.shape[axis], stop - start)

    sums = (
        node.prim(part(left[1], ends[0], *x), part(right[1], ends[1], *x)) for x in pairwise(cuts)
    )
    return concat(*sums, axis=axis) if len(cuts) <= _MOST_PIECES + 1 else None


def _undone(node: Node) -> Callable[[Node], Node] | None:
    """What takes an array like the node to one like its argument, if that only moves elements."""
    if node.prim is reshape:
        return lambda x: reshape(x, shape=node.args[0].shape)
    if node.prim is not view or any(node.attrs["starts"]):
        return None
    shape = node.args[0].shape
    walks = inverse_walks(node.shape, shape, node.attrs["walks"])
    if walks is None or size_of(node) != size_of(node.args[0]):
        return None
    return lambda x: view(x, shape=shape, walks=walks, starts=(0,) * node.ndim)


def _is_pad(node: Node) -> bool:
    """Whether it places each element of its argument once, among zeros."""
    if node.prim is not scatter_view or node.attrs["fill"]:
        return False
    return not overlapping_axes(node.args[0].shape, node.attrs["walks"])


def _is_sparse(node: Node, depth: int = _DEPTH) -> bool:
    """Whether it is zero but for a few elements, which `_added` can reach."""
    if node.prim is scatter:
        values, indices = node.args
        is_few = isinstance(count := size_of(indices), int) and count <= MOST_TERMS
        return is_few and 2 * typical_size(values) <= typical_size(node)
    if node.prim is scatter_view:
        return _is_pad(node) and 2 * typical_size(node.args[0]) <= typical_size(node)
    is_passed_on = node.prim in (p.negative, add_to_rows, add_to_view) or bool(_undone(node))
    is_passed_on = is_passed_on or (node.prim is p.cast and node.args[0].is_float)
    return bool(depth) and is_passed_on and _is_sparse(node.args[0], depth - 1)


def _added(base: Node, term: Node, *, is_negated: bool = False) -> Node:
    def values(x: Node) -> Node:
        x = p.cast(x, dtype=base.dtype)
        return -x if is_negated else x

    if term.prim in (p.negative, p.cast):
        return _added(base, term.args[0], is_negated=is_negated != (term.prim is p.negative))
    if undo := _undone(term):
        return term.prim(_added(undo(base), term.args[0], is_negated=is_negated), **term.attrs)
    args = term.args
    if term.prim in (add_to_rows, add_to_view):
        base, args = _added(base, args[0], is_negated=is_negated), args[1:]
    if term.prim in (scatter, add_to_rows):
        return add_to_rows(base, values(args[0]), args[1])
    return add_to_view(
        base, values(args[0]), walks=term.attrs["walks"], starts=term.attrs["starts"]
    )


def may_overwrite(function: Function, is_deferred: Callable[[Node], bool]) -> set[Node]:
    """The additions after which nothing reads the array that they add to.

    A deferred node has no memory, so its arguments are read whenever it is.
    """
    additions = [node for node in function.nodes if node.prim in (add_to_rows, add_to_view)]
    if not additions:
        return set()
    reads: dict[Node, set[Node]] = {}  # the arrays behind each node that has none of its own
    last_reader: dict[Node, Node | None] = {}

    def behind(*nodes: Node) -> set[Node]:
        return set().union(*(reads.get(each, [each]) for each in nodes))

    for node in function.nodes:
        if node.prim in (view, reshape) or node.prim.family is Family.IDENTITY or is_deferred(node):
            reads[node] = behind(*node.args) | {node}
        last_reader.update(dict.fromkeys(behind(*node.args), node))
    last_reader.update(dict.fromkeys(behind(*function.results)))
    return {
        node
        for node in additions
        if all(last_reader[each] is node for each in behind(node.args[0]))
        and behind(node.args[0]).isdisjoint(behind(*node.args[1:]))
    }
