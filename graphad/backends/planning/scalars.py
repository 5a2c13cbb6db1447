"""Small arrays spelt out number by number, for any code generator.

They become NumPy arrays of the generator's values, so rearranging them generates no code.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphad.backends.planning import small_matrices
from graphad.backends.planning.fusion import COMBINING
from graphad.backends.planning.machine import Machine, flat
from graphad.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from graphad.ir.function import evaluator
from graphad.ir.node import EVALUATE, Array, Node, in_programs, shape_of, size_of
from graphad.ir.primitives import linalg
from graphad.ir.primitives.assertions import require, tested
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import concat, reshape, scatter_view, view
from graphad.ir.rules import Family, Rules

# (machine, node, *its arguments) -> the result's elements in order, or a list of those
UNROLLING: Rules[Callable[..., Any] | None] = Rules(
    "unrolling", None, "a loop that holds it keeps its arrays in memory", in_programs
)
UNROLLING.declines(Family.COMPOSITE, Family.OPAQUE, convolve, linalg.eigh, linalg.svd)
UNROLLING.declines(Family.LOOP, pick, gather, scatter)  # which `tiny_loops.py` does in memory
UNROLLING.update(
    {
        linalg.solve: small_matrices.solve,
        linalg.cholesky: small_matrices.cholesky,
        linalg.det: small_matrices.det,
        linalg.slogdet: small_matrices.slogdet,
        linalg.cofactors: small_matrices.cofactors,
    }
)


@UNROLLING.register(Family.SOURCE)
def _constant(code: Machine, node: Node) -> list[Any]:
    return [code.number(each, node.dtype) for each in np.ravel(evaluator(node)()).tolist()]


@UNROLLING.register(Family.IDENTITY, view, reshape, concat)
def _moved(code: Machine, node: Node, *operands: Array) -> list[Any]:
    pool, places = flat(operands), iter(range(sum(each.size for each in operands)))
    indices = [np.fromiter(places, int, each.size).reshape(each.shape) for each in operands]
    return [pool[index] for index in np.ravel(evaluator(node)(*indices))]


@UNROLLING.register(Family.POINTWISE)
def _pointwise(code: Machine, node: Node, *operands: Array) -> list[Any]:
    columns = list(zip(*(each.flat for each in operands), strict=True))
    return code.apply_each(node.prim.name, node.dtype, columns)


@UNROLLING.register(tested)
def _tested(code: Machine, node: Node, x: Array) -> list[Any]:
    code.test(_combined(code, node, "add", flat([x])))  # if only the sum overflows, no harm is done
    return flat([x])


@UNROLLING.register(in_range, require)
def _checked(code: Machine, node: Node, x: Array, *details: Array) -> list[Any]:
    low, end = (code.number(node.attrs.get(*each), INT64) for each in (("low", 0), ("end", 1)))
    for item in x.flat:
        is_low, is_high = (
            code.apply("less", BOOL, [item, low]),
            code.apply("less_equal", BOOL, [end, item]),
        )
        code.fail_if(code.apply("logical_or", BOOL, [is_low, is_high]), node, [x, *details])
    return flat([x])


def _combined(code: Machine, node: Node, op: str, terms: Iterable[Any]) -> Any:
    """In pairs, so that the processor can work on several at once."""
    pending = list(terms)
    while len(pending) > 1:
        pending.append(code.apply(op, node.dtype, [pending.pop(0), pending.pop(0)]))
    return pending[0]


@UNROLLING.register(reduce)
def _reduce(code: Machine, node: Node, x: Array) -> list[Any]:
    op, axes = COMBINING[node.attrs["kind"]], node.attrs["axes"]
    pending = list(map(list, np.moveaxis(x, axes, range(len(axes))).reshape(-1, size_of(node))))
    while len(pending) > 1:
        pairs = zip(pending.pop(0), pending.pop(0), strict=True)
        pending.append(code.apply_each(op, node.dtype, list(pairs)))
    return pending[0]


@UNROLLING.register(contract)
def _contract(code: Machine, node: Node, a: Array, b: Array) -> list[Any]:
    batch, inner = node.attrs["batch"], node.attrs["inner"]
    count, depth = math.prod(b.shape[:batch]), math.prod(b.shape[batch : batch + inner])
    stacks = zip(a.reshape(count, -1, depth), b.reshape(count, depth, -1), strict=True)
    pairs = (pair for left, right in stacks for pair in itertools.product(left, right.T))
    times = functools.partial(code.apply, "multiply", node.dtype)
    return [_combined(code, node, "add", list(map(times, zip(*p, strict=True)))) for p in pairs]


def _lines(node: Node, x: Array, change: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """With each line along the node's axis changed."""
    result = x.copy()
    lines = np.moveaxis(result, node.attrs["axis"], -1)
    for index in np.ndindex(lines.shape[:-1]):
        for place, value in enumerate(change(list(lines[index]))):
            lines[(*index, place)] = value
    return flat([result])


@UNROLLING.register(cumsum, cumprod)
def _running(code: Machine, node: Node, x: Array) -> list[Any]:
    op = "add" if node.prim is cumsum else "multiply"

    def running(line: list[Any]) -> list[Any]:
        if node.dtype is not FLOAT32:
            return list(itertools.accumulate(line, lambda *two: code.apply(op, node.dtype, two)))
        wide = (code.apply("cast", FLOAT64, [each]) for each in line)
        totals = itertools.accumulate(wide, lambda *two: code.apply(op, FLOAT64, two))
        return [code.apply("cast", FLOAT32, [each]) for each in totals]

    return _lines(node, x, running)


@UNROLLING.register(argsort)
def _argsort(code: Machine, node: Node, x: Array) -> list[Any]:
    """Neighbours change places, which keeps equal elements in order, until all have met."""
    dtype = node.args[0].dtype

    def is_before(a: Any, b: Any) -> Any:
        if dtype is BOOL:
            return code.apply("logical_and", BOOL, [code.apply("logical_not", BOOL, [a]), b])
        is_after = code.apply("less_equal", BOOL, [b, a])  # which is false beside a NaN
        is_number = code.apply("equal", BOOL, [a, a])
        return code.apply(
            "logical_and", BOOL, [code.apply("logical_not", BOOL, [is_after]), is_number]
        )

    def order(line: list[Any]) -> list[Any]:
        places = [code.number(place, INT64) for place in range(len(line))]
        for turn in range(len(line)):
            for i in range(turn % 2, len(line) - 1, 2):
                swaps = is_before(line[i + 1], line[i])
                for items, kind in (line, dtype), (places, INT64):
                    pairs = (items[i + 1], items[i]), (items[i], items[i + 1])
                    items[i : i + 2] = (code.apply("where", kind, [swaps, *p]) for p in pairs)
        return places

    return _lines(node, x, order)


@UNROLLING.register(scatter_view)
def _scatter_view(code: Machine, node: Node, source: Array) -> list[Any]:
    indices = np.arange(size_of(node)).reshape(shape_of(node))
    walk = {key: node.attrs[key] for key in ("walks", "starts")}
    fill = code.number(node.attrs["fill"], node.dtype)
    items = [fill] * size_of(node)
    places = EVALUATE[view](indices, shape=source.shape, **walk)
    for index, value in zip(places.flat, source.flat, strict=True):
        is_first = items[index] is fill
        items[index] = value if is_first else code.apply("add", node.dtype, [items[index], value])
    return items
