"""Small constant matrices applied to the rows and the columns of tiles, many channels at a time.

One kernel walks the tiles and finds each element's address. The arithmetic of each matrix is a
kernel of its own, a few dozen instructions long, so a new shape compiles nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import and_, or_
from typing import Any

import numpy as np

from graphad.backends.native import jit, recompute
from graphad.backends.native.code import (
    BYTES,
    INT,
    POINTER,
    SCALARS,
    Arguments,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    as_word,
    step_function,
)
from graphad.backends.native.launch import CHUNK_CYCLES, Launch
from graphad.backends.planning.cook_toom import Matrix
from graphad.backends.planning.steps import Tiles, Transform
from graphad.ir.dtypes import DType
from graphad.ir.node import Array

_OUTSIDE = -(2**62)  # in a table of offsets: beyond the edge, where zeros are read and nothing kept
_LANE_BYTES = 512  # of channels at a time, so that a half-transformed tile stays in the first cache
_PITCH = _LANE_BYTES + 64
_MOST_SIZE = 8
_POINTER_BYTES = 3 * 8 * _MOST_SIZE


def launch(step: Transform, threads: int) -> Launch:
    source, target = step.source.ref, step.target.ref
    dtype, size = source.buffer.dtype, source.buffer.itemsize
    down, across = step.matrices
    count, lanes = source.shape[0] * math.prod(step.grid), source.shape[3]
    is_dense = [lanes == 1 or ref.strides[3] == 1 for ref in (source, target)]
    duty = "" if not step.cancellation else "lists" if step.lists else "zeroes"
    words: list[Any] = [
        jit.kernel(_line, down, dtype, is_dense[0], True, duty and "gauges"),
        jit.kernel(_line, across, dtype, True, is_dense[1], duty),
    ]
    if step.cancellation:
        listed = step.cancellation.ref or target  # which is then not used
        gauge = jit.kernel(_line, (_magnitudes(across),), dtype, True, True, "")
        words += [
            gauge,
            listed,
            listed.shape[0] - 1,
            *(as_word(x, dtype) for x in step.cancellation[1:]),
        ]
    for tiles, lengths in (
        (step.source, (len(down[0]), len(across[0]))),
        (step.target, (len(down), len(across))),
    ):
        words += [tiles.ref, tiles.ref.strides[0] * size, tiles.ref.strides[3] * size, *lengths]
        words += [_offsets(*_axis(tiles, i), step.grid[i], lengths[i], size) for i in (0, 1)]
    elements = max(len(down), len(down[0])) * max(len(across), len(across[0]))
    cycles = count * elements * (4 + lanes * size / 8)
    chunks = min(max(int(cycles // CHUNK_CYCLES), 1), 4 * threads, count) if threads > 1 else 1
    span = -(-count // chunks)
    words += [*step.grid, count, span, lanes, _LANE_BYTES // size, _zeros()]
    scratch = _POINTER_BYTES + (_MOST_SIZE**2 + 1) * _PITCH
    walk = jit.kernel(_walk, bool(step.cancellation))
    return Launch(step.node, walk, words, -(-count // span), cycles, scratch)


def _magnitudes(matrix: Matrix) -> tuple[float, ...]:
    """The most by which each term is multiplied."""
    return tuple(max(map(abs, column)) for column in zip(*matrix, strict=True))


@functools.cache
def _zeros() -> Array:
    return np.zeros(_LANE_BYTES // 8, "int64")


def _axis(tiles: Tiles, axis: int) -> tuple[int, ...]:
    length, stride = tiles.ref.shape[1 + axis], tiles.ref.strides[1 + axis]
    return length, stride, tiles.steps[axis], tiles.before[axis], tiles.pitches[axis]


@functools.lru_cache(maxsize=256)
def _offsets(
    length: int, stride: int, step: int, before: int, pitch: int, count: int, span: int, size: int
) -> Array:
    """For each tile along an axis, the offset in bytes of each of its elements."""
    tiles = np.arange(count)[:, None]
    places = tiles * step + np.arange(span) - before
    offsets = (places * stride + tiles * pitch) * size
    return np.where((places >= 0) & (places < length), offsets, _OUTSIDE).astype("int64")


class _Side:
    """The arguments that describe the source or the target."""

    def __init__(self, args: Arguments) -> None:
        self.start = args.address()
        self.outer, self.lane, self.height, self.width = args.several(4)
        self.rows, self.columns = args.table(), args.table()

    def at(self, outer: Value, row: Value, column: Value, lane: Value) -> tuple[Value, ...]:
        base = self.start + outer * self.outer + lane * self.lane
        return (
            base,
            self.rows.plus(row * self.height * 8),
            self.columns.plus(column * self.width * 8),
        )


def _walk(target: jit.Target, checks_cancellation: bool) -> str:
    """With that check, one more row halfway adds up the magnitudes of the tile's terms."""
    code = Code()
    with step_function(code) as (args, chunk, scratch):
        down, across = args.table(), args.table()
        gauge = args.table() if checks_cancellation else None
        limits = [args.address(), *args.several(3)] if checks_cancellation else []
        source, result = _Side(args), _Side(args)
        rows, columns, count, span, lanes, block, zeros = args.several(7)
        reads, writes, notes = (scratch.plus(8 * _MOST_SIZE * i) for i in range(3))
        for index, word in enumerate([args.slots.converted("ptrtoint", "i64"), *limits]):
            notes[index] = word
        waste = scratch.converted("ptrtoint", "i64") + _POINTER_BYTES

        def halfway(row: Value, column: Value) -> Value:
            return waste + (row * source.width + column + 1) * _PITCH

        def place(base: Value, row: Value, column: Value, otherwise: Value) -> Value:
            is_inside = row.differs(_OUTSIDE) & column.differs(_OUTSIDE)
            return is_inside.select(base + row + column, otherwise)

        first = chunk * span
        with code.loop(first, (first + span).at_most(count)) as tile:
            where = (
                tile.index // (rows * columns),
                tile.index // columns % rows,
                tile.index % columns,
            )
            with code.loop(0, lanes, block) as lane:
                width = (lanes - lane.index).at_most(block)
                base, ys, xs = source.at(*where, lane.index)
                with code.loop(0, source.width) as j:
                    with code.loop(0, source.height) as i:
                        reads[i.index] = place(base, ys[i.index], xs[j.index], zeros)
                    with code.loop(0, result.height + int(checks_cancellation)) as i:
                        writes[i.index] = halfway(i.index, j.index)
                    code.call(INT, down, reads, writes, width, source.lane, zeros, notes)
                if gauge:
                    with code.loop(0, source.width) as j:
                        reads[j.index] = halfway(result.height, j.index)
                    writes[0] = notes[5] = reads[0]
                    code.call(INT, gauge, reads, writes, width, zeros, zeros, notes)
                base, ys, xs = result.at(*where, lane.index)
                with code.loop(0, result.height) as i, code.when(ys[i.index].differs(_OUTSIDE)):
                    with code.loop(0, source.width) as j:
                        reads[j.index] = halfway(i.index, j.index)
                    with code.loop(0, result.width) as j:
                        writes[j.index] = place(base, ys[i.index], xs[j.index], waste)
                    code.call(INT, across, reads, writes, width, result.lane, waste, notes)
    return code.text()


