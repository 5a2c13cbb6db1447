"""The native back end. LLVM is imported only once it is needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphad.backends import memory_needs
from graphad.backends.base import Backend, Bound, Runner, Sizing
from graphad.backends.native import plans
from graphad.ir.node import Array, Primitive
from graphad.ir.program import Program
from graphad.ir.sizes import NeedsNumbers
from graphad.system import capacity


class Native(Backend):
    def takes_symbols(self, *, is_warm: bool) -> bool:
        return True

    def compile(self, program: Program, **_: bool) -> Runner:
        from graphad.backends.native.executable import Executable

        planning = memory_needs.of_planning(program)
        memory_needs.require(program, memory_needs.on_native(program, planning))
        native = Executable(program)
        memory_needs.require(program, memory_needs.on_native(program, native.linked.arena_bytes))
        return native

    def compile_for_symbols(self, program: Program) -> Sizing:
        from graphad.backends.native import executable

        if plans.calls_python(program):
            raise NeedsNumbers
        blueprint, _ = executable.blueprint_for(program)
        proven = 0  # bytes that have fitted, since asking the system takes longer than linking

        def sized(sizes: Mapping[str, int]) -> Runner | None:
            nonlocal proven
            if not (linked := blueprint.linked(sizes)):
                return None
            need = sum([x.size for x in linked.large_outputs], linked.arena_bytes)
            if need > proven and not capacity.fits(need):
                return None
            proven = max(proven, need)
            return executable.Executable(program, (blueprint, linked))

        return sized

    def bind(self, runner: Any, arguments: Sequence[Array], *, gives_up: bool) -> Bound:
        runner = runner.giving_up() if gives_up else runner
        return runner.bind(arguments) or super().bind(runner, arguments, gives_up=gives_up)

    def describe(self, program: Program) -> str:
        from graphad.backends.native.kernels import Abilities
        from graphad.backends.planning.planner import plan

        return str(plan(program, Abilities()))

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        return composite.name in ("attend", "attend_backward")  # without loading the planner


BACKEND = Native()
