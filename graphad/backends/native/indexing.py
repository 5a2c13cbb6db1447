"""Kernels whose indices are data."""

from __future__ import annotations

import math

from graphad.backends.native import jit
from graphad.backends.native.code import BYTES, CALL_OUT, SCALARS, VOID, Code, Type, step_function
from graphad.backends.native.launch import Launch
from graphad.backends.planning.steps import Kernel

_NOT_VOLATILE = 0, Type("i1")


def check(step: Kernel) -> Launch:
    indices, attrs = step.inputs[0], step.node.attrs
    bounds = attrs.get("low", 0), attrs.get("end", 1)
    return Launch(step.node, jit.kernel(_check), [indices, math.prod(indices.shape), *bounds])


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
    row = math.prod(table.shape[1:]) * table.buffer.itemsize
    return Launch(
        step.node, jit.kernel(_gather), [table, indices, result, math.prod(indices.shape), row]
    )


def _gather(target: jit.Target) -> str:
    code = Code()
    with step_function(code) as (args, _, _):
        table, indices, result, (count, row) = (
            args.array(),
            args.array(),
            args.array(),
            args.several(2),
        )
        with code.loop(0, count) as each:
            places = result.plus(each.index * row), table.plus(indices[each.index] * row)
            code.call(VOID, "llvm.memcpy.p0.p0.i64", *places, row, code.like(*_NOT_VOLATILE))
    return code.text()


def scatter(step: Kernel) -> Launch:
    (values, indices), (table,) = step.inputs, step.outputs
    sizes = math.prod(indices.shape), math.prod(table.shape[1:]), table.buffer.size
    return Launch(
        step.node, jit.kernel(_scatter, table.buffer.dtype), [values, indices, table, *sizes]
    )


def _scatter(target: jit.Target, dtype: str) -> str:
    code, scalar = Code(), SCALARS[dtype]
    size = BYTES[scalar]
    with step_function(code) as (args, _, _):
        values, indices, table = args.array(), args.array(), args.array()
        count, width, total = args.several(3)
        zero = code.like(0, Type("i8"))
        code.call(VOID, "llvm.memset.p0.i64", table, zero, total * size, code.like(*_NOT_VOLATILE))
        with code.loop(0, count) as each:
            source = values.plus(each.index * width * size)
            row, done = table.plus(indices[each.index] * width * size), code.like(0, width.type)
            for type in Type(scalar, target.lanes(size)), Type(scalar):
                with code.loop(done, width - (type.lanes - 1), type.lanes) as column:
                    place = row.plus(column.index * size)
                    place.store(place.load(type) + source.plus(column.index * size).load(type))
                done = column.index
    return code.text()