def _line(
    target: jit.Target,
    matrix: Matrix,
    dtype: DType,
    reads_dense: bool,
    writes_dense: bool,
    duty: str,
) -> str:
    """`(sources, targets, lanes, stride, outside, notes)`, with tables of addresses.

    The side that is not dense has the stride, except at the address that stands for the outside.
    One that "gauges" also gives the sum of its terms' magnitudes. One that "lists" or "zeroes" what
    is cancelled finds in `notes` the slots, the list, its room, both shares and those magnitudes.
    """
    code, scalar = Code(), SCALARS[dtype]
    size = BYTES[scalar]
    if duty == "lists":
        recompute.define_listing(code)
    with code.function("entry", POINTER, POINTER, INT, INT, INT, POINTER) as params:
        reads, writes, count, stride, outside, notes = params
        slots, magnitudes = notes[0].as_pointer(), notes[5].as_pointer()
        shares = [notes.plus(8 * i).load(Type(scalar)) for i in (3, 4)]

        def streams(table: Value, number: int, is_dense: bool) -> list[tuple[Value, Value | None]]:
            addresses = [table[i] for i in range(number)]
            return [
                (x.as_pointer(), None if is_dense else x.equals(outside).select(0, stride))
                for x in addresses
            ]

        sources = streams(reads, len(matrix[0]), reads_dense)
        targets = streams(writes, len(matrix) + (duty == "gauges"), writes_dense)
        done = code.like(0, INT)
        for type in Type(scalar, target.lanes(size)), Type(scalar):
            with code.loop(done, count - (type.lanes - 1), type.lanes) as each:
                values = [
                    x.plus(each.index * (step or size)).load_spaced(type, step)
                    for x, step in sources
                ]
                results = _applied(matrix, values)
                if duty == "gauges":
                    results.append(_sum(_magnitudes(matrix), [x.intrinsic("fabs") for x in values]))
                elif duty:
                    alarm_unless_finite(slots, *results)
                    magnitude = magnitudes.plus(each.index * size).load(type)
                    alone, together = (magnitude * share.splat(type.lanes) for share in shares)
                if duty == "zeroes":
                    results = [(x.intrinsic("fabs") < alone).select(0, x) for x in results]
                elif duty == "lists":
                    cancelled = _cancelled(results, alone, together)
                    with code.when(functools.reduce(or_, cancelled).bits().differs(0)):
                        for i, mask in enumerate(cancelled):
                            bits = writes[i].equals(outside).select(0, mask.bits())
                            first = writes[i] + each.index * stride
                            listing = notes[1].as_pointer(), notes[2]
                            code.call(INT, "list", *listing, first, stride, bits)
                for (place, step), result in zip(targets, results, strict=True):
                    place.plus(each.index * (step or size)).store_spaced(result, step)
            done = each.index
    return code.text()


