"""Which elements of a linear function's argument each element of its result can depend on.

A pattern is a sparse matrix of booleans, with a row for each element of a node and a column for
each element of the argument. Indices, masks and zeros that come from fixed arrays all count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from graphad.ir.function import Function, evaluator
from graphad.ir.node import (
    EVALUATE,
    Array,
    Node,
    ancestors,
    dependents,
    in_programs,
    result_types,
    shape_of,
    size_of,
)
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.loops import groups, scan
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import as_contraction, contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.program import rewritten
from graphad.ir.rules import Family, Rules

Pattern: TypeAlias = "sparse.csr_array[np.bool_, tuple[int, int]]"
_MOST_ENTRIES = 40_000_000  # in one pattern


class TooDense(Exception):
    pass


def pattern(function: Function, seed: Node, fixed: Mapping[Node, Array]) -> Pattern:
    """Of the first result, by the parameter `seed`. The others are `fixed`, or may be anything."""
    if any(node.prim is convolve or node.is_tuple for node in function.nodes):
        function = rewritten(function, _unfolded)
    width = size_of(seed)
    walk = _Walk(function, {seed: _ones(np.arange(width), np.arange(width), (width, width))}, fixed)
    return walk.of(function.results[0])


def _unfolded(node: Node) -> Node:
    return as_contraction(*node.args, **node.attrs) if node.prim is convolve else node


def _ones(rows: Array, columns: Array, shape: tuple[int, int]) -> Pattern:
    return sparse.csr_array((np.ones(rows.size, bool), (rows.ravel(), columns.ravel())), shape)


def _places(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _picked(found: Pattern, rows: Array) -> Pattern:
    if np.diff(found.indptr)[rows].sum() > _MOST_ENTRIES:
        raise TooDense
    return found[rows.ravel()]


def _gathered(found: Pattern, sources: Array, targets: Array, count: int) -> Pattern:
    """Each target row is the union of its source rows."""
    sources, targets = np.broadcast_arrays(sources, targets)
    if np.diff(found.indptr)[sources].sum() > 4 * _MOST_ENTRIES:
        raise TooDense
    return _ones(targets, sources, (count, found.shape[0])) @ found


def _mixed(found: Pattern, sources: Array, targets: Array) -> Pattern:
    """Every target depends on every source with the same label."""
    count = int(max(sources.max(initial=0), targets.max(initial=0))) + 1
    return _picked(_gathered(found, _places(sources.shape), sources, count), targets)


def _labels(shape: Sequence[int], kept: Sequence[int]) -> Array:
    """For each element, the number of its place along the kept axes."""
    small = [size if axis in kept else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(_places(small), shape)


def _masked(found: Pattern, kept: Array | None) -> Pattern:
    if kept is None or kept.all():
        return found
    rows = np.flatnonzero(kept)
    return _gathered(found, rows, rows, found.shape[0])


class _Walk:
    def __init__(
        self, function: Function, given: Mapping[Node, Pattern], fixed: Mapping[Node, Array]
    ) -> None:
        self.found: dict[Node, Any] = dict(given)
        self.width = next(iter(given.values())).shape[1]
        self._values: dict[Node, Any] = dict(fixed)
        self._unknown = dependents(function.nodes, set(function.params) - fixed.keys())
        for node in function.nodes:
            moves = node.is_float or node.is_tuple
            if moves and any(arg in self.found for arg in node.args[node.prim.carries]):
                self.found[node] = SPARSITY[node.prim](self, node, *node.args)

    def of(self, node: Node) -> Pattern:
        return self.found[node] if node in self.found else self.empty(size_of(node))

    def empty(self, rows: int) -> Pattern:
        return sparse.csr_array((rows, self.width), dtype=bool)

    def union(self, parts: Sequence[Pattern]) -> Pattern:
        first, *others = {id(each): each for each in parts}.values()
        return sum(others, first)

    def value(self, node: Node) -> Array | None:
        if node in self._unknown:
            return None
        known = self._values
        with np.errstate(all="ignore"):
            for each in ancestors([node], lambda n: () if n in known else n.args):
                if each not in known:
                    known[each] = evaluator(each)(*(known[arg] for arg in each.args))
        return np.asarray(known[node])

    def is_not_zero(self, node: Node) -> Array | None:
        return None if (value := self.value(node)) is None else np.asarray(value != 0)


def _mixing(walk: _Walk, node: Node, *args: Node, kept: Sequence[int] = ()) -> Any:
    """Each element may depend on any other with the same place along the kept axes."""
    moving = [(walk.found[x], _labels(shape_of(x), kept)) for x in args if x in walk.found]
    results = [
        walk.union([_mixed(*each, _labels(shape, kept)) for each in moving])
        for shape, _ in result_types(node)
    ]
    return results if node.is_tuple else results[0]


# (walk, node, *its arguments) -> the node's pattern, or a list of them
SPARSITY: Rules[Callable[..., Any]] = Rules(
    "sparsity", _mixing, "each element is taken to depend on all of its arguments", in_programs
)
SPARSITY.declines(Family.SOURCE, Family.OPAQUE, Family.COMPOSITE, in_range, argsort)
SPARSITY.declines(convolve)  # which `pattern` unfolds first


@SPARSITY.register(Family.OPAQUE)
def _opaque(walk: _Walk, node: Node, *args: Node) -> Any:
    return (
        _elementwise(walk, node, *args) if node.attrs["elementwise"] else _mixing(walk, node, *args)
    )


@SPARSITY.register(Family.MATRIX)
def _matrices(walk: _Walk, node: Node, *args: Node) -> Any:
    return _mixing(walk, node, *args, kept=range(args[0].ndim - 2))


@SPARSITY.register(cumsum, cumprod)
def _along_one_axis(walk: _Walk, node: Node, x: Node) -> Any:
    return _mixing(walk, node, x, kept=[a for a in range(x.ndim) if a != node.attrs["axis"]])


@SPARSITY.register(Family.POINTWISE)
def _elementwise(walk: _Walk, node: Node, *args: Node) -> Any:
    found = walk.union([walk.found[arg] for arg in args if arg in walk.found])
    return [found] * len(result_types(node)) if node.is_tuple else found


@SPARSITY.register(views.reshape, Family.IDENTITY)
def _reshape(walk: _Walk, node: Node, x: Node, *_: Node) -> Pattern:
    return walk.of(x)


@SPARSITY.register(pick)
def _pick(walk: _Walk, node: Node, results: Node) -> Any:
    return walk.found[results][node.attrs["index"]]


@SPARSITY.register(p.multiply)
def _multiply(walk: _Walk, node: Node, a: Node, b: Node) -> Pattern:
    pairs = [(x, other) for x, other in ((a, b), (b, a)) if x in walk.found]
    return walk.union([_masked(walk.of(x), walk.is_not_zero(other)) for x, other in pairs])


@SPARSITY.register(p.where)
def _where(walk: _Walk, node: Node, condition: Node, yes: Node, no: Node) -> Pattern:
    holds = walk.value(condition)
    pairs = (yes, holds), (no, None if holds is None else ~holds)
    return walk.union([_masked(walk.of(x), kept) for x, kept in pairs if x in walk.found])


@SPARSITY.register(views.view)
def _view(walk: _Walk, node: Node, x: Node) -> Pattern:
    return _picked(walk.of(x), evaluator(node)(_places(shape_of(x))))


@SPARSITY.register(views.scatter_view)
def _scatter_view(walk: _Walk, node: Node, x: Node) -> Pattern:
    attrs = {"shape": x.shape, "walks": node.attrs["walks"], "starts": node.attrs["starts"]}
    targets = EVALUATE[views.view](_places(shape_of(node)), **attrs)
    return _gathered(walk.of(x), _places(shape_of(x)), targets, size_of(node))


@SPARSITY.register(views.concat)
def _concat(walk: _Walk, node: Node, *parts: Node) -> Pattern:
    starts = np.cumsum([0, *map(size_of, parts)])
    rows = (start + _places(shape_of(x)) for start, x in zip(starts, parts, strict=False))
    return _picked(sparse.vstack(list(map(walk.of, parts)), "csr"), evaluator(node)(*rows))


@SPARSITY.register(reduce)
def _reduce(walk: _Walk, node: Node, x: Node) -> Pattern:
    kept = [axis for axis in range(x.ndim) if axis not in node.attrs["axes"]]
    return _gathered(walk.of(x), _places(shape_of(x)), _labels(shape_of(x), kept), size_of(node))


@SPARSITY.register(gather)
def _gather(walk: _Walk, node: Node, table: Node, indices: Node) -> Pattern:
    if (known := walk.value(indices)) is None:
        return _by_column(walk, node, table, 1, indices.ndim)
    return _picked(walk.of(table), _places(shape_of(table))[known])


@SPARSITY.register(scatter)
def _scatter(walk: _Walk, node: Node, values: Node, indices: Node) -> Pattern:
    if (known := walk.value(indices)) is None:
        return _by_column(walk, node, values, indices.ndim, 1)
    targets = _places(shape_of(node))[known]
    return _gathered(walk.of(values), _places(shape_of(values)), targets, size_of(node))


def _by_column(walk: _Walk, node: Node, x: Node, before: int, after: int) -> Pattern:
    sources = _labels(shape_of(x), range(before, x.ndim))
    return _mixed(walk.of(x), sources, _labels(shape_of(node), range(after, node.ndim)))


@SPARSITY.register(contract)
def _contract(walk: _Walk, node: Node, a: Node, b: Node) -> Pattern:
    batch, inner = node.attrs["batch"], node.attrs["inner"]
    count, depth = math.prod(shape_of(b)[:batch]), math.prod(shape_of(b)[batch:][:inner])
    left = _places(shape_of(a)).reshape(count, -1, depth).swapaxes(1, 2)
    right = _places(shape_of(b)).reshape(count, depth, -1)
    result = _places([count, left.shape[2], right.shape[2]])
    parts = []
    # Both sides are seen as [batch, depth, own], and the result as [batch, other's, own].
    for x, mine, other, theirs, targets in (
        (a, left, b, right, result.swapaxes(1, 2)),
        (b, right, a, left, result),
    ):
        if x not in walk.found:
            continue
        is_used = walk.is_not_zero(other)
        if is_used is None or is_used.all() or is_used.sum() * mine.shape[2] > _MOST_ENTRIES:
            sources, ends = (np.empty(size_of(each), int) for each in (x, node))
            sources[mine], ends[targets] = (_labels(y.shape, [0, 2]) for y in (mine, targets))
            parts.append(_mixed(walk.of(x), sources, ends))
        else:
            i, k, j = np.nonzero(is_used.ravel()[theirs])
            parts.append(_gathered(walk.of(x), mine[i, k], targets[i, j], size_of(node)))
    return walk.union(parts)


@SPARSITY.register(scan)
def _scan(walk: _Walk, node: Node, *args: Node) -> list[Pattern]:
    """What any iteration can depend on, which is found when the carries stop gaining."""
    body: Function = node.attrs["body"]
    carries, items, invariants = groups(node, body.params)
    outside = dict(zip(body.params, args, strict=True))
    given = {x: walk.found[arg] for x, arg in outside.items() if arg in walk.found}
    for item in given.keys() & set(items):
        labels = _labels(shape_of(outside[item]), range(1, item.ndim + 1))
        given[item] = _mixed(given[item], labels, _places(shape_of(item)))
    values = {x: walk.value(outside[x]) for x in invariants}
    fixed = {x: value for x, value in values.items() if value is not None}
    for _ in range(node.attrs["length"] or 1):
        inner = _Walk(body, given, fixed)
        pairs = zip(carries, body.results, strict=False)
        grown = {x: inner.of(x) + inner.of(result) for x, result in pairs if x.is_float}
        if all(found.nnz == inner.of(x).nnz for x, found in grown.items()):
            break
        given |= {x: found for x, found in grown.items() if found.nnz}
    stacks = [
        _picked(inner.of(x), np.tile(np.arange(size_of(x)), node.attrs["length"]))
        for x in body.results[len(carries) :]
    ]
    return [*(given.get(x, walk.empty(size_of(x))) for x in carries), *stacks]
