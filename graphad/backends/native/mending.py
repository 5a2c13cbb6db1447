"""Elements of a convolution in which Winograd's method lost digits: listed, then summed directly.

The list starts with their count, which may exceed its room, and goes on with their addresses.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from graphad.backends.native import jit
from graphad.backends.native.code import (
    INT,
    POINTER,
    SCALARS,
    Code,
    Type,
    Value,
    step_function,
)
from graphad.backends.native.launch import Launch
from graphad.backends.planning.steps import Mend

_LANES = 8
_TERMS_PER_CHUNK = 1 << 24  # of the whole convolution, of which few are summed again


def define_listing(code: Code) -> None:
    """`list(doubts, room, address, stride, bits)` adds the lanes whose bits are set."""
    with code.function("list", POINTER, INT, INT, INT, INT) as (doubts, room, first, stride, bits):
        count = code.emit(INT, f"load atomic i64, {doubts} monotonic, align 8")
        lanes = (count > room).select(0, 64 - bits.intrinsic("ctlz", code.like(0, Type("i1"))))
        with code.loop(0, lanes) as lane, code.when(((bits >> lane.index) & 1).differs(0)):
            place = code.emit(INT, f"atomicrmw add {doubts}, i64 1 monotonic")
            with code.when(place < room):
                doubts[place + 1] = first + lane.index * stride


def launch(step: Mend, threads: int) -> Launch:
    (image, taps, doubts), (result, is_overfull) = step.inputs, step.outputs
    size = result.buffer.itemsize
    terms = math.prod(result.shape) * math.prod(taps.shape[1:])
    chunks = threads if terms > _TERMS_PER_CHUNK else 1
    words: list[Any] = [image, taps, result, doubts, is_overfull, doubts.shape[0] - 1, chunks]

    def coordinate(axis: int) -> list[int]:
        return [max(result.strides[axis], 1) * size, result.shape[axis]]

    words += [*coordinate(0), image.strides[0] * size, *coordinate(3), taps.strides[0] * size]
    for axis in sorted((1, 2, 3), key=lambda a: (taps.shape[a] > 1, -abs(image.strides[a]))):
        words += [*coordinate(axis), step.before[axis - 1]] if axis < 3 else [1, 1, 0]
        words += [n for ref in (image, taps) for n in (ref.shape[axis], ref.strides[axis] * size)]
    return Launch(step.node, jit.kernel(_mend, result.buffer.dtype), words, chunks)


def _mend(target: jit.Target, dtype: str) -> str:
    code, scalar = Code(), SCALARS[dtype]
    with step_function(code) as (args, chunk, _):
        image, taps, result = args.array(), args.array(), args.address()
        doubts, is_overfull, (room, chunks) = args.array(), args.array(), args.several(2)
        with code.when(chunk.equals(0)):
            is_overfull.store(doubts[0] > room)
        outer, lane, *axes = (args.several(count) for count in (3, 3, 7, 7, 7))
        with code.loop(chunk, (doubts[0] > room).select(0, doubts[0]), chunks) as each:
            address = doubts[each.index + 1]
            offset = address - result
            a = image.plus(offset // outer[0] % outer[1] * outer[2])
            b = taps.plus(offset // lane[0] % lane[1] * lane[2])
            walks = []
            for pitch, count, before, length, a_stride, reach, b_stride in axes:
                shift = offset // pitch % count - before
                a = a.plus(shift * a_stride)
                walks.append(
                    ((-shift).at_least(0), reach.at_most(length - shift), a_stride, b_stride)
                )
            total = _dot(a, b, walks, scalar, code.like(0, Type("double", _LANES)))
            total = functools.reduce(operator.add, map(total.lane, range(_LANES)))
            address.as_pointer().store(total.converted("fptrunc", scalar))
    return code.text()


def _dot(a: Value, b: Value, walks: list[tuple[Value, ...]], scalar: str, total: Value) -> Value:
    """Adds the products along each walk: from, to, and the strides of `a` and of `b`."""
    code, ((start, stop, a_stride, b_stride), *inner) = a.code, walks
    for lanes in [1] if inner else [_LANES, 1]:
        with code.loop(start, stop - (lanes - 1), lanes, [total]) as loop:
            places = a.plus(loop.index * a_stride), b.plus(loop.index * b_stride)
            if inner:
                loop.state = [_dot(*places, inner, scalar, loop.state[0])]
            else:
                x, y = (
                    place.load_spaced(Type(scalar, lanes), stride).converted("fpext", "double")
                    for place, stride in zip(places, (a_stride, b_stride), strict=True)
                )
                zeros = [code.like(0, Type("double"))] * (_LANES - 1)
                term = x * y if lanes > 1 else code.vector([x * y, *zeros])
                loop.state = [loop.state[0] + term]
        start, (total,) = loop.index, loop.state
    return total
