"""A scan over a few numbers, as one function whose carries stay in registers."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.backends.native import elementary, jit
from graphad.backends.native.code import (
    BYTES,
    SCALARS,
    Code,
    Type,
    Value,
    alarm_unless_finite,
    step_function,
)
from graphad.backends.native.launch import Launch
from graphad.backends.planning import scalars
from graphad.backends.planning.steps import Kernel
from graphad.ir.dtypes import DType
from graphad.ir.function import Function
from graphad.ir.node import Array, Node, size_of
from graphad.ir.primitives import loops


def is_tiny(node: Node) -> bool:
    return scalars.is_tiny(node, elementary.fuses)


def launch(step: Kernel) -> Launch:
    words = [*step.inputs, *step.outputs, step.node.attrs["length"]]
    text = _generate(step.node)
    return Launch(step.node, jit.address_of(lambda: text, text), words)


def _generate(node: Node) -> str:
    body: Function = node.attrs["body"]
    count, code = node.attrs["carries"], Code()
    with step_function(code) as (args, _, _):
        given = [(args.array(), param) for param in body.params]
        starts, sequences, invariants = loops.groups(node, given)
        targets, length = [args.array() for _ in body.results], args.word()
        fixed = [_load(place, param) for place, param in invariants]
        with code.loop(0, length, 1, scalars.flat([_load(*start) for start in starts])) as loop:
            time = length - 1 - loop.index if node.attrs["reverse"] else loop.index
            items = [_load(place.plus(time * _bytes(param)), param) for place, param in sequences]
            carries = _shaped(loop.state, body.params[:count])
            results = scalars.evaluate(_Arithmetic(args.slots), body, [*carries, *items, *fixed])
            for i in range(count, len(results)):
                _store(targets[i].plus(time * _bytes(body.results[i])), results[i])
            loop.state = scalars.flat(results[:count])
        for target, carry in zip(targets, _shaped(loop.state, body.params[:count]), strict=False):
            _store(target, carry)
    return code.text()


class _Arithmetic:
    def __init__(self, slots: Value) -> None:
        self._slots = slots

    def number(self, value: float, dtype: DType) -> Value:
        return self._slots.code.like(value, Type(SCALARS[dtype]))

    def apply(self, op: str, dtype: DType, args: Sequence[Value]) -> Value:
        # The reverse pass of indexing adds many zeros, which LLVM must keep for the sake of -0.0.
        terms = [arg for arg in args if arg.name != "0x0000000000000000"]
        return terms[0] if op == "add" and len(terms) == 1 else elementary.apply(op, dtype, args)

    def test(self, value: Value) -> None:
        alarm_unless_finite(self._slots, value)


def _shaped(items: Sequence[Value], likes: Sequence[Node]) -> list[Array]:
    remaining = iter(items)
    return [scalars.array([next(remaining) for _ in range(size_of(like))], like) for like in likes]


def _bytes(node: Node) -> int:
    return size_of(node) * BYTES[SCALARS[node.dtype]]


def _load(place: Value, like: Node) -> Array:
    type = Type(SCALARS[like.dtype])
    return scalars.array(
        [place.plus(i * BYTES[type.scalar]).load(type) for i in range(size_of(like))], like
    )


def _store(place: Value, array: Array) -> None:
    for index, value in enumerate(array.flat):
        place.plus(index * BYTES[value.type.scalar]).store(value)
