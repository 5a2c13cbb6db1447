"""Tiny loops as LLVM. Iterations that are independent share the threads, and a vector's lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphad.backends.native import elementary, jit
from graphad.backends.native.code import (
    CALL_OUT,
    FAILURE,
    SCALARS,
    Arguments,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.launch import Launch, shared_out
from graphad.backends.planning import tiny_loops
from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.machine import Iteration
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import FLOAT64, DType
from graphad.ir.function import every_node
from graphad.ir.node import Array, Node, shape_of, size_of
from graphad.ir.primitives.pointwise import cost_of
from graphad.ir.sizes import typical

_ZEROS = ("0x0000000000000000", "0")
_INNER_STEPS = 30  # a guess, for sharing out a loop that holds another
_PADDING = 16  # elements, so that no two chunks share a cache line


def is_tiny(node: Node) -> bool:
    return tiny_loops.survey(node, elementary.fuses) is not None


def launch(step: Kernel, loop: Node | None = None) -> Launch:
    """Of the step's scan, or of another scan that gives the same arrays."""
    code, loop = Code(), loop or step.node
    length, lanes, cycles = loop.attrs["length"], 1, 0
    if tiny_loops.is_independent(loop) and (found := tiny_loops.survey(loop, elementary.fuses)):
        is_wide = any(node.dtype is FLOAT64 for node in every_node(loop.attrs["body"]))
        lanes = jit.host().lanes(8 if is_wide else 4)
        lanes = lanes if found.is_straight and length >= lanes else 1
        cycles = (
            typical(length) * found.costs.total() * (_INNER_STEPS if found.loops > 1 else 1) // 2
        )
    span, chunks = shared_out(length, cycles)
    with step_function(code) as (args, chunk, _):
        inputs, outputs = [args.array() for _ in step.inputs], [args.array() for _ in step.outputs]
        count, size = args.several(2)
        machine = _Machine(args, chunk, chunks, lanes)
        if tiny_loops.is_independent(loop):
            machine.share = chunk * size, (chunk * size + size).at_most(count)
        tiny_loops.write(machine, loop, inputs, outputs, count)
    text = code.text()
    words = [*step.inputs, *step.outputs, length, span, *machine.arrays]
    address, fallbacks = jit.address_of(lambda: text, text), [step, *machine.checks, step]
    return Launch(step.node, address, words, chunks, cycles, fallbacks=fallbacks)


class _Rows(NamedTuple):
    """The iterations from this one on, one in each lane."""

    first: Value


