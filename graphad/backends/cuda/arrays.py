"""Where callers' arrays meet the GPU: data from CuPy or DLPack, and runs that need the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphad.backends.base import Runner
from graphad.backends.cuda.device import current, gist
from graphad.backends.cuda.mirrors import Mirror
from graphad.errors import GraphadError
from graphad.ir.node import Array

_ON_GPU = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged


def converted(on_host: Callable[..., Array], value: Any, dtype: np.dtype[Any], what: str) -> Any:
    """A dense CuPy array of `dtype` if the value is on the GPU, and else what `on_host` gives."""
    device = current()
    cupy = device.cupy
    if not isinstance(value, cupy.ndarray) and hasattr(value, "__dlpack_device__"):
        try:
            if value.__dlpack_device__()[0] in _ON_GPU:
                value = cupy.from_dlpack(value)
            elif not hasattr(value, "__array__"):
                value = np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise GraphadError(f"{what} cannot be read through DLPack: {gist(error)}") from None
    if not isinstance(value, cupy.ndarray):
        return on_host(value, dtype, what)
    if value.device.id != device.id:
        raise GraphadError(
            f"{what} is on GPU {value.device.id}, but graphad uses GPU {device.id}",
            "Move it there, or choose one GPU with CUDA_VISIBLE_DEVICES.",
        )
    with device.turn():
        if np.can_cast(value.dtype, dtype, "same_kind" if dtype.kind == "f" else "safe"):
            return value.astype(dtype, order="C", copy=False)
        return cupy.asarray(on_host(value.get(), dtype, what))  # its values may not fit


def through_host(runner: Runner, following: int, arguments: Sequence[Any]) -> list[Array]:
    """Calls a runner for NumPy arrays as an `Executable` is called."""
    device = current()
    cupy = device.cupy
    with device.turn():
        results = runner(
            [
                x.lend() if isinstance(x, Mirror) else x.get() if isinstance(x, cupy.ndarray) else x
                for x in arguments
            ]
        )
        if any(isinstance(each, cupy.ndarray) for each in arguments):
            results[:following] = map(cupy.asarray, results[:following])
    return results
