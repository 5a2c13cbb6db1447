"""Elements of a convolution in which Winograd's method lost digits: listed, then summed directly.

The list starts with their count, which may exceed its room, and goes on with their addresses.
"""

from __future__ import annotations

import math
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import (
    BYTES,
    INT,
    POINTER,
    SCALARS,
    Arguments,
    Code,
    Type,
    Value,
    step_function,
)
from graphad.backends.native.launch import Launch
from graphad.backends.planning.steps import Recompute
from graphad.ir.dtypes import DType

_LANES = 8
_TERMS_PER_CHUNK = 1 << 24  # of the whole convolution, of which few are summed again


def define_listing(code: Code) -> None:
    """`list(listed, room, address, stride, bits)` adds the lanes whose bits are set."""
    with code.function("list", POINTER, INT, INT, INT, INT) as (listed, room, first, stride, bits):
        count = code.emit(INT, f"load atomic i64, {listed} monotonic, align 8")
        lanes = (count > room).select(0, 64 - bits.intrinsic("ctlz", code.like(0, Type("i1"))))
        with code.loop(0, lanes) as lane, code.when(((bits >> lane.index) & 1).differs(0)):
            place = code.emit(INT, f"atomicrmw add {listed}, i64 1 monotonic")
            with code.when(place < room):
                listed[place + 1] = first + lane.index * stride


def launch(step: Recompute, threads: int) -> Launch:
    (image, taps, listed), (result, is_overfull) = step.inputs, step.outputs
    terms = math.prod(result.shape) * math.prod(taps.shape[1:])
    chunks = threads if terms > _TERMS_PER_CHUNK else 1
    words: list[Any] = [listed, is_overfull, listed.shape[0] - 1, chunks, *step.before]
    for ref in (image, taps, result):
        words += [ref, *ref.shape, *(stride * ref.buffer.itemsize for stride in ref.strides)]
    return Launch(step.node, jit.kernel(_recompute, result.buffer.dtype), words, chunks)


class _Array:
    def __init__(self, args: Arguments) -> None:
        self.start, self.shape, self.strides = args.address(), args.several(4), args.several(4)

    def at(self, *indices: Value) -> Value:
        offsets = (index * stride for index, stride in zip(indices, self.strides, strict=False))
        return sum(offsets, self.start).as_pointer()


def _recompute(target: jit.Target, dtype: DType) -> str:
    """The image's channels lie side by side."""
    code, scalar = Code(), SCALARS[dtype]
    with step_function(code) as (args, chunk, _):
        listed, is_overfull = args.array(), args.array()
        room, chunks, top, left = args.several(4)
        image, taps, result = _Array(args), _Array(args), _Array(args)
        with code.when(chunk.equals(0)):
            is_overfull.store(listed[0] > room)
        with code.loop(chunk, (listed[0] > room).select(0, listed[0]), chunks) as each:
            address = listed[each.index + 1]
            axes = zip(result.strides, result.shape, strict=True)
            n, y, x, f = ((address - result.start) // s.at_least(1) % size for s, size in axes)
            y, x, zero = y - top, x - left, code.like(0, Type("double"))
            rows = (-y).at_least(0), taps.shape[1].at_most(image.shape[1] - y)
            columns = (-x).at_least(0), taps.shape[2].at_most(image.shape[2] - x)
            with code.loop(*rows, 1, [zero]) as i:
                with code.loop(*columns, 1, i.state) as j:
                    a, b = image.at(n, y + i.index, x + j.index), taps.at(f, i.index, j.index)
                    j.state = [j.state[0] + _dot(a, b, taps.strides[3], taps.shape[3], scalar)]
                i.state = j.state
            address.as_pointer().store(i.state[0].converted("fptrunc", scalar))
    return code.text()


def _dot(a: Value, b: Value, stride: Value, count: Value, scalar: str) -> Value:
    code, start = a.code, a.code.like(0, INT)
    parts: list[Value] = []
    for type in Type(scalar, _LANES), Type(scalar):
        stop = count - (type.lanes - 1)
        with code.loop(start, stop, type.lanes, [code.like(0, type)]) as k:
            x = a.plus(k.index * BYTES[scalar]).load(type)
            k.state = [x.fma(b.plus(k.index * stride).load_spaced(type, stride), k.state[0])]
        start = k.index
        parts += map(k.state[0].lane, range(type.lanes))
    return sum(parts[1:], parts[0]).converted("fpext", "double")
