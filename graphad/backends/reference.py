"""The NumPy back end: the plain memoised evaluator, and the reference for the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphad.backends import memory_needs
from graphad.backends.base import Backend, Runner
from graphad.ir.node import Array
from graphad.ir.program import Program


class Reference:
    def __init__(self, program: Program) -> None:
        self._function = program.function
        self._updated = program.updated_places

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            results = self._function(*inputs)
        taken = set(map(id, inputs))
        for index, result in enumerate(results):
            is_own = isinstance(result, np.ndarray) and result.base is None
            if not (is_own and result.flags.c_contiguous) or id(result) in taken:
                results[index] = np.array(result, order="C")
            taken.add(id(results[index]))
        count = len(results) - len(self._updated)
        for index, value in zip(self._updated, results[count:], strict=True):
            inputs[index][...] = value
        return results[:count]


class NumPy(Backend):
    def compile(self, program: Program, **_: bool) -> Runner:
        memory_needs.require(program, memory_needs.on_numpy(program))
        return Reference(program)


BACKEND = NumPy()
