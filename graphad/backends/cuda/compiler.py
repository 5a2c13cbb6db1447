"""Kernels through NVRTC, many to a translation unit, with the binaries cached on disk.

CuPy's `RawModule` is not used, since it always flushes denormal numbers to zero.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from graphad.backends.cuda.device import INSTALL, Device, gist
from graphad.backends.cuda.elementary import PRELUDE
from graphad.backends.native import cache
from graphad.errors import GraphadError
from graphad.system import capacity

# Without fused multiply-adds, a value that two kernels compute is equal in both, as ties need.
_OPTIONS = ("--std=c++17", "--fmad=false")
_LEAST_KERNELS = 8  # that are worth a thread and a translation unit of their own


def load(device: Device, kernels: Mapping[str, str]) -> None:
    """Makes sure that the device has these kernels, which are given as sources by name."""
    names = sorted(kernels.keys() - device.functions.keys())
    if not names:
        return
    cuda = device.cupy.cuda
    try:
        nvrtc = cuda.nvrtc
        version = nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise GraphadError(f"CuPy cannot load NVRTC: {gist(error)}", INSTALL) from None

    def binary_for(share: list[str]) -> bytes:
        identity = repr((version, device.architecture, _OPTIONS, PRELUDE, share))
        key = "k" + hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()
        binary = cache.read(key)
        if binary is None:
            binary = compiled(nvrtc, (kernels[name] for name in share), device.architecture)
            cache.write(key, binary)
        return binary

    count = min(capacity.threads(), -(-len(names) // _LEAST_KERNELS))
    shares = [names[start::count] for start in range(count)]
    with ThreadPoolExecutor(count) as threads:
        binaries = list(threads.map(binary_for, shares))
    for share, binary in zip(shares, binaries, strict=True):
        module = cuda.Module()
        try:
            module.load(binary)
        except cuda.driver.CUDADriverError as error:
            message = f"CuPy cannot load graphad's kernels on this GPU: {gist(error)}"
            raise GraphadError(message, f"Update the NVIDIA driver. {INSTALL}") from None
        device.functions |= {name: module.get_function(name) for name in share}


def compiled(nvrtc: Any, sources: Iterable[str], architecture: int) -> bytes:
    """Machine code; or PTX, which the driver finishes, for a GPU that NVRTC does not know."""
    known = [each for each in nvrtc.getSupportedArchs() if each <= architecture]
    if not known:
        raise GraphadError(
            f"CuPy's NVRTC is too new for a GPU of compute capability {architecture / 10}",
            "Install graphad's extra 'cuda12' in place of 'cuda13'.",
        )
    is_known = architecture in known
    target = f"--gpu-architecture={'sm' if is_known else 'compute'}_{max(known)}"
    program = nvrtc.createProgram("\n".join([PRELUDE, *sources]), "graphad.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, target])
        return bytes((nvrtc.getCUBIN if is_known else nvrtc.getPTX)(program))
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)[:1000]
        raise GraphadError(f"CuPy's NVRTC cannot compile graphad's kernels:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)
