"""A strict stand-in for the part of CuPy and cuBLAS that graphad uses, with g++ for NVRTC.

Work waits in its stream until the host does, so a missing wait reads stale memory. Fresh memory
holds NaNs and is fenced. Copies must lie inside live allocations, and arrays refuse implicit
transfers. A capture refuses all but launches. `test_real_cupy.py` holds it to the real package.
"""

import bisect
import collections
import contextlib
import ctypes
import functools
import re
import subprocess
import sys
import tempfile
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import scipy.special

from graphad.backends.cuda import blas, device

SHIM = Path(__file__).with_name("shim.h")
FENCE = 256
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3

counts = collections.Counter()  # of what has happened, for tests to compare before and after
kernels = {}  # every source that was compiled, by name
limits = {"bytes": 1 << 34}
chosen = {"device": 0}
_live, _starts, _local = {}, [], threading.local()
_streams = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"the status is {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), "uint8")


def _block_at(address):
    return _live.get(_starts[bisect.bisect_right(_starts, address) - 1])


def _is_on_device(address, size):
    start = _starts[bisect.bisect_right(_starts, address) - 1]
    return start <= address and address + size <= start + len(_live[start]) - 2 * FENCE


def _released(block, start):
    del _live[start], _starts[bisect.bisect_left(_starts, start)]
    counts["broken fences"] += int((block[:FENCE] != 255).any() or (block[-FENCE:] != 255).any())


class Memory:
    def __init__(self, size):
        _refuse_capture("an allocation")
        if size > limits["bytes"]:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        counts["allocations"] += 1
        self.block = np.full(size + 2 * FENCE, 255, "uint8")
        self.ptr = self.block.ctypes.data + FENCE
        _live[self.ptr] = self.block
        bisect.insort(_starts, self.ptr)
        weakref.finalize(self, _released, self.block, self.ptr).atexit = False


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        assert _is_on_device(ptr, size)
        self.ptr = ptr


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def alloc(size):
    return MemoryPointer(Memory(size), 0)


def alloc_pinned_memory(size):
    counts.update({"allocations": 1, "bytes pinned": size})
    return bytearray(b"\xff" * size)


class Stream:
    def __init__(self, *, non_blocking):
        self.ptr, self.queue, self.capture = id(self), collections.deque(), None
        _streams[self.ptr] = self

    def add(self, work):
        (self.queue if self.capture is None else self.capture).append(work)

    def flush(self):
        while self.queue:
            self.queue.popleft()()

    def synchronize(self):
        _refuse_capture("a wait")
        counts["waits"] += 1
        self.flush()

    def record(self):
        return self

    def wait_event(self, event):
        self.add(event.flush)

    def begin_capture(self):
        assert self.capture is None and self is not _default_stream
        self.capture, _local.is_capturing = [], True

    def end_capture(self):
        graph, self.capture, _local.is_capturing = Graph(self.capture), None, False
        return graph

    def __enter__(self):
        vars(_local).setdefault("streams", []).append(self)

    def __exit__(self, *_):
        _local.streams.pop()


_default_stream = Stream(non_blocking=False)


def get_current_stream():
    return (getattr(_local, "streams", None) or [_default_stream])[-1]


def _refuse_capture(what):
    assert not getattr(_local, "is_capturing", False), f"{what} during a capture"


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream):
        counts["graphs"] += 1
        stream.queue.extend(self._work)


def memcpyAsync(dst, src, size, kind, stream):
    _refuse_capture("a copy")
    assert _is_on_device(src, size) == (kind != HOST_TO_DEVICE)
    assert _is_on_device(dst, size) == (kind != DEVICE_TO_HOST)
    counts[{HOST_TO_DEVICE: "bytes up", DEVICE_TO_HOST: "bytes down"}.get(kind, "moved")] += size
    # CuPy's pool keeps a freed block intact until later work on the stream.
    held = _block_at(src) if kind == DEVICE_TO_DEVICE else None
    _streams[stream].add(lambda _=held: np.copyto(_bytes_at(dst, size), _bytes_at(src, size)))


class Device(contextlib.nullcontext):
    compute_capability = "90"

    def __init__(self, device=None):
        super().__init__()
        self.id = chosen["device"] if device is None else device


def setDevice(device):
    chosen["device"] = device


