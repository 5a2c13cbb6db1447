"""The GPU as CuPy offers it: one stream, memory and copies, and errors that say what to change."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphad.errors import GraphadError, abridge
from graphad.ir.dtypes import DType
from graphad.ir.node import Array
from graphad.system import locks

INSTALL = (
    "Install graphad's extra 'cuda12' or 'cuda13', for the version that nvidia-smi shows: "
    '`pip install "cupy-cuda13x[ctk]>=14,<15"`, or the same with 12x.'
)
_OR_CPU = "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use backend='auto' for the CPU."
_NO_DRIVER = 35  # cudaErrorInsufficientDriver
rank_on_host: int | None = None  # of this process, once it has joined an MPI job


def gist(error: BaseException) -> str:
    """CuPy's messages can fill a page."""
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return abridge(lines[0] if lines else type(error).__name__)


@functools.cache
def current() -> Device:
    """The GPU of this MPI rank, or else CuPy's current one when graphad first needs it."""
    try:
        import cupy
    except ImportError as error:
        raise GraphadError(f"the back end 'cuda' needs CuPy: {gist(error)}", INSTALL) from None
    runtime = cupy.cuda.runtime
    try:
        if not runtime.getDeviceCount():
            raise GraphadError("CuPy finds no NVIDIA GPU", _OR_CPU)
        if rank_on_host is not None:
            runtime.setDevice(rank_on_host % runtime.getDeviceCount())
        return Device(cupy)
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DRIVER:
            raise GraphadError(
                "CuPy finds no NVIDIA driver, or one too old for its version of CUDA",
                f"Install or update the driver. {INSTALL} For the CPU, use backend='auto'.",
            ) from None
        raise GraphadError(f"CuPy cannot use an NVIDIA GPU: {gist(error)}", _OR_CPU) from None


class Arena:
    def __init__(self, memory: Any, size: int) -> None:
        self.memory, self.size = memory, size


class Device:
    """All work goes to one stream, and threads take turns at it."""

    def __init__(self, cupy: Any) -> None:
        self.cupy, self._runtime = cupy, cupy.cuda.runtime
        chosen = cupy.cuda.Device()
        self.id: int = chosen.id
        self.architecture = int(chosen.compute_capability)
        self.stream = cupy.cuda.Stream(non_blocking=True)  # the default stream cannot be captured
        self.functions: dict[str, Any] = {}  # the kernels that are loaded, by name
        self._lock = locks.lock()
        self._idle: weakref.WeakSet[Arena] = weakref.WeakSet()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock, self.cupy.cuda.Device(self.id):
            try:
                yield
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                raise GraphadError(
                    f"CuPy has too little GPU memory: {gist(error)}",
                    "Use a smaller batch, or end other programs that use the GPU.",
                ) from None

    def allocate(self, size: int) -> Any:
        with self.stream:  # CuPy's pool reuses a block only on the stream that it was taken for
            return self.cupy.cuda.alloc(max(size, 1))

    def pinned(self, size: int) -> Array:
        """Bytes of the host that the GPU copies to and from while the host goes on."""
        try:
            return np.frombuffer(self.cupy.cuda.alloc_pinned_memory(size), "uint8", size)
        except self._runtime.CUDARuntimeError as error:
            message = f"CuPy cannot pin {size / 2**20:,.0f} MiB of host memory: {gist(error)}"
            raise GraphadError(message, "Use a smaller batch.") from None

    def borrow(self, size: int) -> Arena:
        """Plans share the largest idle arena, which lives as long as one of them holds it."""
        arena = max(self._idle, key=lambda each: each.size, default=None)
        if arena is None or arena.size < size:
            return Arena(self.allocate(size), size)
        self._idle.remove(arena)
        return arena

    def give_back(self, arena: Arena) -> None:
        self._idle.add(arena)

    # Copies only join the stream. The host's array must stay as it is until the next `wait`.

    def upload(self, address: int, source: Array) -> None:
        self._copy(address, _address(source), source.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, target: Array, address: int) -> None:
        self._copy(_address(target), address, target.nbytes, self._runtime.memcpyDeviceToHost)

    def copy(self, target: int, source: int, size: int) -> None:
        self._copy(target, source, size, self._runtime.memcpyDeviceToDevice)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            self._runtime.memcpyAsync(target, source, size, kind, self.stream.ptr)

    def wait(self) -> None:
        self.stream.synchronize()

    def follow_caller(self) -> None:
        """Puts what comes next after the work that the caller has begun with CuPy."""
        self.stream.wait_event(self.cupy.cuda.get_current_stream().record())

    def captured(self, issue: Callable[[], None]) -> Any:
        """A CUDA graph of the launches that `issue` makes, none of which has run."""
        self.stream.begin_capture()
        try:
            issue()
        finally:
            graph = self.stream.end_capture()
        return graph

    def view(self, address: int, shape: tuple[int, ...], dtype: DType) -> Any:
        """A CuPy array over memory that a plan owns."""
        cuda, size = self.cupy.cuda, int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = cuda.UnownedMemory(address, size, None, self.id)
        return self.cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))


def _address(array: Array) -> int:
    assert array.flags.c_contiguous
    return array.ctypes.data
