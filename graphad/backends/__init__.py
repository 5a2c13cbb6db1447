"""Back ends: each turns a program into a function from input arrays to result arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphad.errors import GraphadError, did_you_mean

if TYPE_CHECKING:  # so that the shell can complete `NAMES` without NumPy
    from graphad.ir.node import Array
    from graphad.ir.program import Program

# Takes C-ordered arrays of the inputs' dtypes, overwrites those that the program updates, and gives
# outputs that belong to the caller.
Runner: TypeAlias = "Callable[[Sequence[Array]], list[Array]]"

NAMES = ("auto", "numpy", "native", "cuda")


def checked(name: str) -> str:
    if name not in NAMES:
        raise GraphadError(f"there is no back end {name!r}", did_you_mean(name, NAMES))
    return name


def switch(variable: str, default: str) -> bool:
    chosen = os.environ.get(variable, "").strip() or default
    if chosen not in ("0", "1"):
        raise GraphadError(f"{variable} must be 0 or 1, not '{chosen}'")
    return chosen == "1"


def store(
    arrays: dict[Any, Array], backend: str, on_host: Collection[Any] = ()
) -> MutableMapping[Any, Array]:
    """A home for arrays that last from call to call. Whoever holds one keeps it off the GPU."""
    if backend != "cuda":
        return arrays
    from graphad.backends.cuda.mirrors import Mirrors

    return Mirrors(arrays, on_host)


def runner(
    program: Program, backend: str, *, steady: bool = False, is_warm: bool = False
) -> Runner:
    """With `steady`, `auto` settles on one back end at once, so that long runs repeat exactly.

    `is_warm` says that a similar program was called repeatedly, and so has compiled most kernels.
    """
    from graphad.backends import memory_needs

    if backend == "numpy":
        from graphad.backends.reference import Reference

        memory_needs.require(program, memory_needs.on_numpy(program))
        return Reference(program)
    if backend == "native":
        from graphad.backends.native.executable import Executable

        memory_needs.require(
            program, memory_needs.on_native(program, memory_needs.of_planning(program))
        )
        native = Executable(program)
        memory_needs.require(program, memory_needs.on_native(program, native.assembly.arena_bytes))
        return native
    if backend == "cuda":
        from graphad.backends.cuda import executable

        return executable.Executable(program)
    from graphad.backends.auto import Tiered

    return Tiered(program, steady=steady, is_warm=is_warm)
