"""Kernels whose indices are data."""

from __future__ import annotations

import math
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import (
    BYTES,
    CALL_OUT,
    SCALARS,
    VOID,
    Code,
    Type,
    Value,
    step_function,
)
from graphad.backends.native.launch import Launch, span_of
from graphad.backends.planning.buffers import allocate
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64, DType

_NOT_VOLATILE = 0, Type("i1")
_SHORT_ROW = 32  # bytes, up to which a kernel is compiled for the width, to save an inner loop
_MOST_TERMS = 256  # that float32 adds up before its drift would show


def check(step: Kernel) -> Launch:
    indices, attrs = step.inputs[0], step.node.attrs
    bounds = attrs.get("low", 0), attrs.get("end", 1)
    words: list[Any] = [indices, math.prod(indices.shape), *bounds]
    return Launch(step.node, jit.kernel(_check), words, fallbacks=[step])


def _check(target: jit.Target) -> str:
    code = Code()
    with step_function(code) as (args, _, _):
        indices, (count, low, end) = args.array(), args.several(3)
        with code.loop(0, count) as each:
            index = indices[each.index]
            with code.when((index < low) | (index >= end)):
                code.leave(CALL_OUT)
    return code.text()


def gather(step: Kernel) -> Launch:
    (table, indices), (result,) = step.inputs, step.outputs
    count, row = math.prod(indices.shape), math.prod(table.shape[1:]) * table.buffer.itemsize
    cycles = count * (2 + row // 16)
    span = span_of(count, cycles)
    kernel = jit.kernel(_gather, row if row <= _SHORT_ROW else None)
    words: list[Any] = [table, indices, result, count, span, row]
    return Launch(step.node, kernel, words, -(-count // span), cycles)


def _gather(target: jit.Target, known_row: int | None) -> str:
    code = Code()
    with step_function(code) as (args, chunk, _):
        table, indices, result = args.array(), args.array(), args.array()
        count, span, row = args.several(3)
        row = row if known_row is None else code.like(known_row, row.type)
        with code.loop(chunk * span, (chunk * span + span).at_most(count)) as each:
            places = result.plus(each.index * row), table.plus(indices[each.index] * row)
            code.call(VOID, "llvm.memcpy.p0.p0.i64", *places, row, code.like(*_NOT_VOLATILE))
    return code.text()


def scatter(step: Kernel) -> Launch:
    """Also for `add_to_rows`, whose table holds what to add to."""
    (values, indices, *base), (table,) = step.inputs, step.outputs
    count, rows, width = math.prod(indices.shape), table.shape[0], math.prod(table.shape[1:])
    dtype = table.buffer.dtype
    words: list[Any] = [values, indices, table, count, rows, width]
    if dtype is not FLOAT32 or count <= _MOST_TERMS:
        known = width if width * dtype.itemsize <= _SHORT_ROW else None
        return Launch(step.node, jit.kernel(_scatter, dtype, not base, known), words)
    words += [allocate([rows], INT64), allocate([min(count, rows), width], FLOAT64)]
    return Launch(step.node, jit.kernel(_wide_scatter), words)


def _clear(array: Value, size: Value) -> None:
    like = array.code.like
    array.code.call(
        VOID, "llvm.memset.p0.i64", array, like(0, Type("i8")), size, like(*_NOT_VOLATILE)
    )


def _add(row: Value, kind: str, source: Value, source_kind: str, width: Value, lanes: int) -> None:
    how = "fpext" if BYTES[kind] > BYTES[source_kind] else "fptrunc"
    done = row.code.like(0, width.type)
    for count in lanes, 1:
        with row.code.loop(done, width - (count - 1), count) as column:
            term = source.plus(column.index * BYTES[source_kind]).load(Type(source_kind, count))
            place = row.plus(column.index * BYTES[kind])
            place.store(place.load(Type(kind, count)) + term.converted(how, kind))
        done = column.index


def _scatter(target: jit.Target, dtype: DType, clears: bool, known_width: int | None) -> str:
    code, scalar = Code(), SCALARS[dtype]
    with step_function(code) as (args, _, _):
        values, indices, table = args.array(), args.array(), args.array()
        count, rows, width = args.several(3)
        width = width if known_width is None else code.like(known_width, width.type)
        pitch = width * BYTES[scalar]
        if clears:
            _clear(table, rows * pitch)
        with code.loop(0, count) as each:
            row, source = table.plus(indices[each.index] * pitch), values.plus(each.index * pitch)
            _add(row, scalar, source, scalar, width, target.lanes(BYTES[scalar]))
    return code.text()


def _wide_scatter(target: jit.Target) -> str:
    """Sums in float64, in rows that are handed out as needed, since a table may be far larger."""
    code, lanes = Code(), target.lanes(4)
    with step_function(code) as (args, _, _):
        values, indices, table = args.array(), args.array(), args.array()
        (count, rows, width), places, sums = args.several(3), args.array(), args.array()
        _clear(places, rows * 8)  # each counts from 1
        _clear(sums, count.at_most(rows) * width * 8)
        with code.loop(0, count, 1, [code.like(0, width.type)]) as each:
            index = indices[each.index]
            each.state = [each.state[0] + places[index].equals(0).converted("zext", "i64")]
            place = places[index] = places[index].equals(0).select(each.state[0], places[index])
            source = values.plus(each.index * width * 4)
            _add(sums.plus((place - 1) * width * 8), "double", source, "float", width, lanes)
        _clear(table, rows * width * 4)
        with code.loop(0, rows) as row, code.when(places[row.index].differs(0)):
            source = sums.plus((places[row.index] - 1) * width * 8)
            _add(table.plus(row.index * width * 4), "float", source, "double", width, lanes)
    return code.text()
