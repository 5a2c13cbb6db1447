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

    It holds the inputs that are not mirrors, the status word and the outputs, and so does a pinned
    twin on the host. One copy goes each way.
    """

    def __init__(
        self, device: Device, assembly: Assembly, run: Run, passed: Sequence[int], updated: set[int]
    ) -> None:
        self.run, refs = run, assembly.inputs
        self.arena: Arena | None = None  # the last that it used, held so that it stays allocated
        self.starts: dict[int, int] = {}
        end = 0
        for index in sorted(passed, key=lambda i: (i in updated, -refs[i].buffer.size)):
            self.starts[index] = end
            end += padded_bytes(refs[index].buffer)
        self.status_start, self.status_end = end, end + STATUS.buffer.itemsize
        self.return_start = min((self.starts[i] for i in passed if i in updated), default=end)

        self.memory = device.allocate(end + assembly.result_bytes)
        self.twin = device.pinned(end + assembly.result_bytes)
        run.slots[RESULTS] = self.memory.ptr + end
        for index, start in self.starts.items():
            run.slots[FIRST_INPUT + index] = self.memory.ptr + start
        self.inputs = {i: self._view(refs[i], start) for i, start in self.starts.items()}
        self.status, *self.outputs = (
            self._view(ref, end + assembly.place(ref)[1]) for ref in (STATUS, *assembly.outputs)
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
        self._frames: list[Frame] = []
        self._blas: Blas | None = None
        with device.turn():
            compiler.load(device, assembly.kernels)
            if assembly.multiplies:
                self._blas = blas_for(device, switch("GRAPHAD_TF32", "0"))
            self._fixed = device.allocate(assembly.fixed.nbytes)
            device.upload(self._fixed.ptr, assembly.fixed)
            device.wait()

    def __call__(self, inputs: Sequence[Any], following: int = 0) -> list[Array]:
        device = self._device
        with device.turn():
            frame = self._frames.pop() if self._frames else self._new_frame(inputs)
            arena = device.borrow(self.assembly.arena_bytes)
            if arena is not frame.arena:
                frame.arena, frame.run.slots[ARENA] = arena, arena.memory.ptr
                frame.run.forget_graphs()
            try:
                return self._run(frame, inputs, following)
            except BaseException:
                device.wait()  # nothing may still be using the frame or the caller's arrays
                raise
            finally:
                device.give_back(arena)
                self._frames.append(frame)

    def _new_frame(self, inputs: Sequence[Any]) -> Frame:
        run = Run(self._device, self.assembly, self._blas)
        run.slots[FIXED] = self._fixed.ptr
        passed = [index for index, each in enumerate(inputs) if not isinstance(each, Mirror)]
        return Frame(self._device, self.assembly, run, passed, self._updated)

    def _run(self, frame: Frame, inputs: Sequence[Any], following: int) -> list[Array]:
        device, assembly, run = self._device, self.assembly, frame.run
        resident = [i for i in frame.inputs if isinstance(inputs[i], device.cupy.ndarray)]
        kept = assembly.outputs[:following] if resident else []
        # From the pool of the caller's stream, on which the results will be used and freed.
        block: Any = device.cupy.cuda.alloc(assembly.result_bytes) if kept else None
        if resident:
            device.follow_caller()
        self._send(frame, inputs, resident)
        end = frame.status_start + assembly.place(kept[-1])[1] if kept else None
        try:
            run.walk(assembly.steps)
            if kept:
                device.copy(block.ptr, run.slots[RESULTS], assembly.result_bytes)
            self._receive(frame, inputs, end)
        except BaseException:  # such as Ctrl-C, after which the GPU still makes its update
            self._receive(frame, inputs, frame.status_end)
            raise
        run.raise_for(int(frame.status))
        results = [
            device.cupy.ndarray(ref.shape, ref.buffer.dtype, block + assembly.place(ref)[1])
            for ref in kept
        ]
        return results + [array.copy() for array in frame.outputs[len(kept) :]]

    def _send(self, frame: Frame, inputs: Sequence[Any], resident: Sequence[int]) -> None:
        device, slots, start = self._device, frame.run.slots, frame.status_start
        for index, each in enumerate(inputs):
            if index not in frame.inputs:
                slots[FIRST_INPUT + index] = each.address()
            elif index not in resident:
                frame.inputs[index][...] = each
                start = min(start, frame.starts[index])
        frame.status[...] = 0
        device.upload(frame.memory.ptr + start, frame.twin[start : frame.status_end])
        for index in resident:
            device.copy(slots[FIRST_INPUT + index], inputs[index].data.ptr, inputs[index].nbytes)

    def _receive(self, frame: Frame, inputs: Sequence[Any], end: int | None) -> None:
        start = frame.return_start
        self._device.download(frame.twin[start:end], frame.memory.ptr + start)
        self._device.wait()
        for index in self._updated:
            if index in frame.inputs:
                inputs[index][...] = frame.inputs[index]
            else:
                inputs[index].changed()
