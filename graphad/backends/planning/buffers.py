"""Buffers, and strided references into them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

from graphad.ir.dtypes import DType
from graphad.ir.primitives.views import Walks, view_strides
from graphad.ir.sizes import current_guards, typical

_serials = count()


class Buffer:
    """Memory for `size` elements.

    `kind` says whose: "arena", "input", "output", "constant", "cursor" (the current item of a
    loop's sequence), or "index" (no memory at all: each element is its own offset).
    """

    __slots__ = ("content", "dtype", "is_delivered", "kind", "same_as", "serial", "size")

    def __init__(self, size: int, dtype: DType, kind: str = "arena", content: Any = None) -> None:
        self.size, self.dtype, self.kind, self.content = size, dtype, kind, content
        self.same_as: Buffer | None = None  # whose memory it uses, to save a copy
        self.is_delivered = False  # whether that memory is where a result belongs
        self.serial = next(_serials)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def owner(self) -> Buffer:
        return self if self.same_as is None else self.same_as.owner


class Ref(NamedTuple):
    """An array inside a buffer. Offset and strides count elements; an axis of 1 has stride 0."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def _reach(self) -> int:
        return math.prod(compress(self.shape, self.strides))

    @property
    def is_whole(self) -> bool:
        """Whether it has as many elements of its own as the buffer, whatever the sizes."""
        return self._reach == self.buffer.size

    @property
    def footprint(self) -> int:
        """About how many different elements it touches."""
        return min(typical(self._reach), typical(self.buffer.size))

    def viewed(self, shape: Sequence[Any], walks: Walks, starts: Sequence[Any]) -> Ref:
        offset, strides = view_strides(self.strides, walks, starts)
        if 1 in shape:
            strides = tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])
        return Ref(self.buffer, tuple(shape), strides, self.offset + offset)

    def along(self, axes: Iterable[int]) -> Ref:
        """Only these axes, in this order, at index 0 of the others."""
        picked, (buffer, shape, strides, offset) = list(axes), self
        return Ref(
            buffer, tuple([shape[i] for i in picked]), tuple([strides[i] for i in picked]), offset
        )

    def narrowed(self, axis: int, start: int, size: int) -> Ref:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        starts = [start * (each == axis) for each in range(len(shape))]
        return self.viewed(shape, tuple((each, 1) for each in range(len(shape))), starts)

    def reshaped(self, shape: Sequence[int]) -> Ref | None:
        """The same elements in another shape, if strides can describe that."""
        if self.is_contiguous:
            return Ref(
                self.buffer, tuple(shape), dense_strides(shape, range(len(shape))), self.offset
            )
        sizes, (steps,) = merged_axes(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True))
        strides = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            length, stride = runs.pop() if runs else (1, 0)
            if length % size:
                return None
            strides.append(stride)
            runs += [(length // size, stride * size)] * (length != size)
        return Ref(self.buffer, tuple(shape), tuple(strides[::-1]), self.offset)

    @property
    def typical(self) -> Ref:
        """With numbers for its symbols, to make choices by."""
        if not current_guards():
            return self
        return Ref(self.buffer, tuple(map(typical, self.shape)), tuple(map(typical, self.strides)))

    @property
    def is_contiguous(self) -> bool:
        return self.strides == dense_strides(self.shape, range(len(self.shape)))


def dense_strides(shape: Sequence[int], order: Iterable[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(order)):
        strides[axis] = 0 if shape[axis] == 1 else step
        step *= shape[axis]
    return tuple(strides)


def allocate(
    shape: Sequence[int], dtype: DType, order: Iterable[int] | None = None, kind: str = "arena"
) -> Ref:
    """A new dense array whose axes lie in memory in `order`, outermost first."""
    strides = dense_strides(shape, range(len(shape)) if order is None else order)
    return Ref(Buffer(math.prod(shape), dtype, kind), tuple(shape), strides)


def merged_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """Drops axes of size 1, and joins neighbours along which every array is evenly spaced."""
    sizes: list[int] = []
    columns: list[tuple[int, ...]] = []
    for size, column in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if columns and columns[-1] == tuple([stride * size for stride in column]):
            sizes[-1], columns[-1] = sizes[-1] * size, column
        else:
            sizes.append(size)
            columns.append(column)
    return sizes, [[column[i] for column in columns] for i in range(len(strides))]


def memory_order(refs: Sequence[Ref], ndim: int) -> list[int]:
    """The order of axes, outermost first, in which most of these elements lie in memory."""
    if ndim < 2:
        return list(range(ndim))
    weighed = [
        (ref.typical, ref.footprint) for ref in sorted(refs, key=lambda ref: ref.buffer.serial)
    ]

    def is_outside(a: int, b: int) -> int:
        votes = [
            weight if abs(ref.strides[a]) > abs(ref.strides[b]) else -weight
            for ref, weight in weighed
            if ref.strides[a] and ref.strides[b] and abs(ref.strides[a]) != abs(ref.strides[b])
        ]
        return sum(votes) or (votes[0] if votes else 0)

    order: list[int] = []
    for axis in range(ndim):
        place = len(order)
        for earlier in reversed(range(len(order))):
            vote = is_outside(axis, order[earlier])
            if vote < 0:
                break
            place = earlier if vote else place
        order.insert(place, axis)
    return order