def _cancelled(results: Sequence[Value], alone: Value, together: Value) -> list[Value]:
    """Chance makes one result small. A wide range in the tile makes its neighbours small too."""
    sizes = [each.intrinsic("fabs") for each in results]
    whole_row, lanes = functools.reduce(and_, (size < together for size in sizes)), alone.type.lanes
    return [(size < alone) | whole_row | (size < together).all().splat(lanes) for size in sizes]


def _applied(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """The product, in which rows or columns for a point and its negative share their work."""
    rows, values = [list(row) for row in matrix], list(values)
    for j in range(len(values) - 1):
        if _are_mirrored([row[j] for row in rows], [row[j + 1] for row in rows]):
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
            for row in rows:
                row[j : j + 2] = (row[j] + row[j + 1]) / 2, (row[j] - row[j + 1]) / 2
    results: list[Value] = []
    while rows:
        row = rows.pop(0)
        if rows and _are_mirrored(row, rows[0]):
            pairs = list(zip(row, rows.pop(0), strict=True))
            even, odd = (_sum([(a + s * b) / 2 for a, b in pairs], values) for s in (1, -1))
            results += [even + odd, even - odd]
        else:
            results.append(_sum(row, values))
    return results


def _are_mirrored(a: Sequence[float], b: Sequence[float]) -> bool:
    signs = {x / y for x, y in zip(a, b, strict=True) if y}
    return signs == {1, -1} and list(map(abs, a)) == list(map(abs, b))


def _sum(weights: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted((t for t in zip(weights, values, strict=True) if t[0]), key=lambda t: t[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        total = total + value if weight == 1 else value.fma(weight, total)
    return total
