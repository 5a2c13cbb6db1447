"""The CUDA back end, whose arrays live on the GPU."""

from __future__ import annotations

import functools
from collections.abc import Collection, MutableMapping
from typing import Any

import numpy as np

from graphad.backends.base import Backend, Runner
from graphad.backends.cuda import arrays, executable, mirrors
from graphad.backends.cuda.kernels import KERNELS, Abilities
from graphad.backends.planning.planner import plan
from graphad.ir.node import Array, Primitive
from graphad.ir.program import Program


class Cuda(Backend):
    def compile(self, program: Program, **_: bool) -> Runner:
        return executable.Executable(program)

    def describe(self, program: Program) -> str:
        return str(plan(program, Abilities()))

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        return bool(KERNELS[composite])

    def converted(self, value: Any, dtype: np.dtype[Any], what: str) -> Any:
        return arrays.converted(super().converted, value, dtype, what)

    def store(
        self, arrays: dict[Any, Array], on_host: Collection[Any] = ()
    ) -> MutableMapping[Any, Array]:
        return mirrors.Mirrors(arrays, on_host)

    def argument(self, stored: Array) -> Any:
        return mirrors.behind(stored)

    def adapted(self, runner: Any, on_device: int, *, is_on_host: bool) -> Runner:
        if is_on_host:
            return functools.partial(arrays.through_host, runner, on_device)
        return functools.partial(runner, **{"following": on_device} if on_device else {})


BACKEND = Cuda()
