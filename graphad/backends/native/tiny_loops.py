"""Tiny loops as LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
from graphad.backends.native.launch import Launch
from graphad.backends.planning import tiny_loops
from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.machine import Iteration
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import DType
from graphad.ir.node import Array, Node, shape_of

_ZEROS = ("0x0000000000000000", "0")


def is_tiny(node: Node) -> bool:
    return tiny_loops.survey(node, elementary.fuses) is not None


def launch(step: Kernel, loop: Node | None = None) -> Launch:
    """Of the step's scan, or of another scan that gives the same arrays."""
    code, loop = Code(), loop or step.node
    with step_function(code) as (args, _, _):
        inputs, outputs = [args.array() for _ in step.inputs], [args.array() for _ in step.outputs]
        machine = _Machine(args, step)
        tiny_loops.write(machine, loop, inputs, outputs, args.word())
    text = code.text()
    words = [*step.inputs, *step.outputs, loop.attrs["length"], *machine.arrays]
    return Launch(step.node, jit.address_of(lambda: text, text), words, fallbacks=machine.fallbacks)


class _Machine:
    def __init__(self, args: Arguments, step: Kernel) -> None:
        self._args, self._code = args, args.slots.code
        self.arrays: list[Ref] = []  # that it needs beside the step's
        self.fallbacks = [step]

    def number(self, value: float, dtype: DType) -> Value:
        return self._code.like(value, Type(SCALARS[dtype]))

    def apply(self, op: str, dtype: DType, args: Sequence[Value]) -> Value:
        # The reverse pass of indexing adds many zeros, which LLVM must keep for the sake of -0.0.
        terms = [arg for arg in args if arg.name not in _ZEROS]
        return terms[0] if op == "add" and len(terms) == 1 else elementary.apply(op, dtype, args)

    def test(self, value: Value) -> None:
        alarm_unless_finite(self._args.slots, value)

    def fail_if(
        self, condition: Value, check: Node | None = None, args: Sequence[Array] = ()
    ) -> None:
        with self._code.when(condition):
            if check:
                refs = [allocate(shape_of(arg), arg.dtype) for arg in check.args]
                for ref, values in zip(refs, args, strict=True):
                    place = self._array(ref)
                    for offset, value in enumerate(values.flat):
                        self.store(place, offset, value)
                self.fallbacks.append(Kernel(check, refs, []))
                self._args.slots[FAILURE] = len(self.fallbacks) - 1
            self._code.leave(CALL_OUT)

    def _array(self, ref: Ref) -> Value:
        self.arrays.append(ref)
        return self._args.array()

    def scratch(self, size: int, dtype: DType) -> Value:
        return self._array(allocate([size], dtype))

    def moved(self, place: Value, index: Value, stride: int, dtype: DType) -> Value:
        return place.plus(index * (stride * dtype.itemsize))

    def load(self, place: Value, offset: int, dtype: DType) -> Value:
        return place.plus(offset * dtype.itemsize).load(Type(SCALARS[dtype]))

    def store(self, place: Value, offset: int, value: Value) -> None:
        place.plus(offset * value.type.itemsize).store(value)

    def loop(
        self, count: Value, state: list[Any], iteration: Iteration, gate: int | None = None
    ) -> list[Any]:
        count = count if gate is None else state[gate].select(count, 0)
        with self._code.loop(0, count, 1, state) as loop:
            loop.state = iteration(loop.index, loop.state)
            loop.goes_on = None if gate is None else loop.state[gate]
        return loop.state
