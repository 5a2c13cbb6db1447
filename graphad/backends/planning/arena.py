"""Offsets in one block of memory, which buffers share when their lives do not overlap."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from itertools import count
from typing import TypeAlias

from graphad.backends.planning.buffers import Buffer
from graphad.backends.planning.steps import Step

ALIGNMENT = 64


Life: TypeAlias = tuple[int, int]  # the first and the last step that need a buffer


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def padded_bytes(buffer: Buffer) -> int:
    return padded(buffer.size * buffer.itemsize)


def assign_offsets(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each arena buffer, and the size of the arena."""
    lives = lives_in(steps)
    offsets, size = offsets_for(list(lives.values()), list(map(padded_bytes, lives)))
    return dict(zip(lives, offsets, strict=True)), size


def offsets_for(lives: Sequence[Life], sizes: Sequence[int]) -> tuple[list[int], int]:
    events = [(2 * birth, i) for i, (birth, _) in enumerate(lives)]
    events += [(2 * death + 1, i) for i, (_, death) in enumerate(lives)]
    offsets, heap = [0] * len(lives), _Heap()
    for time, i in sorted(events):
        if time % 2:
            heap.release(offsets[i], padded(sizes[i]))
        else:
            offsets[i] = heap.take(padded(sizes[i]))
    return offsets, heap.size


def lives_in(steps: Sequence[Step]) -> dict[Buffer, Life]:
    lives: dict[Buffer, tuple[int, int]] = {}
    clock = count()

    def visit(step: Step) -> None:
        start = next(clock)
        for ref in (*step.sources(), *step.targets()):
            if ref.buffer.owner.kind == "arena":
                lives[ref.buffer.owner] = lives.get(ref.buffer.owner, (start,))[0], start
        if step.bodies:
            for inner in (inner for body in step.bodies for inner in body):
                visit(inner)
            end = next(clock)  # what a loop takes from outside must last through every iteration
            for buffer in (each.owner for each in (*step.reads(), *step.writes())):
                if buffer in lives and lives[buffer][0] <= start:
                    lives[buffer] = lives[buffer][0], end

    for step in steps:
        visit(step)
    return lives


class _Heap:
    """Best fit, growing at the end when no gap is large enough."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (length, start), sorted
        self._ends: dict[int, int] = {}  # of gaps, by start
        self._starts: dict[int, int] = {}  # of gaps, by end

    def take(self, length: int) -> int:
        if not length:
            return 0
        place = bisect.bisect_left(self._gaps, (length, 0))
        start = self._gaps[place][1] if place < len(self._gaps) else self._starts.get(self.size)
        if start is None:
            start = end = self.size
        else:
            end = self._remove(start)
        self.size = max(self.size, start + length)
        self.release(start + length, max(end - start - length, 0))
        return start

    def release(self, start: int, length: int) -> None:
        if not length:
            return
        end = start + length
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        bisect.insort(self._gaps, (end - start, start))
        self._ends[start], self._starts[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end
