"""Constant folding: nodes on small known arrays are computed while loading, sizes as formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import BOOL, FLOAT, INT64
from graphad.ir.node import Array
from graphad.ir.primitives.views import common_shape
from graphad.ir.sizes import is_below, product
from graphad.onnx.reading.context import RULES, Context
from graphad.onnx.reading.limits import bounded, check_shape
from graphad.onnx.reading.symbolic import ON_INTEGERS, ON_RATIOS, Undecided, ratio_of, truncated
from graphad.onnx.reading.values import SMALL, Value, known_array, shape_of, unnamed

_MOST_OPERANDS = 32
# Ops that only move elements, with the inputs whose elements they move.
MOVES = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    "Identity Gather Slice Split Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile".split(),  # noqa: SIM905
    slice(1),
)


def results_of(ctx: Context) -> list[Value]:
    """A float that comes from sizes is a vertex, and `reader.ratios` keeps its exact value."""
    cast, exact = ctx.op == "Cast" and ctx.dtype_of(ctx.attribute("to")), None
    with suppress(Undecided):  # then the node becomes a vertex like any other
        if _has_sizes(ctx) and cast in (False, INT64):
            return _on_sizes(ctx)
    with suppress(Undecided):
        if cast is INT64:
            return [known_array(_elementwise(truncated, _ratios(ctx)))]
        if ctx.op in ON_RATIOS and cast is not BOOL:
            exact = _elementwise(ON_RATIOS[ctx.op], _ratios(ctx))
    results = _by_rule(ctx)
    if exact is not None and isinstance(results[0], Vertex):
        ctx.reader.ratios[results[0]] = exact
    return results


def _is_known(ctx: Context) -> bool:
    given = [each for each in ctx.inputs if each is not None]
    return bool(given) and all(isinstance(each, np.ndarray) for each in given)


def _has_sizes(ctx: Context) -> bool:
    return _is_known(ctx) and any(getattr(x, "dtype", None) is np.dtype(object) for x in ctx.inputs)


def _by_rule(ctx: Context) -> list[Value]:
    results = RULES[ctx.op](ctx)
    values: list[Any] = list(results) if isinstance(results, list | tuple) else [results]
    for each in values:
        check_shape(shape_of(each))
    return [_evaluated(ctx, each) for each in values] if _is_known(ctx) else values


def _evaluated(ctx: Context, value: Value) -> Value:
    is_small = isinstance(value, Vertex) and is_below(product(value.shape), SMALL + 1)
    if not (is_small and isinstance(value, Vertex)) or (array := ctx.computed(value)) is None:
        return value
    with np.errstate(all="ignore"):
        return array.astype(ctx.reader.dtype if value.type.dtype is FLOAT else value.type.dtype)


def _elementwise(function: Callable[..., Any], arrays: Sequence[Array]) -> Array:
    shape = common_shape(array.shape for array in arrays)
    if shape is None or is_below(SMALL, product(shape)) or len(arrays) >= _MOST_OPERANDS:
        raise Undecided
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _ratios(ctx: Context) -> list[Array]:
    """The exact values of the inputs, if one comes from sizes and the others are constants."""
    kept = [ctx.reader.ratios.get(unnamed(x)) if isinstance(x, Vertex) else None for x in ctx.all()]
    if all(each is None for each in kept) and not (ctx.op == "Cast" and _has_sizes(ctx)):
        raise Undecided
    arrays = []
    for value, exact in zip(ctx.all(), kept, strict=True):
        exact = _elementwise(ratio_of, [value]) if isinstance(value, np.ndarray) else exact
        if exact is None or not all(exact.flat):
            raise Undecided
        arrays.append(exact)
    return arrays


def _on_sizes(ctx: Context) -> list[Value]:
    if ctx.op in MOVES:
        return _moved(ctx, MOVES[ctx.op])
    arrays = [each for each in ctx.inputs if isinstance(each, np.ndarray)]
    if ctx.op == "Cast":
        return [arrays[0]]
    if ctx.op == "ReduceProd" and arrays[0].ndim == 1 and not ctx.attribute("noop_with_empty_axes"):
        ctx.attribute("axes")  # there is only one
        whole = functools.reduce(lambda a, b: bounded(a * b), arrays[0].tolist())
        return [known_array([whole] if ctx.attribute("keepdims") else whole)]
    if ctx.op not in ON_INTEGERS or any(array.dtype.kind not in "iO" for array in arrays):
        raise Undecided
    if ctx.op in ("Div", "Mod") and 0 in arrays[1].ravel().tolist():
        raise GraphadError("divides a size by zero")
    function = ON_INTEGERS["fmod" if ctx.attribute("fmod") else ctx.op]
    return [known_array(_elementwise(function, arrays))]


def _moved(ctx: Context, slots: slice) -> list[Value]:
    """The op's ordinary rule moves indices into a table of the elements."""
    table: list[Any] = []
    given, indices = ctx.inputs, list(ctx.inputs)
    for slot in range(len(given))[slots]:
        array = ctx.known(slot)
        if array.dtype.kind not in "iO" or array.size > SMALL:
            raise Undecided
        indices[slot] = np.arange(len(table), len(table) + array.size).reshape(array.shape)
        table += array.ravel().tolist()
    ctx.inputs = indices
    places, ctx.inputs = _by_rule(ctx), given
    arrays = [each for each in places if isinstance(each, np.ndarray)]
    if len(arrays) < len(places):
        raise Undecided
    return [known_array([table[i] for i in each.flat]).reshape(each.shape) for each in arrays]
