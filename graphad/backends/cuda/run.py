"""One call's walk over the steps: launches, graphs, loops, and the steps that need the host."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphad.backends.base import switch
from graphad.backends.cuda import library
from graphad.backends.cuda.assembly import Assembly, Stretch
from graphad.backends.cuda.blas import Blas
from graphad.backends.cuda.device import Device
from graphad.backends.cuda.launch import ALARM, BLOCK, STATUS, Call, Launch
from graphad.backends.cuda.products import Multiply
from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.steps import Kernel, Repeat, Step
from graphad.ir.function import results_on_numpy
from graphad.ir.node import Array
from graphad.ir.primitives.assertions import NotFinite

_MOST_GRAPHS = 256


class Run:
    """`slots` holds the addresses. A graph is replayed only while all of them are the same."""

    def __init__(self, device: Device, assembly: Assembly, blas: Blas | None) -> None:
        self._device, self._assembly, self._blas = device, assembly, blas
        self.slots = [0] * assembly.slot_count
        self._captures = switch("GRAPHAD_CUDA_GRAPHS", "1")
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def forget_graphs(self) -> None:
        self._graphs.clear()

    def address(self, ref: Ref) -> int:
        slot, offset = self._assembly.place(ref)
        return self.slots[slot] + offset

    def walk(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Stretch):
                self._stretch(step)
            elif isinstance(step, Call):
                self._call(step)
            elif isinstance(step, Repeat):
                self._repeat(step)
            else:
                assert isinstance(step, Kernel)
                self._call_out(step)

    def _stretch(self, stretch: Stretch) -> None:
        """Launched one by one at first, which lets cuBLAS load its kernels; then as a graph."""
        key = (stretch, *self.slots)
        graph = self._graphs.get(key)
        if graph is None and key in self._graphs:
            graph = self._graphs[key] = self._device.captured(lambda: self.walk(stretch.steps))
        if graph is not None:
            graph.launch(self._device.stream)
            return
        if self._captures and len(self._graphs) < _MOST_GRAPHS:
            self._graphs[key] = None
        with _uninterrupted():
            self.walk(stretch.steps)

    def _call(self, step: Call) -> None:
        words = [self.address(w) if isinstance(w, Ref) else int(w) for w in step.words]
        if isinstance(step, Launch):
            kernel, blocks = self._device.functions[step.name], -(-step.threads // BLOCK)
            kernel((blocks,), (BLOCK,), tuple(words), stream=self._device.stream)
        else:
            assert isinstance(step, Multiply) and self._blas
            self._blas.multiply(step.dtype, step.shape, step.layouts, *words)

    def _repeat(self, step: Repeat) -> None:
        cursors = [
            (self._assembly.place(Ref(item, (), ()))[0], self.address(whole), whole)
            for item, whole, _ in step.cursors
        ]
        count = min(step.length, int(self._fetched([step.count])[0])) if step.count else step.length
        for time in range(count)[:: -1 if step.reverse else 1]:
            for slot, start, whole in cursors:
                self.slots[slot] = start + time * whole.strides[0] * whole.buffer.itemsize
            if step.gate is None or self._fetched([step.gate])[0]:
                self.walk(step.body)
            elif step.gate.buffer.kind != "cursor":  # a carry that is false stays so
                break
        for slot, _, _ in cursors:
            self.slots[slot] = 0

    def _downloaded(self, refs: Sequence[Ref]) -> list[Array]:
        arrays = [np.empty(ref.shape, ref.buffer.dtype) for ref in refs]
        for array, ref in zip(arrays, refs, strict=True):
            self._device.download(array, self.address(ref) if array.size else 0)
        self._device.wait()
        return arrays

    def _fetched(self, refs: Sequence[Ref]) -> list[Array]:
        """Copies of dense arrays, unless the run has stopped and left them unwritten."""
        status, *arrays = self._downloaded([STATUS, *refs])
        self.raise_for(int(status))
        return arrays

    def raise_for(self, status: int) -> None:
        if status == ALARM:
            raise NotFinite
        if status:
            check = self._assembly.checks[status - 1]
            results_on_numpy(check.node, self._downloaded(check.inputs))
            raise AssertionError(f"only the GPU finds fault with {check.node}")

    def _call_out(self, step: Kernel) -> None:
        is_empty = any(0 in ref.shape for ref in step.inputs)
        if step.node.prim.name in library.RULES and not is_empty and self._on_cupy(step):
            return
        found = results_on_numpy(step.node, self._fetched(step.inputs))
        results = [np.empty(ref.shape, ref.buffer.dtype) for ref in step.outputs]
        for ref, result, value in zip(step.outputs, results, found, strict=True):
            result[...] = value
            self._device.upload(self.address(ref), result)
        self._device.wait()

    def _on_cupy(self, step: Kernel) -> bool:
        device = self._device
        self._fetched([])
        with device.stream:
            given = [device.view(self.address(r), r.shape, r.buffer.dtype) for r in step.inputs]
            results = library.evaluated(device.cupy, step.node, given)
            if results is None:
                return False
            for ref, result in zip(step.outputs, results, strict=True):
                dense = result.astype(ref.buffer.dtype, order="C", copy=False)
                assert dense.size == ref.buffer.size
                device.copy(self.address(ref), dense.data.ptr, dense.nbytes)
        return True


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C between two launches must not leave an update half made."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    postponed: list[Any] = []
    signal.signal(signal.SIGINT, lambda *details: postponed.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for details in postponed[:1]:
            handler(*details)
