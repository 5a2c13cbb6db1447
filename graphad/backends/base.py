"""What the compile driver asks of a back end."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.arrays import converted
from graphad.ir.node import Array, Primitive
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.program import Program
from graphad.ir.sizes import NeedsNumbers

# Takes C-ordered arrays of the inputs' dtypes, overwrites those that the program updates, and gives
# outputs that belong to the caller. It raises `NotFinite` before any update if an assertion fails.
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
# Gives None in place of raising `NotFinite`. Its next call may overwrite the outputs.
Bound: TypeAlias = Callable[[], list[Array] | None]


# For named sizes, a runner or None. It may raise `NeedsNumbers`, before any update.
Sizing: TypeAlias = Callable[[Mapping[str, int]], Runner | None]


class Backend(ABC):
    """Only `compile` is needed of one whose arrays are NumPy's."""

    @abstractmethod
    def compile(self, program: Program, *, reproducible: bool, is_warm: bool) -> Runner:
        """With `reproducible`, every call must round alike.

        `is_warm` says that a similar program was called repeatedly, so most kernels exist.
        """

    def takes_symbols(self, *, is_warm: bool) -> bool:
        """Whether to try `compile_for_symbols` once sizes change."""
        return False

    def compile_for_symbols(self, program: Program) -> Sizing:
        """For all the sizes that the current guards will allow."""
        raise NeedsNumbers

    def bind(self, runner: Runner, arguments: Sequence[Array], *, gives_up: bool) -> Bound:
        """The runner on arrays that stay where they are.

        With `gives_up`, it may also give None where it would take time to word an error.
        """

        def run() -> list[Array] | None:
            try:
                return runner(arguments)
            except NotFinite:
                return None

        return run

    def describe(self, program: Program) -> str:
        """What it runs for the program."""
        return str(program)

    def keeps_whole(self, composite: Primitive[...]) -> bool:
        """Whether it has a kernel for the composite."""
        return False

    def converted(self, value: Any, dtype: np.dtype[Any], what: str) -> Any:
        """A caller's array, as its runners take it."""
        return converted(value, dtype, what)

    def store(
        self, arrays: dict[Any, Array], on_host: Collection[Any] = ()
    ) -> MutableMapping[Any, Array]:
        """A home for arrays that last from call to call."""
        return arrays

    def argument(self, stored: Array) -> Any:
        """An array from such a home, as its runners take it."""
        return stored

    def adapted(self, runner: Any, on_device: int, *, is_on_host: bool) -> Runner:
        """A runner, its own or one for NumPy, that leaves its first results where the data is."""
        same: Runner = runner
        return same


def switch(variable: str, default: str) -> bool:
    chosen = os.environ.get(variable, "").strip() or default
    if chosen not in ("0", "1"):
        raise GraphadError(f"{variable} must be 0 or 1, not '{chosen}'")
    return chosen == "1"
