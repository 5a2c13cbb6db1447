"""The native back end: a whole program as one call into machine code."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.backends.native import driver, jit, pool
from graphad.backends.native.assembly import Assembly
from graphad.backends.native.code import ALARM, ARENA, FIRST_INPUT
from graphad.backends.native.memory import address, aligned
from graphad.backends.planning.arena import ALIGNMENT
from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.steps import Kernel
from graphad.errors import OpError
from graphad.ir.alarms import NotFinite
from graphad.ir.function import blame, evaluator
from graphad.ir.node import Array
from graphad.ir.program import Program

_CALLER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_WAKING_CYCLES = 300_000  # of shared work, below which waking a worker costs more than it gains
_PINNED_BYTES = 1 << 20  # a frame remembers the addresses of smaller inputs, and so holds them


class _Frame:
    """The memory of one call. Each thread, and each call from inside a hook, has its own."""

    def __init__(self, assembly: Assembly, inputs: int, workers: int) -> None:
        self.arena = aligned(assembly.arena_bytes)
        self._scratch = aligned(max((row.scratch for row in assembly.rows), default=0))
        self.slots = (ctypes.c_int64 * assembly.slot_count)()
        self.slots[ARENA] = address(self.arena)
        self.known: list[Any] = [None] * inputs
        places = ctypes.addressof(self.slots), address(self._scratch), workers
        self._words = (ctypes.c_int64 * 5)(address(assembly.table), len(assembly.rows), *places)
        self.address = ctypes.addressof(self._words)


class Executable:
    def __init__(self, program: Program) -> None:
        threads = pool.thread_count()
        self.assembly = Assembly(program, threads)
        is_shared = threads > 1 and self.assembly.cycles > _WAKING_CYCLES
        self._pool = pool.pool_for(threads) if is_shared else 0
        self._run = _CALLER(jit.kernel(driver.caller))
        self._end = len(self.assembly.rows)
        self._frames: list[_Frame] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = _Frame(self.assembly, len(inputs), self._pool)
        try:
            slots, known = frame.slots, frame.known
            for index, array in enumerate(inputs):
                if array is not known[index]:
                    slots[FIRST_INPUT + index] = address(array)
                    known[index] = array if array.nbytes < _PINNED_BYTES else None
            blocks = {}
            for slot, size in self.assembly.output_blocks.items():
                block = np.empty(size + ALIGNMENT, "uint8")
                start = address(block)
                skip = -start % ALIGNMENT
                slots[slot], blocks[slot] = start + skip, (block, skip)
            stop = self._run(frame.address, 0)
            while stop != self._end:
                if slots[ALARM]:
                    raise NotFinite
                self._call_out(self.assembly.call_outs[stop], frame)
                stop = self._run(frame.address, stop + 1)
        finally:
            frame.slots[ALARM] = 0
            self._frames.append(frame)
        return [
            np.ndarray(shape, dtype, blocks[slot][0], blocks[slot][1] + offset)
            for shape, dtype, slot, offset in self.assembly.outputs
        ]

    def _call_out(self, step: Kernel, frame: _Frame) -> None:
        try:
            with np.errstate(all="ignore"):
                result = evaluator(step.node)(*(self._array(ref, frame) for ref in step.inputs))
        except OpError as error:
            raise blame(step.node, error) from None
        results = result if step.node.dtype == "tuple" else [result]
        for ref, value in zip(step.outputs, results, strict=False):
            self._array(ref, frame)[...] = value

    def _array(self, ref: Ref, frame: _Frame) -> Array:
        if 0 in ref.shape:
            return np.empty(ref.shape, ref.buffer.dtype)
        slot, offset = self.assembly.place(ref)
        size = ref.buffer.itemsize
        memory = (ctypes.c_char * size).from_address(frame.slots[slot] + offset)
        first = np.frombuffer(memoryview(memory), ref.buffer.dtype)
        return np.lib.stride_tricks.as_strided(first, ref.shape, [size * s for s in ref.strides])