class _Machine:
    """With several lanes, a place is one address for all of them, or a list with one for each."""

    def __init__(self, args: Arguments, chunk: Value, chunks: int, lanes: int) -> None:
        self._args, self._code = args, args.slots.code
        self._chunk, self._chunks, self._lanes = chunk, chunks, lanes
        self._homes: dict[str, tuple[Value, int]] = {}  # by name: the vector and lane of a value
        self._loaded: dict[str, tuple[Value, int]] = {}  # by name: where a value still lies
        self.share: tuple[Value, Value] | None = None  # this chunk's, of the outermost loop
        self.arrays: list[Ref] = []  # that it needs beside the step's
        self.checks: list[Kernel] = []

    def number(self, value: float, dtype: DType) -> Value:
        return self._code.like(value, Type(SCALARS[dtype], self._lanes))

    def apply(self, op: str, dtype: DType, args: Sequence[Value]) -> Value:
        # The reverse pass of indexing adds many zeros, which LLVM must keep for the sake of -0.0.
        terms = [arg for arg in args if arg.name.rstrip(")").split()[-1] not in _ZEROS]
        return terms[0] if op == "add" and len(terms) == 1 else elementary.apply(op, dtype, args)

    def apply_each(self, op: str, dtype: DType, columns: Sequence[Sequence[Value]]) -> list[Value]:
        """Neighbours share a vector if the work is dear, or if they come from one anyway."""
        most = jit.host().lanes(8) if self._lanes == 1 else 1
        is_dear = cost_of(op) >= cost_of("divide") and dtype.is_float
        found: list[Value] = []
        for start in range(0, len(columns), most):
            some = columns[start : start + most]
            operands = list(zip(*some, strict=True))
            lanes = 1 << (len(some) - 1).bit_length()  # a wide division takes longer
            packed = [self._as_vector(each, lanes) for each in operands] if lanes > 1 else [None]
            if len(some) > 1 and (is_dear or all(packed)):
                gathered = (self._code.vector([*x, *x[-1:] * (lanes - len(x))]) for x in operands)
                vector = elementary.apply(
                    op, dtype, [a or b for a, b in zip(packed, gathered, strict=True)]
                )
                found += map(vector.lane, range(len(some)))
                self._homes |= {x.name: (vector, i) for i, x in enumerate(found[start:])}
            else:
                found += (self.apply(op, dtype, column) for column in some)
        return found

    def choose(self, dtype: DType, columns: Sequence[Sequence[Value]]) -> list[Value]:
        """LLVM makes a branch of a select whose odds are long."""
        odds = '!prof !{!"branch_weights", i32 2000, i32 1}'
        return [self._code.emit(a.type, f"select {c}, {a}, {b}, {odds}") for c, a, b in columns]

    def _as_vector(self, values: Sequence[Value], lanes: int) -> Value | None:
        """If that costs no more than one of them does."""
        names, type = tuple(each.name for each in values), Type(values[0].type.scalar, lanes)
        if all(name in self._homes for name in names):
            homes = [self._homes[name] for name in names]
            a, *others = {vector.name: vector for vector, _ in homes}.values()
            order = [i + a.type.lanes * (vector is not a) for vector, i in homes]
            if not others and lanes == a.type.lanes and order == [*range(len(order))]:
                return a
            if len(names) > 3 and [each.type for each in others] in ([], [a.type]):
                return a.shuffled(order + order[-1:] * (lanes - len(order)), *others)
        if len(names) < 3:
            return None
        if len(set(names)) == 1:
            return values[0].splat(lanes)
        place, first = self._loaded.get(names[0], (None, 0))
        if place and all(self._loaded.get(x) == (place, first + i) for i, x in enumerate(names)):
            run = place.plus(first * type.itemsize).load(type._replace(lanes=len(names)))
            return run.shuffled([min(lane, len(names) - 1) for lane in range(lanes)])
        return None

    def test(self, value: Value) -> None:
        alarm_unless_finite(self._args.slots, value)

    def fail_if(
        self, condition: Value, check: Node | None = None, args: Sequence[Array] = ()
    ) -> None:
        with self._code.when(~(~condition).all()):
            number: Value | int = -1  # the whole step
            if check:
                number, stacks = self._chunk + (len(self.checks) + 1), []
                for arg, values in zip(check.args, args, strict=True):
                    place = self.scratch(size_of(arg), arg.dtype)
                    stacks.append((self.arrays[-1], shape_of(arg)))
                    for offset, value in enumerate(values.flat):
                        self.store(place, offset, value)
                for chunk in range(self._chunks):
                    refs = [_part(stack, chunk, shape) for stack, shape in stacks]
                    self.checks.append(Kernel(check, refs, []))
            self._args.slots[FAILURE] = number
            self._code.leave(CALL_OUT)

    def scratch(self, size: int, dtype: DType) -> Value:
        self.arrays.append(allocate([self._chunks, size + _PADDING], dtype))
        return self._args.array().plus(self._chunk * ((size + _PADDING) * dtype.itemsize))

    def moved(self, place: Any, index: Value | _Rows, stride: int, dtype: DType) -> Any:
        pitch, lanes = stride * dtype.itemsize, range(self._lanes)
        if isinstance(index, _Rows):
            first = place.plus(index.first * pitch)
            return [first.plus(lane * pitch) for lane in lanes]
        if self._lanes == 1:
            return place.plus(index * pitch)
        places = place if isinstance(place, list) else [place] * self._lanes
        return [places[lane].plus(index.lane(lane) * pitch) for lane in lanes]

    def load(self, place: Any, offset: int, dtype: DType) -> Value:
        type = Type(SCALARS[dtype])
        if isinstance(place, list):
            return self._code.vector([x.plus(offset * dtype.itemsize).load(type) for x in place])
        value: Value = place.plus(offset * dtype.itemsize).load(type)
        self._loaded[value.name] = place, offset
        return value.splat(self._lanes)

    def store(self, place: Any, offset: int, value: Value) -> None:
        self._loaded.clear()
        for lane, each in enumerate(place if isinstance(place, list) else [place]):
            each.plus(offset * value.type.itemsize).store(value.lane(lane))

    def loop(
        self, count: Value, state: list[Any], iteration: Iteration, gate: int | None = None
    ) -> list[Any]:
        count = count if gate is None else state[gate].select(count, 0)
        self._loaded.clear()
        bounds, self.share = self.share or (0, count), None
        with self._code.loop(bounds[0], bounds[1], self._lanes, state) as loop:
            # The last vector overlaps the one before, and stores the same numbers again.
            rows = _Rows(loop.index.at_most(count - self._lanes)) if self._lanes > 1 else None
            loop.state = iteration(rows or loop.index, loop.state)
            loop.goes_on = None if gate is None else loop.state[gate]
        return loop.state


def _part(stack: Ref, chunk: int, shape: tuple[int, ...]) -> Ref:
    strides = allocate(shape, stack.buffer.dtype).strides
    return Ref(stack.buffer, shape, strides, chunk * stack.shape[1])
