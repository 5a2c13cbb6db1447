"""Kernels that go along one axis: running sums and products, and sorting."""

from __future__ import annotations

import math
from operator import add, mul
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import INT, SCALARS, Code, Type, Value, step_function
from graphad.backends.native.launch import Launch, shared_out
from graphad.backends.planning.buffers import allocate
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import INT64, DType
from graphad.ir.primitives.ordered import cumsum
from graphad.ir.sizes import typical

_LAST_KEY = 2**63 - 1


def _extents(step: Kernel) -> tuple[int, int, int]:
    """Of the axes before the step's, its own, and those after it."""
    shape, axis = step.inputs[0].shape, step.node.attrs["axis"]
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def running(step: Kernel) -> Launch:
    (outer, length, inner), dtype = _extents(step), step.node.dtype
    cycles = 3 * typical(outer * length * inner)
    span, chunks = shared_out(outer, cycles)
    kernel = jit.kernel(_running, dtype, step.node.prim is cumsum)
    words: list[Any] = [*step.inputs, *step.outputs, outer, length, inner, span]
    return Launch(step.node, kernel, words, chunks, cycles)


def _running(target: jit.Target, dtype: DType, is_sum: bool) -> str:
    code, scalar, size = Code(), SCALARS[dtype], dtype.itemsize
    wide = "double" if dtype.is_float else scalar  # long float32 sums drift
    with step_function(code) as (args, chunk, _):
        source, result, (outer, length, inner, span) = args.array(), args.array(), args.several(4)
        with code.loop(chunk * span, (chunk * span + span).at_most(outer)) as block:
            done = code.like(0, INT)
            for lanes in 64 // size, 1:
                start = code.like(-0.0 if is_sum else 1, Type(wide, lanes))
                with code.loop(done, inner - (lanes - 1), lanes) as column:
                    first = (block.index * length * inner + column.index) * size
                    with code.loop(
                        first, first + length * inner * size, inner * size, [start]
                    ) as at:
                        term = (
                            source.plus(at.index).load(Type(scalar, lanes)).converted("fpext", wide)
                        )
                        at.state = [(add if is_sum else mul)(at.state[0], term)]
                        result.plus(at.index).store(at.state[0].converted("fptrunc", scalar))
                done = column.index
    return code.text()


def argsort(step: Kernel) -> Launch:
    extents = outer, length, inner = _extents(step)
    halves = [allocate([2 * length], INT64) for _ in range(2)]
    kernel = jit.kernel(_argsort, step.inputs[0].buffer.dtype)
    cycles = 8 * typical(outer * length * inner) * typical(length).bit_length()
    return Launch(step.node, kernel, [*step.inputs, *step.outputs, *halves, *extents], 1, cycles)


def _key(x: Value) -> Value:
    """An integer that sorts as the number does, with both zeros equal and NaN last."""
    if not x.type.is_float:
        return x.converted("zext", "i64")
    bits = (x.converted("fpext", "double") + 0.0).converted("bitcast", "i64")
    return x.differs(x).select(_LAST_KEY, (bits < 0).select(bits ^ _LAST_KEY, bits))


def _argsort(target: jit.Target, dtype: DType) -> str:
    """A merge sort of pairs of key and index, without branches that depend on the data."""
    code = Code()
    with step_function(code) as (args, _, _):
        source, result, halves = args.array(), args.array(), [args.array(), args.array()]
        outer, length, inner = args.several(3)
        with code.loop(0, outer * inner) as line:
            first = line.index // inner * length * inner + line.index % inner
            with code.loop(0, length) as i:
                place = source.plus((first + i.index * inner) * dtype.itemsize)
                halves[0][2 * i.index] = _key(place.load(Type(SCALARS[dtype])))
                halves[0][2 * i.index + 1] = i.index
            with code.loop(1, length, 1, [code.like(1, INT), *halves]) as rounds:
                width, old, new = rounds.state
                with code.loop(0, length, 2 * width) as run:
                    middle = (run.index + width).at_most(length)
                    _merge(old, new, run.index, middle, (middle + width).at_most(length))
                rounds.state, rounds.goes_on = [2 * width, new, old], 2 * width < length
            with code.loop(0, length) as i:
                result[first + i.index * inner] = rounds.state[1][2 * i.index + 1]
    return code.text()


def _merge(old: Value, new: Value, start: Value, middle: Value, end: Value) -> None:
    with old.code.loop(start, end, 1, [start, middle]) as at:
        left, right = at.state
        is_right_less = old[2 * right.at_most(end - 1)] < old[2 * left.at_most(end - 1)]
        takes_right = (left >= middle) | ((right < end) & is_right_less)
        step = takes_right.converted("zext", "i64")
        taken = left + (right - left) * step
        new.plus(16 * at.index).store(old.plus(16 * taken).load(Type("i64", 2)))
        at.state = [left + 1 - step, right + step]
