"""The native back end. LLVM is imported only once it is needed."""

from __future__ import annotations

from graphad.backends import memory_needs
from graphad.backends.base import Backend, Runner
from graphad.ir.node import Primitive
from graphad.ir.program import Program


class Native(Backend):
    def compile(self, program: Program, **_: bool) -> Runner:
        from graphad.backends.native.executable import Executable

        planning = memory_needs.of_planning(program)
        memory_needs.require(program, memory_needs.on_native(program, planning))
        native = Executable(program)
        memory_needs.require(program, memory_needs.on_native(program, native.assembly.arena_bytes))
        return native

    def describe(self, program: Program) -> str:
        from graphad.backends.native.kernels import Abilities
        from graphad.backends.planning.planner import plan

        return str(plan(program, Abilities()))

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        from graphad.backends.native.kernels import KERNELS

        return bool(KERNELS[composite])


BACKEND = Native()
