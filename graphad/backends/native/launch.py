"""A step that is ready to run: machine code, its arguments, and how many chunks share the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.formulas import Later
from graphad.ir.node import Array
from graphad.ir.sizes import typical

# Work is counted in processor cycles, roughly.
CHUNK_CYCLES = 12_000  # below which handing work to another thread gains nothing
MOST_CHUNKS = 16


def shared_out(count: int, cycles: float) -> tuple[int, int]:
    """The items in a chunk, and the chunks, for independent items that take so long in all."""
    chunks = max(min(int(cycles // CHUNK_CYCLES), MOST_CHUNKS, typical(count)), 1)
    return -(-count // chunks), chunks


@dataclass(eq=False)
class Launch(Step):
    address: int
    words: Sequence[
        int | Ref | Array | Later
    ]  # a `Ref` takes two, and an array is a table of words
    chunks: int | Later = 1
    cycles: float = 0
    scratch: int = 0  # bytes that each thread needs
    flops: float = 0
    # What NumPy does if it calls out: the one that the slot `FAILURE` names, by default the first.
    fallbacks: Sequence[Kernel] = ()
    epilogue: Launch | None = None  # which it calls, and whose work its own figures include

    def sources(self) -> list[Ref]:
        return [word for word in self.words if isinstance(word, Ref)]
