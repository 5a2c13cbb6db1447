"""The `auto` back end: NumPy for an early first result, then native code.

The choice depends on the program, the count of calls and whether its plan is on disk, never on the
clock. Native code needs less memory, so it also takes what NumPy has no room for.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphad.backends import memory_needs
from graphad.backends.base import Backend, Bound, Runner, Sizing
from graphad.backends.native import plans
from graphad.backends.native.backend import Native
from graphad.backends.reference import NumPy, Reference
from graphad.errors import GraphadError, warn
from graphad.ir.analysis import cost
from graphad.ir.node import Array, Primitive, size_of
from graphad.ir.program import Program
from graphad.system import capacity

# Rough seconds, for weighing one evaluation on NumPy against compiling.
_NUMPY_PER_NODE, _NUMPY_PER_ELEMENT, _NUMPY_PER_FLOP = 3e-6, 1.2e-9, 1.5e-11
_COMPILE_ONCE, _COMPILE_PER_NODE, _COMPILE_PER_KERNEL_NODE = 0.15, 1e-4, 2e-3
_KERNEL_NODES = 400  # beyond these, a program mostly repeats kernels that it already has
_LONG_WAIT = 3.0


class Tiered:
    def __init__(self, program: Program, numpy_calls: int) -> None:
        self._program, self._calls_left = program, numpy_calls
        self._runner: Runner = Reference(program)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._calls_left >= 0:
            if not self._calls_left:
                capacity.release_freed()  # which native code, with its one arena, would not reuse
                self._runner = _compiled(self._program)
            self._calls_left = max(self._calls_left - 1, -1)
        return self._runner(inputs)


def _compiled(program: Program) -> Runner:
    return _settled().compile(program, reproducible=True, is_warm=False)


def _numpy_calls(program: Program, *, is_warm: bool) -> int:
    work, nodes = cost.work(program.function), len(program.function.nodes)
    evaluating = (
        work.steps * _NUMPY_PER_NODE
        + work.elements * _NUMPY_PER_ELEMENT
        + work.flops * _NUMPY_PER_FLOP
    )
    compiling = nodes * _COMPILE_PER_NODE
    if not is_warm:
        compiling += _COMPILE_ONCE + min(nodes, _KERNEL_NODES) * _COMPILE_PER_KERNEL_NODE
    if evaluating > compiling:
        return 0
    # Every array is read or returned, so this bounds the memory without a pass over the program.
    bound = 32 * (work.elements + work.flops + sum(map(size_of, program.function.results)))
    if not (capacity.fits(bound) or capacity.fits(memory_needs.on_numpy(program))):
        return 0
    # A huge graph of tiny ops is compiled only once NumPy has spent as long on it.
    return 1 if compiling < _LONG_WAIT else round(compiling / evaluating)


@functools.cache
def _settled() -> Backend:
    try:
        from graphad.backends.native import jit

        jit.host()
    except (ImportError, OSError, GraphadError) as error:
        warn(f"native code cannot run here, so graphad uses NumPy: {error}")
        return NumPy()
    return Native()


class Auto(Backend):
    def compile(self, program: Program, *, reproducible: bool, is_warm: bool) -> Runner:
        calls = (
            0 if reproducible or plans.exists(program) else _numpy_calls(program, is_warm=is_warm)
        )
        return Tiered(program, calls) if calls else _compiled(program)

    def takes_symbols(self, *, is_warm: bool) -> bool:
        return is_warm and _settled().takes_symbols(is_warm=True)

    def compile_for_symbols(self, program: Program) -> Sizing:
        return _settled().compile_for_symbols(program)

    def bind(self, runner: Runner, arguments: Sequence[Array], *, gives_up: bool) -> Bound:
        backend = NumPy() if isinstance(runner, Tiered) else _settled()
        return backend.bind(runner, arguments, gives_up=gives_up)

    def describe(self, program: Program) -> str:
        return _settled().describe(program)

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        return Native().keeps_whole(composite)  # NumPy can run the expansion inside


BACKEND = Auto()
