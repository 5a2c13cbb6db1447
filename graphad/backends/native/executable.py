"""The native back end: a whole program as one call into machine code."""

from __future__ import annotations

import copy
import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from operator import is_not
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphad.backends.base import Bound
from graphad.backends.native import driver, jit, memory, plans, pool
from graphad.backends.native.blueprint import Blueprint, Linked
from graphad.backends.native.code import ALARM, ARENA, FAILURE, FIRST_INPUT
from graphad.backends.native.memory import address
from graphad.backends.planning.arena import ALIGNMENT
from graphad.backends.planning.buffers import Ref
from graphad.ir.function import results_on_numpy
from graphad.ir.node import Array
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.program import Program
from graphad.ir.sizes import NeedsNumbers

if TYPE_CHECKING:
    from graphad.backends.native.assembly import Assembly

CALLER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_WAKING_CYCLES = 300_000  # of shared work, below which waking a worker costs more than it gains
_PINNED_BYTES = 1 << 20  # a frame remembers the addresses of smaller inputs, and so holds them
_OWN_ARENA_BYTES = 1 << 20  # a larger one is borrowed for each call
_BYTE = np.dtype("uint8")


class Frame:
    """The memory of one call. Each thread, and each call from inside a hook, has its own."""

    def __init__(self, blueprint: Blueprint, linked: Linked, inputs: int, workers: int) -> None:
        self._arena = memory.aligned(min(linked.arena_bytes, _OWN_ARENA_BYTES))
        self._scratch = memory.aligned(blueprint.scratch)
        self.slots = (ctypes.c_int64 * blueprint.slot_count)()
        self.slots[ARENA] = address(self._arena)
        self.known: list[Any] = [None] * inputs
        places = ctypes.addressof(self.slots), address(self._scratch), workers
        self._words = (ctypes.c_int64 * 5)(address(linked.table), blueprint.step_count, *places)
        self.address = ctypes.addressof(self._words)

    def point_at(self, inputs: Sequence[Array]) -> None:
        for index in itertools.compress(itertools.count(), map(is_not, inputs, self.known)):
            array = inputs[index]
            self.slots[FIRST_INPUT + index] = address(array)
            self.known[index] = array if array.nbytes < _PINNED_BYTES else None


def blueprint_for(program: Program) -> tuple[Blueprint, Assembly | None]:
    """From the disk, or else from the assembly that comes with it."""
    threads, name = pool.thread_count(), plans.name_of(program)
    machine = f"{jit.machine()} {threads}"
    if name and (found := plans.load(name, machine)):
        return found, None
    assembly = _assembled(program, threads)
    if name:
        plans.save(name, machine, assembly.blueprint)
    return assembly.blueprint, assembly


def _assembled(program: Program, threads: int) -> Assembly:
    from graphad.backends.native.assembly import Assembly  # which a plan from the disk never needs

    return Assembly(program, threads)


