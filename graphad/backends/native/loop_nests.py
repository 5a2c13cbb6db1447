"""From a loop nest to launches: its variant, its chunks, and the partial results of reductions.

Chunks depend on the shape alone, so that results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphad.backends.native import elementary, jit, loop_nest_kernel
from graphad.backends.native.code import as_word
from graphad.backends.native.launch import CHUNK_CYCLES, MOST_CHUNKS, Launch
from graphad.backends.native.loop_nest_kernel import Operand, Variant
from graphad.backends.planning import fusion
from graphad.backends.planning.buffers import Buffer, Ref, merged_axes
from graphad.backends.planning.steps import LoopNest, Store
from graphad.ir.dtypes import FLOAT32, INT64, DType
from graphad.ir.formulas import Later
from graphad.ir.primitives.pointwise import DEAR, cost_of
from graphad.ir.sizes import Size, typical

_MOST_TERMS = 2048  # that one chunk adds up in memory, before rounding errors would show
_STREAMED = 1 << 16  # elements of an input, which the cache has then seldom kept
_LITERALS = {"0": 0, "0.0": 0, "1": 1, "1.0": 1, "False": 0, "True": 1}


def launches(
    nest: LoopNest,
    *,
    grain: float = CHUNK_CYCLES,
    uncached: bool = False,
    is_epilogue: bool = False,
) -> list[Launch]:
    """`grain` is the least work of a chunk, or 0 for a single chunk.

    `uncached` says that the arrays are too large to stay in the caches.
    """
    if 0 in nest.shape:
        return []
    if (ways := _ways(nest) if uncached else 1) > 1:
        nest, grain = fusion.interleaved(nest, ways), grain / 2  # memory sets its pace
    loads = nest.sources()
    refs = [*loads, *nest.targets()]
    # One more "array", whose strides keep the loops that must stay serial apart from the rest.
    serial = [-(axis + 1) * (axis in nest.serial_axes) for axis in range(len(nest.shape))]
    columns: list[Sequence[int]] = [*(ref.strides for ref in refs), serial]
    # An epilogue keeps the product's loops, which are cut only between tiles of whole vectors.
    loops: Any = (nest.shape, columns) if is_epilogue else merged_axes(nest.shape, columns)
    sizes, (*strides, serial) = loops
    if not sizes:
        sizes, strides, serial = [1], [[0] for _ in refs], [0]
    floats = [each.dtype for each in nest.instructions if each.dtype.is_float]
    lanes = jit.host().lanes(4 if set(floats) == {FLOAT32} else 8)
    # Two vectors at a time give the processor something to do while a long chain of steps waits.
    is_chain = any(cost_of(each.op) == DEAR for each in nest.instructions)
    is_chain = is_chain or any(
        store.combine and not steps[-1]
        for store, steps in zip(nest.stores, strides[len(loads) :], strict=True)
    )
    usual = [max(typical(size), 1) for size in sizes]
    cycles = _cycles(nest, usual, strides, lanes)
    is_long = usual[-1] >= 8 * lanes and isinstance(sizes[-1] % (2 * lanes), int)
    if is_chain and is_long and ways == 1:
        lanes *= 2
    axis, span = 0, usual[0]
    if grain:
        axis, span = _split(nest, usual, strides[len(loads) :], serial, cycles // grain, lanes)
    chunks = -(-usual[axis] // span)
    if isinstance(sizes[axis], Size):
        unit = 4 * lanes if axis == len(sizes) - 1 else 1
        span = (sizes[axis] + (chunks * unit - 1)) // (chunks * unit) * unit

    words: list[Any] = []
    for level, size in enumerate(sizes):
        words += [size, span, span] if level == axis else [size, 0, size]
    operands = []
    # By target, since several stores may have a part of it each.
    fills: dict[Buffer, LoopNest] = {}
    partials: dict[Buffer, _Partials] = {}
    for ref, steps, store in zip(refs, strides, [None] * len(loads) + nest.stores, strict=True):
        kind = {0: "zero", 1: "unit"}.get(steps[-1], "other")
        operand, pitch = Operand(ref.buffer.dtype, kind, ref.buffer.kind == "index"), 0
        if store is not None:
            combine = store.combine if nest.serial_axes or 0 in steps else ""
            is_revisited = bool(combine) and (any(serial) or kind != "zero" or 0 in steps[:-1])
            operand = operand._replace(
                value=store.value, combine=combine, is_revisited=is_revisited
            )
            if combine and chunks > 1 and not steps[axis]:
                own = partials.setdefault(ref.buffer, _partials(ref.buffer, chunks, combine, nest))
                ref, pitch = ref._replace(buffer=own.buffer), own.pitch
            if is_revisited and not nest.serial_axes:
                fills[ref.buffer] = _fill(ref.buffer, combine, nest)
        operands.append(operand)
        words += [ref, *(ref.buffer.itemsize * step for step in (pitch, *steps))]

    instructions, numbers = _spelt(nest)
    rest = sizes[-1] % lanes
    has_vectors = isinstance(sizes[-1], Size) or sizes[-1] >= lanes
    shape = len(sizes), lanes, has_vectors, None if isinstance(rest, Size) else rest
    streams = tuple(i for i, ref in enumerate(loads) if _is_streamed(ref) and strides[i][-1] == 1)
    variant = Variant(
        instructions, tuple(operands), tuple(nest.tests), *shape, streams, is_epilogue
    )
    address = jit.kernel(loop_nest_kernel.generate, variant)
    operations = sum(bool(each.args) for each in nest.instructions)
    flops = math.prod(usual) * (operations + sum(bool(each.combine) for each in nest.stores))
    launch = Launch(nest.node, address, words + numbers, chunks, cycles, flops=flops)
    before = [each for fill in fills.values() for each in launches(fill)]
    after = [each for own in partials.values() for each in launches(own.gathering, grain=0)]
    return [*before, launch, *after]


def _is_streamed(ref: Ref) -> bool:
    return ref.buffer.kind == "input" and ref.footprint >= _STREAMED


def _ways(nest: LoopNest) -> int:
    """In how many places at once to read a matrix that is reduced, as in a product with a vector.

    A core draws a third more from memory in eight streams than in one.
    """
    if len(nest.shape) != 2 or len(nest.stores) != 1 or len(nest.instructions) > 4:
        return 1
    rows, large = nest.shape[0], [x for x in nest.sources() if x.footprint >= _STREAMED]
    reduces = nest.stores[0].combine and not (nest.serial_axes or nest.tests)
    if not reduces or len(large) != 1 or large[0].strides[1] != 1 or isinstance(rows, Size):
        return 1
    return next((ways for ways in (8, 7, 6, 5, 4) if not rows % ways and rows > ways), 1)


def _spelt(nest: LoopNest) -> tuple[tuple[tuple[str, DType, tuple[int, ...]], ...], list[Any]]:
    """The instructions without what varies between layers, and the words for their numbers."""
    instructions, loads = [], 0
    numbers: list[Any] = []
    for op, dtype, args, source in nest.instructions:
        if op == "load":
            args, loads = (loads,), loads + 1
        elif op == "number" and source in _LITERALS:
            op, args = "literal", (_LITERALS[source],)
        elif op == "number" and isinstance(source, Size):
            numbers.append(Later(as_word, (source, dtype)))
        elif op == "number":
            numbers.append(as_word(int(source) if dtype is INT64 else float(source), dtype))
        instructions.append((op, dtype, args))
    return tuple(instructions), numbers


def _cycles(
    nest: LoopNest, sizes: Sequence[int], strides: Sequence[Sequence[int]], lanes: int
) -> float:
    per_vector = sum(cost_of(each.op) for each in nest.instructions) / 2
    per_vector += sum({0: 0, 1: 2}.get(steps[-1], lanes) for steps in strides)
    return math.prod(sizes[:-1]) * (4 + per_vector * -(-sizes[-1] // lanes))


def _split(
    nest: LoopNest,
    sizes: Sequence[int],
    stores: Sequence[Sequence[int]],
    serial: Sequence[int],
    grains_of_work: float,
    lanes: int,
) -> tuple[int, int]:
    """The loop that chunks share, and the length of a chunk."""
    wanted = 1 << max(min(int(grains_of_work), MOST_CHUNKS).bit_length() - 1, 0)
    grains = [1] * (len(sizes) - 1) + [4 * lanes]
    free = [axis for axis in range(len(sizes)) if not serial[axis]]
    if not free:
        return 0, sizes[0]
    room = {axis: min(sizes[axis] // grains[axis], wanted) for axis in free}
    axis = next(
        (axis for axis in free if 2 * room[axis] >= wanted > 1), max(free, key=room.__getitem__)
    )
    for store, steps in zip(nest.stores, stores, strict=True):
        summed = [level for level in range(len(sizes) - 1) if not steps[level]]
        terms = math.prod(sizes[level] for level in summed)
        if store.combine == "sum" and terms > _MOST_TERMS * (wanted if axis in summed else 1):
            wanted = min(-(-terms // _MOST_TERMS), 4096)
            axis = next(
                (a for a in summed if sizes[a] >= wanted), max(summed, key=sizes.__getitem__)
            )
    return axis, -(-sizes[axis] // (wanted * grains[axis])) * grains[axis]


class _Partials(NamedTuple):
    buffer: Buffer  # to which the chunks reduce
    pitch: int  # from one chunk's results to the next
    gathering: LoopNest  # which joins them


def _partials(target: Buffer, chunks: int, combine: str, nest: LoopNest) -> _Partials:
    pitch = -(-target.size // 16) * 16  # no two chunks share a cache line
    partials = Buffer(chunks * pitch, target.dtype)
    gathering = LoopNest(nest.node, (chunks, target.size))
    value = gathering.load(Ref(partials, gathering.shape, (pitch, 1)))
    gathering.stores.append(Store(Ref(target, gathering.shape, (0, 1)), value, combine))
    return _Partials(partials, pitch, gathering)


def _fill(buffer: Buffer, combine: str, nest: LoopNest) -> LoopNest:
    fill = LoopNest(nest.node, (buffer.size,))
    start = fill.number(elementary.identity(combine, buffer.dtype), buffer.dtype)
    fill.stores.append(Store(Ref(buffer, fill.shape, (1,)), start))
    return fill
