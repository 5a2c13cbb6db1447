"""Back ends: each turns a program into a function from input arrays to result arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphad.errors import GraphadError, did_you_mean
from graphad.ir.node import Array
from graphad.ir.program import Program

# Takes C-ordered arrays of the inputs' dtypes, overwrites those that the program updates, and gives
# outputs that belong to the caller.
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]

NAMES = ("auto", "numpy", "native")


def checked(name: str) -> str:
    if name not in NAMES:
        raise GraphadError(f"there is no back end {name!r}", did_you_mean(name, NAMES))
    return name


def runner(
    program: Program, backend: str, *, steady: bool = False, is_warm: bool = False
) -> Runner:
    """With `steady`, `auto` settles on one back end at once, so that long runs repeat exactly.

    `is_warm` says that a similar program was called repeatedly, and so has compiled most kernels.
    """
    if backend == "numpy":
        from graphad.backends.reference import Reference

        return Reference(program)
    if backend == "native":
        from graphad.backends.native.executable import Executable

        return Executable(program)
    from graphad.backends.auto import Tiered

    return Tiered(program, steady=steady, is_warm=is_warm)