class Executable:
    """`sized` is the plan for one shape of a program whose sizes are symbols."""

    def __init__(self, program: Program, sized: tuple[Blueprint, Linked] | None = None) -> None:
        self._program, self._threads, self._assembly = program, pool.thread_count(), None
        if sized is None:
            blueprint, self._assembly = blueprint_for(program)
            sized = blueprint, cast("Linked", blueprint.linked({}))
        self.blueprint, self.linked = blueprint, linked = sized
        is_shared = self._threads > 1 and blueprint.cycles > _WAKING_CYCLES
        self._pool = pool.pool_for(self._threads) if is_shared else 0
        self._run: Callable[[int, int], int] = CALLER(jit.kernel(driver.caller))
        self._end = blueprint.step_count
        self._frames: list[Frame] = []
        self._gives_up = False
        self._fields = blueprint.record.names or ()
        self._record_bytes = blueprint.record.itemsize + ALIGNMENT
        # A caller usually still holds the last results while the next are made.
        results = sum(output.size for output in linked.large_outputs)
        memory.register(self, memory.roomy(linked.arena_bytes) + 2 * results)

    @property
    def assembly(self) -> Assembly:
        """Planning always gives the same, so a plan from the disk can get its steps back."""
        if self.blueprint.guards:
            raise NeedsNumbers
        self._assembly = self._assembly or _assembled(self._program, self._threads)
        return self._assembly

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        blueprint, linked, arena = self.blueprint, self.linked, None
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = Frame(blueprint, linked, len(inputs), self._pool)
        try:
            slots = frame.slots
            if any(map(is_not, inputs, frame.known)):
                frame.point_at(inputs)
            if linked.arena_bytes > _OWN_ARENA_BYTES:
                arena = memory.borrow(linked.arena_bytes, exactly=False)
                slots[ARENA] = address(arena)
            block = np.empty(self._record_bytes, _BYTE)
            start = address(block)
            skip = -start % ALIGNMENT
            slots[blueprint.record_slot] = start + skip
            record: Any = np.ndarray((), blueprint.record, block, skip)
            results = [record[name] for name in self._fields]
            for position, slot, size, shape, dtype in linked.large_outputs:
                block = np.asarray(memory.Lease(size))
                slots[slot] = address(block)
                results.insert(position, np.ndarray(shape, dtype, block))
            stop = self._run(frame.address, 0)
            if stop != self._end:
                self._finish(frame, stop)
        finally:
            self._frames.append(frame)
            if arena is not None:
                memory.give_back(arena)
        return results

    def giving_up(self) -> Executable:
        """A twin that raises `NotFinite` where a kernel fails, and asks NumPy nothing."""
        twin = copy.copy(self)
        twin._gives_up = True
        return twin

    def bind(self, inputs: Sequence[Array]) -> Bound | None:
        """For a program so small that the work around a call would count."""
        blueprint, linked = self.blueprint, self.linked
        if linked.large_outputs or linked.arena_bytes > _OWN_ARENA_BYTES:
            return None
        frame, block = (
            Frame(blueprint, linked, len(inputs), self._pool),
            memory.aligned(self._record_bytes),
        )
        frame.point_at(inputs)
        frame.known[:], frame.slots[blueprint.record_slot] = inputs, address(block)
        record: Any = np.ndarray((), blueprint.record, block)
        results = [record[name] for name in self._fields]
        start, end = functools.partial(self._run, frame.address, 0), self._end

        def run() -> list[Array] | None:
            if (stop := start()) != end:
                try:
                    self._finish(frame, stop)
                except NotFinite:
                    return None
            return results

        return run

    def _finish(self, frame: Frame, stop: int) -> None:
        while stop != self._end:
            if stop >= 0:
                self._stopped(frame, stop)
            stop = self._run(frame.address, stop + 1 if stop >= 0 else ~stop)

    def _stopped(self, frame: Frame, stop: int) -> None:
        if frame.slots[ALARM] or (self._gives_up and frame.slots[FAILURE]):
            frame.slots[ALARM] = frame.slots[FAILURE] = 0
            raise NotFinite
        failure, frame.slots[FAILURE] = frame.slots[FAILURE], 0
        step = self.assembly.rows[stop].fallbacks[failure]
        results = results_on_numpy(step.node, [self._array(ref, frame) for ref in step.inputs])
        for ref, value in zip(step.outputs, results, strict=False):
            self._array(ref, frame)[...] = value

    def _array(self, ref: Ref, frame: Frame) -> Array:
        if 0 in ref.shape:
            return np.empty(ref.shape, ref.buffer.dtype)
        slot, offset = self.assembly.place(ref)
        size = ref.buffer.itemsize
        element = (ctypes.c_char * size).from_address(frame.slots[slot] + offset)
        first = np.frombuffer(memoryview(element), ref.buffer.dtype)
        return np.lib.stride_tricks.as_strided(first, ref.shape, [size * s for s in ref.strides])
