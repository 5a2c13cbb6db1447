"""A scan over a few numbers, as one thread whose carries stay in registers."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import Code
from graphad.backends.planning import scalars
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.function import Function
from graphad.ir.node import Array, Node, size_of
from graphad.ir.primitives import loops

_MOST_ARRAYS = 500  # a kernel's arguments may take 4 kB


def is_tiny(node: Node) -> bool:
    arrays = len(node.args) + len(node.attrs["body"].results)
    return arrays <= _MOST_ARRAYS and scalars.is_tiny(node, elementary.fuses)


def launches(step: Kernel) -> list[Step]:
    node, code = step.node, Code(1)
    body: Function = node.attrs["body"]
    count, length = node.attrs["carries"], code.word(node.attrs["length"])
    given = list(zip(map(code.array, step.inputs), body.params, strict=True))
    targets = list(zip(map(code.array, step.outputs), body.results, strict=True))

    def places(array: str, like: Node, time: str) -> list[str]:
        return [f"{array}[{time} * {size_of(like)} + {i}]" for i in range(size_of(like))]

    def copied(sources: Sequence[str], like: Node) -> Array:
        return scalars.array([code.let(TYPES[like.dtype], each) for each in sources], like)

    def assign(lefts: Sequence[str], values: Array) -> None:
        for left, value in zip(lefts, values.flat, strict=True):
            code.line(f"{left} = {value};")

    starts, sequences, invariants = loops.groups(node, given)
    carries, fixed = (
        [copied(places(*each, "0"), each[1]) for each in group] for group in (starts, invariants)
    )
    code.line(f"for (word i = 0; i < {length}; i++) {{")
    time = code.let("word", f"{length} - 1 - i" if node.attrs["reverse"] else "i")
    items = [copied(places(*each, time), each[1]) for each in sequences]
    results = scalars.evaluate(code, body, [*carries, *items, *fixed])
    for target, result in zip(targets[count:], results[count:], strict=True):
        assign(places(*target, time), result)
    # One carry may become another, so all are read before any is written.
    following = [copied(list(results[i].flat), body.results[i]) for i in range(count)]
    for carry, values in zip(carries, following, strict=True):
        assign(list(carry.flat), values)
    code.line("}")
    for target, carry in zip(targets, carries, strict=False):
        assign(places(*target, "0"), carry)
    return code.launches(node)
