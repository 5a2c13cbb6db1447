"""A program on the GPU: inputs go in, the steps run, and one wait brings back the status word."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.backends.base import switch
from graphad.backends.cuda import compiler
from graphad.backends.cuda.assembly import ARENA, FIRST_INPUT, FIXED, RESULTS, Assembly
from graphad.backends.cuda.blas import Blas, blas_for
from graphad.backends.cuda.device import Arena, Device, current
from graphad.backends.cuda.launch import STATUS
from graphad.backends.cuda.mirrors import Mirror
from graphad.backends.cuda.run import Run
from graphad.backends.planning.arena import padded_bytes
from graphad.backends.planning.buffers import Ref
from graphad.ir.node import Array
from graphad.ir.program import Program


class Frame:
    """The memory of one call, at fixed addresses. A call from inside a hook has its own.

    It holds the inputs that are not mirrors, the status word and the outputs. What the host gives
    or gets lies in the middle, and has a pinned twin there. One copy goes each way.
    """

    def __init__(
        self,
        device: Device,
        assembly: Assembly,
        run: Run,
        passed: Sequence[int],
        updated: set[int],
        resident: Sequence[int],
        kept: int,
    ) -> None:
        self.run, self.resident, refs = run, resident, assembly.inputs
        self.arena: Arena | None = None  # the last that it used, held so that it stays allocated
        starts: dict[int, int] = {}  # from the start of the twin
        end = first = -sum(padded_bytes(refs[index].buffer) for index in resident)
        for index in sorted(passed, key=lambda i: (i not in resident, i in updated)):
            starts[index] = end
            end += padded_bytes(refs[index].buffer)
        self.status_end = end + STATUS.buffer.itemsize
        self.return_start = min((starts[i] for i in passed if i in updated), default=end)
        self.kept = [
            (r.shape, r.buffer.dtype, assembly.place(r)[1]) for r in assembly.outputs[:kept]
        ]

        self._memory = device.allocate(end - first + assembly.result_bytes)
        self.address = self._memory.ptr - first
        self.twin = device.pinned(end + (self.kept[-1][2] if kept else assembly.result_bytes))
        run.slots[RESULTS] = self.address + end
        for index, start in starts.items():
            run.slots[FIRST_INPUT + index] = self.address + start
        self.inputs = {i: self._view(refs[i], starts[i]) for i in passed if i not in resident}
        self.status, *self.outputs = (
            self._view(r, end + assembly.place(r)[1]) for r in (STATUS, *assembly.outputs[kept:])
        )

    def _view(self, ref: Ref, start: int) -> Array:
        return np.ndarray(ref.shape, ref.buffer.dtype, self.twin, start)


class Executable:
    """Takes NumPy arrays, CuPy arrays and mirrors; an input that is once a mirror is always one.

    If an input is a CuPy array, so are the first `following` results.
    """

    def __init__(self, program: Program) -> None:
        self._device = device = current()
        self.assembly = assembly = Assembly(program)
        self._updated = set(program.updated_places)
        self._frames: dict[tuple[int, ...], list[Frame]] = {}  # by what stays on the GPU
        self._blas: Blas | None = None
        with device.turn():
            compiler.load(device, assembly.kernels)
            if assembly.multiplies:
                self._blas = blas_for(device, switch("GRAPHAD_TF32", "0"))
            self._fixed = device.allocate(assembly.fixed.nbytes)
            device.upload(self._fixed.ptr, assembly.fixed)
            device.wait()

    def __call__(self, inputs: Sequence[Any], following: int = 0) -> list[Array]:
        device, on_gpu = self._device, self._device.cupy.ndarray
        resident = [index for index, each in enumerate(inputs) if isinstance(each, on_gpu)]
        kept = following if resident else 0
        with device.turn():
            idle = self._frames.setdefault((kept, *resident), [])
            frame = idle.pop() if idle else self._new_frame(inputs, resident, kept)
            arena = device.borrow(self.assembly.arena_bytes)
            if arena is not frame.arena:
                frame.arena, frame.run.slots[ARENA] = arena, arena.memory.ptr
                frame.run.forget_graphs()
            try:
                return self._run(frame, inputs)
            except BaseException:
                device.wait()  # nothing may still be using the frame or the caller's arrays
                raise
            finally:
                device.give_back(arena)
                idle.append(frame)

    def _new_frame(self, inputs: Sequence[Any], resident: Sequence[int], kept: int) -> Frame:
        run = Run(self._device, self.assembly, self._blas)
        run.slots[FIXED] = self._fixed.ptr
        passed = [index for index, each in enumerate(inputs) if not isinstance(each, Mirror)]
        return Frame(self._device, self.assembly, run, passed, self._updated, resident, kept)

    def _run(self, frame: Frame, inputs: Sequence[Any]) -> list[Array]:
        device, assembly, run = self._device, self.assembly, frame.run
        # From the pool of the caller's stream, on which the results will be used and freed.
        block: Any = device.cupy.cuda.alloc(assembly.result_bytes) if frame.kept else None
        if frame.resident:
            device.follow_caller()
        self._send(frame, inputs)
        try:
            run.walk(assembly.steps)
            if frame.kept:
                device.copy(block.ptr, run.slots[RESULTS], assembly.result_bytes)
            # These are made while the GPU works.
            results = [device.cupy.ndarray(*kind, block + start) for *kind, start in frame.kept]
            self._receive(frame, inputs, None)
        except BaseException:  # such as Ctrl-C, after which the GPU still makes its update
            self._receive(frame, inputs, frame.status_end)
            raise
        run.raise_for(int(frame.status))
        return results + [array.copy() for array in frame.outputs]

    def _send(self, frame: Frame, inputs: Sequence[Any]) -> None:
        device, slots = self._device, frame.run.slots
        for index, each in enumerate(inputs):
            if isinstance(each, Mirror):
                slots[FIRST_INPUT + index] = each.address()
            elif index in frame.inputs:
                frame.inputs[index][...] = each
            else:
                device.copy(slots[FIRST_INPUT + index], each.data.ptr, each.nbytes)
        frame.status[...] = 0
        device.upload(frame.address, frame.twin[: frame.status_end])

    def _receive(self, frame: Frame, inputs: Sequence[Any], end: int | None) -> None:
        start = frame.return_start
        self._device.download(frame.twin[start:end], frame.address + start)
        self._device.wait()
        for index in self._updated:
            if index in frame.inputs:
                inputs[index][...] = frame.inputs[index]
            else:
                inputs[index].changed()
