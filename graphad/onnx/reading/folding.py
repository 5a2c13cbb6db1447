"""Nodes on small known arrays are worked out while loading, with sizes kept as formulas."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import FLOAT
from graphad.ir.node import Array
from graphad.ir.primitives.views import common_shape
from graphad.ir.sizes import Dim, is_below, product
from graphad.onnx.bounds import is_at_least
from graphad.onnx.reading import ratios
from graphad.onnx.reading.limits import check_shape, short
from graphad.onnx.reading.use import RULES, Use
from graphad.onnx.reading.values import SMALL, Value, known_array, shape_of

_MOST_OPERANDS = 32
# Ops that only move elements, with the inputs whose elements they move.
MOVES = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    "Identity Gather Slice Split Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile".split(),  # noqa: SIM905
    slice(1),
)


class _Undecided(Exception):
    """Only the data can tell, so the node becomes a vertex after all."""


def results_of(use: Use) -> list[Value]:
    exact = ratios.result_of(use)
    if exact is not None and use.op == "Cast" and use.dtype_of(use.attribute("to")) == "int64":
        return [known_array([each.top for each in exact.flat]).reshape(exact.shape)]
    results = _folded(use)
    if exact is not None and isinstance(results[0], Vertex):
        use.scope.reader.ratios[results[0]] = exact
    return results


def _folded(use: Use) -> list[Value]:
    arrays = [each for each in use.inputs if isinstance(each, np.ndarray)]
    if not arrays or len(arrays) < sum(each is not None for each in use.inputs):
        return _by_rule(use)
    if any(array.dtype == object for array in arrays):
        try:
            return _of_sizes(use, arrays)
        except _Undecided:
            pass
    return [_worked_out(use, each) for each in _by_rule(use)]


def _by_rule(use: Use) -> list[Value]:
    results = RULES[use.op](use)
    values: list[Any] = list(results) if isinstance(results, list | tuple) else [results]
    for each in values:
        check_shape(shape_of(each))
    return values


def _worked_out(use: Use, value: Value) -> Value:
    if not isinstance(value, Vertex):
        return value
    count, dtype = product(value.shape), use.scope.reader.dtype
    array = use.computed(value) if isinstance(count, int) and count <= SMALL else None
    if array is None:
        return value
    with np.errstate(all="ignore"):
        return array.astype(dtype if value.type.dtype is FLOAT else value.type.dtype)


def _of_sizes(use: Use, arrays: Sequence[Array]) -> list[Value]:
    if use.op in MOVES:
        return _moved(use, MOVES[use.op])
    if use.op == "Cast" and use.dtype_of(use.attribute("to")) == "int64":
        return [arrays[0]]
    if use.op == "ReduceProd" and arrays[0].ndim == 1 and not use.attribute("noop_with_empty_axes"):
        use.attribute("axes")  # there is only one
        whole = short(functools.reduce(lambda a, b: short(a * b), arrays[0].tolist()))
        return [known_array([whole] if use.attribute("keepdims") else whole)]
    is_whole = all(array.dtype.kind in "iO" for array in arrays)
    if use.op not in _ARITHMETIC or not is_whole or len(arrays) > _MOST_OPERANDS:
        raise _Undecided
    shape = common_shape(array.shape for array in arrays)
    if shape is None or is_below(SMALL, product(shape)):
        raise _Undecided
    if use.op in ("Div", "Mod") and 0 in use.known(1).ravel().tolist():
        raise GraphadError("divides a size by zero")
    combine = _floored if use.attribute("fmod") == 0 else _ARITHMETIC[use.op]
    spread = np.broadcast_arrays(*(array.astype(object) for array in arrays))
    items = [short(combine(*each)) for each in zip(*(a.flat for a in spread), strict=True)]
    return [known_array(items).reshape(spread[0].shape)]


def _moved(use: Use, slots: slice) -> list[Value]:
    """The op's ordinary rule moves the places of the elements in a table."""
    table: list[Any] = []
    given = list(use.inputs)
    for slot in range(len(given))[slots]:
        array = use.known(slot)
        if array.dtype.kind not in "iO" or array.size > SMALL:
            use.inputs = given
            raise _Undecided
        use.inputs[slot] = np.arange(array.size).reshape(array.shape) + len(table)
        table += array.ravel().tolist()
    try:
        places = [_worked_out(use, each) for each in _by_rule(use)]
    finally:
        use.inputs = given
    arrays = [each for each in places if isinstance(each, np.ndarray)]
    if len(arrays) < len(places):
        raise _Undecided
    return [known_array([table[i] for i in each.flat]).reshape(each.shape) for each in arrays]


def _below(a: Dim, b: Dim) -> bool:
    if is_at_least(a, b) or is_at_least(b, a + 1):
        return not is_at_least(a, b)
    raise _Undecided


def _equal(a: Dim, b: Dim) -> bool:
    if a == b or is_at_least(a, b + 1) or is_at_least(b, a + 1):
        return a == b
    raise _Undecided


def _larger(a: Dim, b: Dim) -> Dim:
    if is_at_least(a, b) or is_at_least(b, a):
        return a if is_at_least(a, b) else b
    raise _Undecided


def _quotient(a: Dim, b: Dim) -> Dim:
    """ONNX rounds towards zero, and a size rounds down."""
    whole = a // b
    if whole * b == a or (is_at_least(a, 0) and is_at_least(b, 0)):
        return whole
    raise _Undecided


def _remainder(a: Dim, b: Dim) -> Dim:
    if is_at_least(a, 0) and is_at_least(b, 0):
        return _floored(a, b)
    raise _Undecided


def _floored(a: Dim, b: Dim) -> Dim:
    return a - a // b * b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _quotient,
    "Mod": _remainder,
    "Abs": lambda a: _larger(a, -a),
    "Max": lambda *sizes: functools.reduce(_larger, sizes),
    "Min": lambda *sizes: -functools.reduce(_larger, (-size for size in sizes)),
    "Equal": _equal,
    "Less": _below,
    "Greater": lambda a, b: _below(b, a),
    "LessOrEqual": lambda a, b: not _below(b, a),
    "GreaterOrEqual": lambda a, b: not _below(a, b),
}
