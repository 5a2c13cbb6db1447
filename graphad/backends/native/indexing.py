"""Kernels whose indices are data."""

from __future__ import annotations

import math
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import (
    BYTES,
    CALL_OUT,
    FAILURE,
    INT,
    SCALARS,
    VOID,
    Code,
    Type,
    Value,
    step_function,
)
from graphad.backends.native.launch import Launch, shared_out
from graphad.backends.native.loop_nests import launches
from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.delivery import filled, reduction_of
from graphad.backends.planning.in_place import MOST_TERMS
from graphad.backends.planning.steps import Instruction, Kernel, LoopNest, Step, Store
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from graphad.ir.sizes import typical

_NOT_VOLATILE = 0, Type("i1")
_SHORT_ROW = 32  # bytes, up to which a kernel is compiled for the width, to save an inner loop
_LARGE = 1 << 18  # elements of a table, which all the threads then clear
_CROWDED = 64  # values for each row, beyond which tables of partial sums are small


def check(step: Kernel) -> Launch:
    indices, attrs = step.inputs[0], step.node.attrs
    bounds = attrs.get("low", 0), attrs.get("end", 1)
    words: list[Any] = [indices, math.prod(indices.shape), *bounds]
    words += step.inputs[1:]  # which the error shows, so the arena must keep them until now
    return Launch(step.node, jit.kernel(_check), words, fallbacks=[step])


def _check(target: jit.Target) -> str:
    code = Code()
    with step_function(code) as (args, _, _):
        indices, (count, low, end) = args.array(), args.several(3)
        with code.loop(0, count) as each:
            index = indices[each.index]
            with code.when((index < low) | (index >= end)):
                args.slots[FAILURE] = -1
                code.leave(CALL_OUT)
    return code.text()


def _is_short(row: int) -> bool:
    return isinstance(row, int) and row <= _SHORT_ROW


