"""The generator of fused loops.

Sizes, strides and most numbers are arguments, so one kernel serves every shape with the same
expression, number of loops, kind of innermost stride and remainder.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphad.backends.native import elementary
from graphad.backends.native.code import (
    BYTES,
    INT,
    SCALARS,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.jit import Target
from graphad.ir.dtypes import FLOAT32, DType

_AHEAD = 1024  # bytes


class Operand(NamedTuple):
    dtype: DType
    stride: str  # along the innermost loop: "zero", "unit" or "other"
    is_index: bool = False  # has no memory: its value is its offset
    value: int = -1  # the instruction that is stored here
    combine: str = ""
    is_revisited: bool = False  # so that it combines with what is in memory


class Variant(NamedTuple):
    # (op, dtype, args); a "load" names an operand, and a "literal" holds its number.
    instructions: tuple[tuple[str, DType, tuple[int, ...]], ...]
    operands: tuple[Operand, ...]
    tests: tuple[int, ...]
    depth: int
    lanes: int
    has_vectors: bool
    # It is one narrower vector, so nothing is masked or read past an end. If unknown, it is a loop.
    remainder: int | None
    streams: tuple[int, ...]  # operands that come from far memory, and are asked for ahead
    is_epilogue: bool  # whose caller puts each loop's start and stop in the scratch memory


def generate(target: Target, variant: Variant) -> str:
    """The arguments are, in order:

    - for each loop: its size, how far each chunk starts after the last, and a chunk's length;
    - for each operand: its array, its stride between chunks, and one for each loop, in bytes;
    - the numbers.
    """
    code = Code()
    with step_function(code) as (args, chunk, scratch):
        bounds = []
        for level in range(variant.depth):
            size, pitch, span = args.several(3)
            if variant.is_epilogue:
                bounds.append((scratch[2 * level], scratch[2 * level + 1], size))
            else:
                bounds.append((chunk * pitch, (chunk * pitch + span).at_most(size), size))
        places, strides = [], []
        for operand in variant.operands:
            address = args.address() + chunk * args.word()
            places.append(address if operand.is_index else address.as_pointer())
            strides.append(args.several(variant.depth))
        numbers = {
            index: args.number(SCALARS[dtype])
            for index, (op, dtype, _) in enumerate(variant.instructions)
            if op == "number"
        }
        nest = _Nest(args.slots, variant, strides, numbers)
        nest.loops(0, bounds, places)
    return code.text()


def _rest_lanes(variant: Variant) -> int:
    return 1 if variant.remainder is None else variant.remainder


def _moved(place: Value, offset: Value) -> Value:
    return place + offset if place.type == INT else place.plus(offset)


class _Nest:
    def __init__(
        self, slots: Value, variant: Variant, strides: list[list[Value]], numbers: dict[int, Value]
    ) -> None:
        self.code, self.slots, self.variant, self.strides = slots.code, slots, variant, strides
        widths = {variant.lanes * variant.has_vectors, _rest_lanes(variant)} - {0}
        self.numbers = {
            n: {i: value.splat(n) for i, value in numbers.items()} for n in sorted(widths)
        }
        # Stores that the innermost loop reduces, in registers.
        self.reduced = [
            i for i, each in enumerate(variant.operands) if each.combine and each.stride == "zero"
        ]

    def loops(self, level: int, bounds: Sequence[tuple[Value, ...]], places: list[Value]) -> None:
        start, stop, size = bounds[level]
        if level == self.variant.depth - 1:
            self._innermost(start, stop, size, places)
            return
        with self.code.loop(start, stop) as loop:
            steps = (loop.index * strides[level] for strides in self.strides)
            self.loops(level + 1, bounds, list(map(_moved, places, steps)))

    def _innermost(self, start: Value, stop: Value, size: Value, places: list[Value]) -> None:
        code, variant = self.code, self.variant
        lanes, rest = variant.lanes, _rest_lanes(variant)
        totals = [self._identity(variant.operands[i], lanes) for i in self.reduced]
        if variant.has_vectors:
            fixed = self._fixed(places, lanes)
            with code.loop(start, stop - (lanes - 1), lanes, totals) as loop:
                loop.state = self._body(loop.index, lanes, places, fixed, loop.state)
            totals = loop.state
        if not variant.has_vectors:  # no chunk cuts so short a loop
            totals = self._body(code.like(0, INT), rest, places, self._fixed(places, rest), totals)
        elif rest:
            first = loop.index if variant.remainder is None else size - rest
            with code.loop(first, stop, rest, totals) as loop:  # only in the last chunk
                loop.state = self._body(
                    loop.index, rest, places, self._fixed(places, rest), loop.state
                )
            totals = loop.state
        for index, total in zip(self.reduced, totals, strict=True):
            operand, used = variant.operands[index], lanes if variant.has_vectors else rest
            total = _across_lanes(total, operand.combine, used)
            self._write(index, places[index], total.converted("fptrunc", SCALARS[operand.dtype]))

    def _identity(self, operand: Operand, lanes: int) -> Value:
        # Long float32 sums drift; in registers, doubles cost nothing but a conversion.
        is_widened = operand.combine == "sum" and operand.dtype is FLOAT32
        type = Type("double" if is_widened else SCALARS[operand.dtype], lanes)
        return self.code.like(elementary.identity(operand.combine, operand.dtype), type)

    def _fixed(self, places: Sequence[Value], lanes: int) -> dict[int, Value]:
        """The loads that do not move with the innermost loop."""
        return {
            i: self._read(i, places[i], 1).splat(lanes)
            for i, operand in enumerate(self.variant.operands)
            if operand.stride == "zero" and operand.value < 0
        }

    def _body(
        self,
        index: Value,
        lanes: int,
        places: Sequence[Value],
        fixed: dict[int, Value],
        totals: Sequence[Value],
    ) -> list[Value]:
        operands = self.variant.operands

        def place(i: int) -> Value:
            if operands[i].stride == "zero":
                return places[i]
            is_unit = operands[i].stride == "unit" and not operands[i].is_index
            stride = BYTES[SCALARS[operands[i].dtype]] if is_unit else self.strides[i][-1]
            return _moved(places[i], index * stride)

        for i in self.variant.streams if lanes == self.variant.lanes else ():
            place(i).plus(_AHEAD).prefetch()
        values: list[Value] = []
        for number, (op, dtype, args) in enumerate(self.variant.instructions):
            if op == "load":
                value = fixed.get(args[0]) or self._read(args[0], place(args[0]), lanes)
            elif op == "number":
                value = self.numbers[lanes][number]
            elif op == "literal":
                value = self.code.like(args[0], Type(SCALARS[dtype], lanes))
            else:
                value = elementary.apply(op, dtype, [values[arg] for arg in args])
            values.append(value)

        for i, operand in enumerate(operands):
            if operand.value >= 0 and i not in self.reduced:
                self._write(i, place(i), values[operand.value])
        for number in self.variant.tests:
            alarm_unless_finite(self.slots, values[number])
        following = []
        for i, total in zip(self.reduced, totals, strict=True):
            term = values[operands[i].value].converted("fpext", total.type.scalar)
            term = _widened(term, self._identity(operands[i], lanes), total.type.lanes)
            following.append(elementary.COMBINE[operands[i].combine](total, term))
        return following

    def _read(self, i: int, place: Value, lanes: int) -> Value:
        operand, stride = self.variant.operands[i], self.strides[i][-1]
        if operand.is_index:
            steps = self.code.vector([stride * lane for lane in range(lanes)])
            return (place.splat(lanes) + steps).shifted_in_zeros(3)  # a place counts bytes
        return place.load_spaced(Type(SCALARS[operand.dtype], lanes), self._spacing(i))

    def _write(self, i: int, place: Value, value: Value) -> None:
        operand, lanes = self.variant.operands[i], value.type.lanes
        if operand.is_revisited:
            value = elementary.COMBINE[operand.combine](self._read(i, place, lanes), value)
        place.store_spaced(value, self._spacing(i))

    def _spacing(self, i: int) -> Value | None:
        return None if self.variant.operands[i].stride == "unit" else self.strides[i][-1]


def _widened(value: Value, filler: Value, lanes: int) -> Value:
    have = value.type.lanes
    if have == lanes:
        return value
    if have == 1:
        value, filler = (value.code.vector([each], 2) for each in (value, filler))
    return value.shuffled([*range(have), *[value.type.lanes] * (lanes - have)], filler)


def _across_lanes(vector: Value, combine: str, used: int) -> Value:
    half = (1 << (used - 1).bit_length()) // 2
    while half:
        low, high = vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half))
        vector, half = elementary.COMBINE[combine](low, high), half // 2
    return vector.lane(0)
