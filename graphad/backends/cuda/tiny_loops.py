"""Tiny loops as CUDA C, each in one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphad.backends.cuda import elementary
from graphad.backends.cuda.elementary import TYPES
from graphad.backends.cuda.launch import Code
from graphad.backends.planning import tiny_loops
from graphad.backends.planning.buffers import allocate
from graphad.backends.planning.machine import Iteration, Machine
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.dtypes import DType
from graphad.ir.node import Node

_MOST_ARRAYS = 400  # a kernel's arguments may take 4 kB


def is_tiny(node: Node) -> bool:
    """A thread cannot hand its work to NumPy, so a loop that may fail runs kernel by kernel."""
    arrays = len(node.args) + len(node.attrs["body"].results)
    found = tiny_loops.survey(node, elementary.fuses)
    return bool(found and not found.may_fail and arrays + found.scratches <= _MOST_ARRAYS)


def launches(step: Kernel) -> list[Step]:
    code = _Machine(1)
    inputs, outputs = list(map(code.array, step.inputs)), list(map(code.array, step.outputs))
    tiny_loops.write(code, step.node, inputs, outputs, code.word(step.node.attrs["length"]))
    return code.launches(step.node)


class _Machine(Code, Machine):
    def fail_if(self, *_: Any, **__: Any) -> None:
        raise AssertionError("such a loop is not tiny")

    def scratch(self, size: int, dtype: DType) -> str:
        return self.array(allocate([size], dtype))

    def moved(self, place: str, index: str, stride: int, dtype: DType) -> str:
        return self.let(f"{TYPES[dtype]}*", f"{place} + {index} * {stride}")

    def load(self, place: str, offset: int, dtype: DType) -> str:
        return self.let(TYPES[dtype], f"{place}[{offset}]")

    def store(self, place: str, offset: int, value: str) -> None:
        self.line(f"{place}[{offset}] = {value};")

    def loop(
        self, count: str, state: list[str], iteration: Iteration, gate: int | None = None
    ) -> list[str]:
        state, time = self._copies(state), self.let("word", "0")
        is_open = "true" if gate is None else state[gate]
        self.line(f"for (; {time} < {count} && {is_open}; {time}++) {{")
        # One carry may become another, so all are read before any is written.
        for variable, value in zip(state, self._copies(iteration(time, state)), strict=True):
            self.line(f"{variable} = {value};")
        self.line("}")
        return state

    def _copies(self, values: Sequence[str]) -> list[str]:
        return [self.let("auto", value) for value in values]
