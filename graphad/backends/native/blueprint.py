"""A plan without addresses and sizes: it can be kept on disk, and filled in for each shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphad.backends.native.driver import STEP_WORDS
from graphad.backends.native.memory import address
from graphad.backends.planning.arena import Life, offsets_for
from graphad.ir.dtypes import DType
from graphad.ir.formulas import evaluator, worked_out
from graphad.ir.node import Array
from graphad.system import locks

_HEADROOM = 1.25  # for a buffer whose size varies, so that the arena is seldom placed again


class LargeOutput(NamedTuple):
    position: int
    slot: int
    size: int  # in bytes
    shape: tuple[int, ...]
    dtype: DType


class Patches(NamedTuple):
    """`words[places] += values[choices]`"""

    places: Array
    choices: Array


class Placement(NamedTuple):
    rooms: Array  # the bytes that each buffer has
    offsets: Array
    size: int


class Linked(NamedTuple):
    """A blueprint for one set of sizes, in this process."""

    table: Array  # the steps that the driver walks, and then their arguments
    arena_bytes: int
    large_outputs: list[LargeOutput]
    arrays: Sequence[Any]  # to which the table points


@dataclass
class Blueprint:
    """An array among `values` stands for its address."""

    words: Array
    values: tuple[Any, ...]
    by_value: Patches
    by_buffer: Patches  # with the offsets in the arena
    lives: Sequence[Life]
    buffer_bytes: tuple[Any, ...]
    placement: Placement | None  # which is final, unless there are guards
    guards: tuple[Any, ...]  # none of which may be negative
    large_outputs: tuple[tuple[Any, ...], ...]
    record: np.dtype[Any]  # of the small outputs
    record_slot: int
    slot_count: int
    step_count: int
    scratch: int
    cycles: float  # of work that threads could share

    def linked(self, sizes: Mapping[str, int]) -> Linked | None:
        """None if the guards refuse these sizes."""
        if not self.guards:
            values = list(map(worked_out, self.values))
            assert self.placement
            return self._filled(values, self.placement, self.large_outputs)
        try:
            if min(self._guards(sizes)) < 0:
                return None
            values, needs, outputs = self._formulas(sizes)
        except ZeroDivisionError:  # the plan for this shape reports it
            return None
        placement, needs = self.placement, np.array(needs, "int64")
        if placement is None or (needs > placement.rooms).any():
            varies = np.array([type(size) is not int for size in self.buffer_bytes], bool)
            rooms = np.where(varies, needs * _HEADROOM, needs).astype("int64")
            rooms = np.maximum(rooms, placement.rooms) if placement else rooms
            placement = self.placement = placed(self.lives, rooms.tolist())
        return self._filled(values, placement, outputs)

    @locks.cached_property
    def _guards(self) -> Callable[[Mapping[str, int]], Sequence[Any]]:
        return evaluator(self.guards)

    @locks.cached_property
    def _formulas(self) -> Callable[[Mapping[str, int]], Sequence[Any]]:
        return evaluator([self.values, self.buffer_bytes, self.large_outputs])

    def _filled(
        self, values: Sequence[Any], placement: Placement, outputs: Sequence[Any]
    ) -> Linked:
        table = self.words.copy()
        numbers = np.array([address(x) if type(x) is np.ndarray else x for x in values], "int64")
        table[self.by_value.places] += numbers[self.by_value.choices]
        table[self.by_buffer.places] += placement.offsets[self.by_buffer.choices]
        table[1 : self.step_count * STEP_WORDS : STEP_WORDS] += address(table)
        return Linked(table, placement.size, list(map(LargeOutput._make, outputs)), values)


def placed(lives: Sequence[Life], rooms: Sequence[int]) -> Placement:
    offsets, size = offsets_for(lives, rooms)
    return Placement(np.array(rooms, "int64"), np.array(offsets, "int64"), size)


def inside(array: Array, offset: int) -> Array:
    """Something whose address is so many bytes into the array."""
    return array.reshape(-1).view("uint8")[offset:]
