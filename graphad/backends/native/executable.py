"""The native back end: a whole program as one call into machine code."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from operator import is_not
from typing import Any

import numpy as np

from graphad.backends.base import Bound
from graphad.backends.native import driver, jit, memory, pool
from graphad.backends.native.assembly import Assembly
from graphad.backends.native.code import ALARM, ARENA, FAILURE, FIRST_INPUT
from graphad.backends.native.memory import address
from graphad.backends.planning.arena import ALIGNMENT
from graphad.backends.planning.buffers import Ref
from graphad.ir.function import results_on_numpy
from graphad.ir.node import Array
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.program import Program

CALLER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_WAKING_CYCLES = 300_000  # of shared work, below which waking a worker costs more than it gains
_PINNED_BYTES = 1 << 20  # a frame remembers the addresses of smaller inputs, and so holds them
_OWN_ARENA_BYTES = 1 << 20  # a larger one is borrowed for each call
_BYTE = np.dtype("uint8")


class Frame:
    """The memory of one call. Each thread, and each call from inside a hook, has its own."""

    def __init__(self, assembly: Assembly, inputs: int, workers: int) -> None:
        self._arena = memory.aligned(min(assembly.arena_bytes, _OWN_ARENA_BYTES))
        self._scratch = memory.aligned(max((row.scratch for row in assembly.rows), default=0))
        self.slots = (ctypes.c_int64 * assembly.slot_count)()
        self.slots[ARENA] = address(self._arena)
        self.known: list[Any] = [None] * inputs
        places = ctypes.addressof(self.slots), address(self._scratch), workers
        self._words = (ctypes.c_int64 * 5)(address(assembly.table), len(assembly.rows), *places)
        self.address = ctypes.addressof(self._words)

    def point_at(self, inputs: Sequence[Array]) -> None:
        for index in itertools.compress(itertools.count(), map(is_not, inputs, self.known)):
            array = inputs[index]
            self.slots[FIRST_INPUT + index] = address(array)
            self.known[index] = array if array.nbytes < _PINNED_BYTES else None


class Executable:
    def __init__(self, program: Program) -> None:
        threads = pool.thread_count()
        self.assembly = assembly = Assembly(program, threads)
        is_shared = threads > 1 and assembly.cycles > _WAKING_CYCLES
        self._pool = pool.pool_for(threads) if is_shared else 0
        self._run: Callable[[int, int], int] = CALLER(jit.kernel(driver.caller))
        self._end = len(assembly.rows)
        self._frames: list[Frame] = []
        self._fields = assembly.record.names or ()
        self._record_bytes = assembly.record.itemsize + ALIGNMENT
        # A caller usually still holds the last results while the next are made.
        results = sum(output.size for output in assembly.large_outputs)
        memory.register(self, assembly.arena_bytes + 2 * results)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        assembly, arena = self.assembly, None
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = Frame(assembly, len(inputs), self._pool)
        try:
            slots = frame.slots
            if any(map(is_not, inputs, frame.known)):
                frame.point_at(inputs)
            if assembly.arena_bytes > _OWN_ARENA_BYTES:
                arena = memory.borrow(assembly.arena_bytes, exactly=False)
                slots[ARENA] = address(arena)
            block = np.empty(self._record_bytes, _BYTE)
            start = address(block)
            skip = -start % ALIGNMENT
            slots[assembly.record_slot] = start + skip
            record: Any = np.ndarray((), assembly.record, block, skip)
            results = [record[name] for name in self._fields]
            for position, slot, size, shape, dtype in assembly.large_outputs:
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

    def bind(self, inputs: Sequence[Array]) -> Bound | None:
        """For a program so small that the work around a call would count."""
        assembly = self.assembly
        if assembly.large_outputs or assembly.arena_bytes > _OWN_ARENA_BYTES:
            return None
        frame, block = Frame(assembly, len(inputs), self._pool), memory.aligned(self._record_bytes)
        frame.point_at(inputs)
        frame.known[:], frame.slots[assembly.record_slot] = inputs, address(block)
        record: Any = np.ndarray((), assembly.record, block)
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
        if frame.slots[ALARM]:
            frame.slots[ALARM] = frame.slots[FAILURE] = 0
            raise NotFinite
        step = self.assembly.rows[stop].fallbacks[frame.slots[FAILURE]]
        frame.slots[FAILURE] = 0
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