class ndarray:
    """What is done to it is done on the current stream. On the default one, that is late."""

    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        assert not size or _is_on_device(memptr.ptr, size)
        self._set(_bytes_at(memptr.ptr, size).view(dtype).reshape(shape), memptr.mem)

    def _set(self, array, mem):
        self._array, self.device = array, Device()
        self.data = MemoryPointer(mem, array.ctypes.data - mem.ptr)
        self.shape, self.dtype = array.shape, array.dtype
        self.size, self.nbytes = array.size, array.nbytes

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        view = object.__new__(ndarray)
        view._set(self._array[index], self.data.mem)
        return view

    def __mul__(self, other):
        return _on_device(np.multiply)(self, other)

    @property
    def flat(self):
        return [_on_device(lambda x: x.flat[0])(self)]

    def astype(self, dtype, *, order, copy):
        if self.dtype == dtype and self._array.flags.c_contiguous and not copy:
            return self
        return _on_device(lambda x: x.astype(dtype))(self)

    def get(self):
        get_current_stream().synchronize()
        counts["bytes down"] += self.nbytes
        return self._array.copy()

    def item(self):
        return self.get().item()


def _placed(value):
    value = np.array(value, order="C")
    array = ndarray(value.shape, value.dtype, alloc(value.nbytes))
    get_current_stream().add(lambda: np.copyto(array._array, value))
    if get_current_stream() is not _default_stream:
        get_current_stream().flush()
    return array


def asarray(a):
    counts["bytes up"] += np.asarray(a).nbytes
    return _placed(a)


def from_dlpack(array):
    return array.__dlpack__()


def _on_device(function, *keywords):
    def call(*args, **options):
        _refuse_capture("a function of CuPy")
        assert not any(isinstance(arg, np.ndarray) for arg in args), "an implicit transfer"
        assert options.keys() <= set(keywords)
        get_current_stream().flush()
        with np.errstate(all="ignore"):
            found = function(*(getattr(arg, "_array", arg) for arg in args), **options)
        return tuple(map(_placed, found)) if isinstance(found, tuple) else _placed(found)

    call.keywords = keywords
    return call


class Function:
    def __init__(self, runner):
        self._runner = runner

    def __call__(self, grid, block, args, *, stream):
        assert type(args) is tuple and len(args) <= 512 and all(type(arg) is int for arg in args)
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
        counts["launches"] += 1
        words = (ctypes.c_int64 * len(args))(*args)
        stream.add(functools.partial(self._runner, words, grid[0], block[0]))


class Module:
    def load(self, cubin):
        with tempfile.NamedTemporaryFile(suffix=".so", prefix=f"{counts['modules']}-") as file:
            counts["modules"] += 1
            Path(file.name).write_bytes(cubin)
            self._library = ctypes.CDLL(file.name)

    def get_function(self, name):
        return Function(getattr(self._library, f"run_{name}"))


def createProgram(src, name, headers, include_names):
    return {"source": src}


def compileProgram(prog, options):
    lines = [prog["source"]]
    pattern = r'extern "C" [^\n]* (k\w+)\(([^)]*)\) \{.*?\n\}'
    for found in re.finditer(pattern, prog["source"], re.DOTALL):
        kernels[found[1]] = found[0]
        words = (f"w[{i}]" for i in range(found[2].count("word")))
        lines.append(f"RUNNER({found[1]}, {', '.join(words)})")
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-include", SHIM, "-shared", "-fPIC", "-pipe", "-ffp-contract=off"]
        command += ["-nostdlib", "-xc++", "-", "-o", Path(folder, "out.so")]
        subprocess.run(command, input="\n".join(lines).encode(), check=True)
        prog["binary"] = Path(folder, "out.so").read_bytes()