def gather(step: Kernel) -> Launch:
    (table, indices), (result,) = step.inputs, step.outputs
    count, row = math.prod(indices.shape), math.prod(table.shape[1:]) * table.buffer.itemsize
    cycles = typical(count) * (2 + typical(row) // 16)
    span, chunks = shared_out(count, cycles)
    kernel = jit.kernel(_gather, row if _is_short(row) else None)
    words: list[Any] = [table, indices, result, count, span, row]
    return Launch(step.node, kernel, words, chunks, cycles)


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


def scatter(step: Kernel) -> list[Step]:
    """Also for `add_to_rows`, whose table holds what to add to."""
    (values, indices, *base), (table,) = step.inputs, step.outputs
    count, rows, width = math.prod(indices.shape), table.shape[0], math.prod(table.shape[1:])
    dtype, is_short = table.buffer.dtype, _is_short(width * table.buffer.itemsize)
    cycles = typical(count) * (4 + typical(width) * dtype.itemsize // 8)

    def adding(
        target: Ref, span: int, chunks: int = 1, pitch: int = 0, clears: bool = True
    ) -> Launch:
        kinds = dtype, target.buffer.dtype, clears, width if is_short else None
        words: list[Any] = [values, indices, target, count, rows, width, span, pitch]
        return Launch(step.node, jit.kernel(_scatter, *kinds), words, chunks, cycles)

    if base:
        return [adding(table, count, clears=False)]
    if isinstance(count, int) and count <= MOST_TERMS:
        if typical(rows * width) < _LARGE:
            return [adding(table, count)]
        return [*launches(filled(step.node, table, 0)), adding(table, count, clears=False)]
    if (
        typical(count) >= _CROWDED * typical(rows) and is_short
    ):  # each chunk has its own table, and they add up
        (span, chunks), size = shared_out(count, cycles), rows * width
        wide = FLOAT64 if dtype.is_float else dtype
        tables = allocate([chunks, size + 16], wide)
        sums = LoopNest(step.node, (tables.shape[0], size))
        total = reduction_of(sums, sums.load(tables.narrowed(1, 0, size)), [0, 1], [0], "sum", wide)
        last = LoopNest(step.node, (size,))
        value = (
            last.add(Instruction("cast", dtype, (last.load(total),)))
            if wide is not dtype
            else last.load(total)
        )
        last.stores.append(Store(Ref(table.buffer, (size,), (1,), table.offset), value))
        return [adding(tables, span, chunks, 8 * tables.shape[1]), *launches(sums), *launches(last)]
    if is_short and dtype is not FLOAT32:
        return [adding(table, count)]
    return by_row(step)


def by_row(step: Kernel) -> list[Step]:
    """A scatter as a sum for each row, of values that a third input may choose."""
    (values, indices, *sources), (table,) = step.inputs, step.outputs
    count, rows, width = math.prod(indices.shape), table.shape[0], math.prod(table.shape[1:])
    dtype = table.buffer.dtype
    ends, order = allocate([rows + 1], INT64), allocate([count], INT64)
    cycles = typical(count + rows) * (4 + typical(width) * dtype.itemsize // 12)
    span, chunks = shared_out(rows, cycles)
    words: list[Any] = [values, ends, order, table, rows, width, span]
    return [
        Launch(
            step.node,
            jit.kernel(_sort_by_row, bool(sources)),
            [indices, ends, order, count, rows, *sources],
        ),
        Launch(step.node, jit.kernel(_sum_by_row, dtype), words, chunks, cycles),
    ]


def _clear(array: Value, size: Value) -> None:
    like = array.code.like
    array.code.call(
        VOID, "llvm.memset.p0.i64", array, like(0, Type("i8")), size, like(*_NOT_VOLATILE)
    )


def _add(row: Value, kind: str, source: Value, terms: Type, column: Value | int) -> None:
    term = source.plus(column * terms.itemsize).load(terms)
    place = row.plus(column * BYTES[kind])
    place.store(place.load(terms.of(kind)) + term.converted("fpext", kind))


def _scatter(
    target: jit.Target, dtype: DType, kept: DType, clears: bool, known_width: int | None
) -> str:
    code, scalar = Code(), SCALARS[dtype]
    with step_function(code) as (args, chunk, _):
        values, indices, tables = args.array(), args.array(), args.array()
        count, rows, width, span, apart = args.several(5)
        width = width if known_width is None else code.like(known_width, width.type)
        table, pitch = tables.plus(chunk * apart), width * kept.itemsize
        if clears:
            _clear(table, rows * pitch)
        with code.loop(chunk * span, (chunk * span + span).at_most(count)) as each:
            row = table.plus(indices[each.index] * pitch)
            source = values.plus(each.index * width * dtype.itemsize)
            if known_width:
                _add(row, SCALARS[kept], source, Type(scalar, known_width), 0)
            else:
                done = code.like(0, INT)
                for lanes in target.lanes(dtype.itemsize), 1:
                    with code.loop(done, width - (lanes - 1), lanes) as column:
                        _add(row, SCALARS[kept], source, Type(scalar, lanes), column.index)
                    done = column.index
    return code.text()


def _sort_by_row(target: jit.Target, has_sources: bool) -> str:
    """A counting sort. Row `r` gets the values at `order[ends[r] : ends[r + 1]]`."""
    code = Code()
    with step_function(code) as (args, _, _):
        indices, ends, order, (count, rows) = (
            args.array(),
            args.array(),
            args.array(),
            args.several(2),
        )
        sources = args.array() if has_sources else None
        _clear(ends, rows * 8 + 8)
        with code.loop(0, count) as each:
            ends[indices[each.index] + 1] += 1
        with code.loop(1, rows + 1, 1, [code.like(0, INT)]) as row:
            before, row.state = row.state[0], [row.state[0] + ends[row.index]]
            ends[row.index] = before
        with code.loop(0, count) as each:
            after = indices[each.index] + 1
            place = ends[after]
            order[place], ends[after] = sources[each.index] if sources else each.index, place + 1
    return code.text()


def _sum_by_row(target: jit.Target, dtype: DType) -> str:
    """Each row is summed in registers, in float64, and written once."""
    code, scalar, size = Code(), SCALARS[dtype], dtype.itemsize
    wide = "double" if dtype.is_float else scalar
    with step_function(code) as (args, chunk, _):
        values, ends, order, table = (args.array() for _ in range(4))
        rows, width, span = args.several(3)
        with code.loop(chunk * span, (chunk * span + span).at_most(rows)) as row:
            done, bounds = code.like(0, INT), (ends[row.index], ends[row.index + 1])
            for lanes in 8 * target.lanes(8), 2 * target.lanes(8), 1:
                with code.loop(done, width - (lanes - 1), lanes) as column:
                    with code.loop(*bounds, 1, [code.like(0, Type(wide, lanes))]) as at:
                        place = values.plus((order[at.index] * width + column.index) * size)
                        term = place.load(Type(scalar, lanes)).converted("fpext", wide)
                        at.state = [at.state[0] + term]
                    place = table.plus((row.index * width + column.index) * size)
                    place.store(at.state[0].converted("fptrunc", scalar))
                done = column.index
    return code.text()
