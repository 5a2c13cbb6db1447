"""cuBLAS, called directly, because CuPy's bindings refuse every call during stream capture.

cuBLAS itself may be captured. The handle has its own workspace, so that a graph allocates nothing.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

from graphad.backends.cuda.device import INSTALL, Device, gist
from graphad.errors import GraphadError
from graphad.ir.dtypes import FLOAT32, FLOAT64, DType

_MATRIX = (c_void_p, c_int, c_longlong)  # address, leading dimension, stride between matrices
_GEMM = (c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int)
SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSgemmStridedBatched": _GEMM,
    "cublasDgemmStridedBatched": _GEMM,
}
_TF32_MATH, _OUT_OF_MEMORY = 3, 3
_WORKSPACE_BYTES = 32 << 20
_BY_DTYPE: dict[DType, tuple[str, Any]] = {
    FLOAT32: ("cublasSgemmStridedBatched", (c_float * 2)(1, 0)),
    FLOAT64: ("cublasDgemmStridedBatched", (c_double * 2)(1, 0)),
}


class Layout(NamedTuple):
    """Of a stack of matrices, in elements."""

    is_transposed: bool  # so that its columns are contiguous, and not its rows
    pitch: int  # from one row to the next, or one column if it is transposed
    stride: int  # from one matrix to the next


class Shape(NamedTuple):
    stack: int
    rows: int
    depth: int
    columns: int


def library() -> Any:
    """Found as CuPy finds it, so that both use one copy."""
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        return ctypes.CDLL(found.abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise GraphadError(f"CuPy cannot load cuBLAS: {gist(error)}", INSTALL) from None


class Blas:
    def __init__(self, device: Device, uses_tf32: bool) -> None:
        self._library, self._handle = library(), c_void_p()
        for name, types in SIGNATURES.items():
            getattr(self._library, name).argtypes = types
        self._workspace = device.allocate(_WORKSPACE_BYTES)
        self._call("cublasCreate_v2", ctypes.addressof(self._handle))
        self._call("cublasSetStream_v2", self._handle, device.stream.ptr)  # resets the workspace
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace.ptr, _WORKSPACE_BYTES)
        self._call("cublasSetMathMode", self._handle, _TF32_MATH * uses_tf32)

    def _call(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, name)(*args):
            hint = "Use a smaller batch." if status == _OUT_OF_MEMORY else INSTALL
            raise GraphadError(f"CuPy's cuBLAS fails in {name}, with the status {status}", hint)

    def multiply(
        self, dtype: DType, shape: Shape, layouts: tuple[Layout, ...], a: int, b: int, c: int
    ) -> None:
        """`c = a @ b`. cuBLAS counts by columns, so it is asked for `b.T @ a.T`."""
        (name, factors), (left, right, result) = _BY_DTYPE[dtype], layouts
        one = ctypes.addressof(factors)
        self._call(
            name,
            *(self._handle, right.is_transposed, left.is_transposed),
            *(shape.columns, shape.rows, shape.depth, one, b, *right[1:], a, *left[1:]),
            *(one + ctypes.sizeof(factors) // 2, c, *result[1:], shape.stack),
        )


blas_for = functools.cache(Blas)