class CuBlas:
    """Takes what ctypes would pass, by the declared types, and follows the cuBLAS manual."""

    def __init__(self):
        self.stream = self.workspace = self.mode = None
        for name in blas.SIGNATURES:
            setattr(self, name, self._foreign(name))

    def _foreign(self, name):
        def call(*args):
            pairs = zip(call.argtypes, args, strict=True)
            values = [type(getattr(arg, "value", arg)).value for type, arg in pairs]
            return getattr(self, f"_{name.removeprefix('cublas')}")(*values) or 0

        return call

    def _Create_v2(self, place):
        _refuse_capture("a new handle")
        ctypes.c_void_p.from_address(place).value = 1

    def _SetStream_v2(self, handle, stream):
        self.stream, self.workspace = _streams[stream], None

    def _SetWorkspace_v2(self, handle, address, size):
        assert _is_on_device(address, size)
        self.workspace = address

    def _SetMathMode(self, handle, mode):
        counts["math mode", mode] += 1

    def _gemm(self, dtype, handle, flips_a, flips_b, m, n, k, alpha, *rest):
        assert handle and self.workspace
        size, (*operands, beta), count = np.dtype(dtype).itemsize, rest[:7], rest[10]

        def stack(rows, columns, flips, address, leading, stride):
            if flips:
                return stack(columns, rows, 0, address, leading, stride).swapaxes(1, 2)
            assert leading >= rows > 0 and stride >= 0
            span = size * (stride * (count - 1) + leading * (columns - 1) + rows)
            assert _is_on_device(address, span)
            strides = stride * size, size, leading * size
            return np.ndarray((count, rows, columns), dtype, _bytes_at(address, span), 0, strides)

        a, b = stack(m, k, flips_a, *operands[:3]), stack(k, n, flips_b, *operands[3:])
        c = stack(m, n, 0, *rest[7:10])
        assert [_bytes_at(each, size).view(dtype)[0] for each in (alpha, beta)] == [1, 0]
        assert not np.shares_memory(a, c) and not np.shares_memory(b, c)

        def multiply():
            with np.errstate(all="ignore"):
                c[...] = a @ b

        counts["launches"] += 1
        self.stream.add(multiply)

    _SgemmStridedBatched = functools.partialmethod(_gemm, "float32")
    _DgemmStridedBatched = functools.partialmethod(_gemm, "float64")


def _space(*members, **named):
    return types.SimpleNamespace(**{each.__name__: each for each in members}, **named)


_KEYWORDS = {
    "cumsum": ("axis", "dtype"),
    "cumprod": ("axis", "dtype"),
    "argsort": ("axis", "kind"),
    "prod": ("axis",),
}
_KEYWORDS |= {"eye": ("dtype",)} | dict.fromkeys(("all", "isfinite", "where", "sign", "matmul"), ())
_LINALG = dict.fromkeys(["solve", "cholesky", "det", "slogdet", "eigh"], ())
_LINALG |= {"svd": ("full_matrices",)}
cupy = _space(
    *(ndarray, asarray, from_dlpack),
    **{name: _on_device(getattr(np, name), *keywords) for name, keywords in _KEYWORDS.items()},
    linalg=_space(
        **{name: _on_device(getattr(np.linalg, name), *own) for name, own in _LINALG.items()}
    ),
    cuda=_space(
        *(Device, Stream, Graph, Module, Function, MemoryPointer, UnownedMemory),
        *(alloc, alloc_pinned_memory, get_current_stream),
        memory=_space(OutOfMemoryError),
        driver=_space(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
        runtime=_space(
            *(CUDARuntimeError, memcpyAsync, setDevice),
            getDeviceCount=lambda: 1,
            memcpyHostToDevice=HOST_TO_DEVICE,
            memcpyDeviceToHost=DEVICE_TO_HOST,
            memcpyDeviceToDevice=DEVICE_TO_DEVICE,
        ),
        nvrtc=_space(
            *(createProgram, compileProgram),
            NVRTCError=type("NVRTCError", (RuntimeError,), {}),
            getVersion=lambda: (0, 0),
            getSupportedArchs=lambda: (90,),
            getCUBIN=lambda prog: prog["binary"],
            getPTX=lambda prog: prog["binary"],
            getProgramLog=lambda prog: "",
            destroyProgram=lambda prog: None,
        ),
    ),
)
MODULES = {
    "cupy": cupy,
    "cupyx": _space(errstate=lambda *, linalg: contextlib.nullcontext()),
    "cupyx.scipy.special": _space(polygamma=_on_device(scipy.special.polygamma)),
}


def install(patch):
    for name, module in MODULES.items():
        patch.setitem(sys.modules, name, module)
    patch.setattr(blas, "library", CuBlas)
    device.current.cache_clear()
