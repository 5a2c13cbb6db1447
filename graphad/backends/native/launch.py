"""A step that is ready to run: machine code, its arguments, and how many chunks share the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.steps import Kernel, Step
from graphad.ir.node import Array

# Work is counted in processor cycles, roughly.
CHUNK_CYCLES = 12_000  # below which handing work to another thread gains nothing
MOST_CHUNKS = 16


def span_of(count: int, cycles: float) -> int:
    """How many of these independent items, which take so long in all, make one chunk."""
    return max(-(-count // max(min(int(cycles // CHUNK_CYCLES), MOST_CHUNKS), 1)), 1)


@dataclass(eq=False)
class Launch(Step):
    address: int
    words: Sequence[int | Ref | Array]  # a `Ref` takes two, and an array is a table of words
    chunks: int = 1
    cycles: float = 0
    scratch: int = 0  # bytes that each thread needs
    flops: float = 0
    # What NumPy does if it calls out: the one that the slot `FAILURE` names, by default the first.
    fallbacks: Sequence[Kernel] = ()

    def sources(self) -> list[Ref]:
        return [word for word in self.words if isinstance(word, Ref)]
