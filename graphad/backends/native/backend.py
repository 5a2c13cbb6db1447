"""The native back end. LLVM is imported only once it is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphad.backends import memory_needs
from graphad.backends.base import Backend, Bound, Runner
from graphad.ir.node import Array, Primitive
from graphad.ir.program import Program


class Native(Backend):
    def compile(self, program: Program, **_: bool) -> Runner:
        from graphad.backends.native.executable import Executable

        planning = memory_needs.of_planning(program)
        memory_needs.require(program, memory_needs.on_native(program, planning))
        native = Executable(program)
        memory_needs.require(program, memory_needs.on_native(program, native.assembly.arena_bytes))
        return native

    def bind(self, runner: Any, arguments: Sequence[Array]) -> Bound:
        return runner.bind(arguments) or super().bind(runner, arguments)

    def describe(self, program: Program) -> str:
        from graphad.backends.native.kernels import Abilities
        from graphad.backends.planning.planner import plan

        return str(plan(program, Abilities()))

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        from graphad.backends.native.kernels import KERNELS

        return bool(KERNELS[composite])


BACKEND = Native()
