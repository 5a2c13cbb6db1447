"""LLVM text to addresses of machine code, through llvmlite and a cache on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from graphad.backends.native import cache
from graphad.errors import GraphadError
from graphad.ir.primitives import random

try:
    import llvmlite
    import llvmlite.binding as llvm
except ImportError:
    raise GraphadError(
        "native code needs llvmlite, which has no wheel for some systems, such as Intel Macs",
        "Install it with `conda install -c conda-forge llvmlite`, or use the back end 'numpy'.",
    ) from None


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise GraphadError(f"this system forbids compiled code: {error}", "Use NumPy.") from None
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems, and then goes by the CPU's name
        features = ""
    triple, has = llvm.get_process_triple(), set(features.split(","))
    width = 64 if "+avx512f" in has else 32 if "+avx2" in has else 16
    registers = 32 if width == 64 or triple.startswith(("aarch64", "arm64")) else 16
    return Target(triple, llvm.get_host_cpu_name(), features, width, registers)


def object_code(text: str, target: Target) -> bytes:
    """The generators emit SSA that needs no IR passes, which would triple the time."""
    module = llvm.parse_assembly(text)
    module.triple = target.triple
    module.verify()
    code: bytes = _machine(target).emit_object(module)
    return code


def _new_machine(target: Target) -> Any:
    chosen = llvm.Target.from_triple(target.triple)
    return chosen.create_target_machine(target.cpu, target.features, opt=2, jit=True)


_machine = functools.cache(_new_machine)
_lock = threading.RLock()
_addresses: dict[object, int] = {}
_loaded: dict[str, int] = {}

if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # workers may run while Python exits
    return engine


class Address(int):
    """Of a function. It pickles as the call that finds that function in another process."""

    _origin: tuple[Callable[..., int], tuple[Any, ...]]

    def __new__(cls, value: int, find: Callable[..., int], *args: Any) -> Address:
        address = super().__new__(cls, value)
        address._origin = find, args
        return address

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin


def kernel(generate: Callable[..., str], *variant: Any) -> int:
    """The address of the function `@entry` in the text that `generate(target, *variant)` gives."""
    target = host()
    key = (generate, target, *variant)
    address = _addresses.get(key)
    if address is None:
        # Writing the text takes longer than loading its code, so the cache goes by its recipe.
        recipe = f"{generate.__module__}.{generate.__name__} {variant}"
        address = _addresses[key] = address_of(lambda: generate(target, *variant), recipe)
    return address


@functools.cache
def _generators() -> str:
    """A hash of all the source that decides what a recipe gives."""
    return cache.source_hash([*sorted(Path(__file__).parent.glob("*.py")), Path(random.__file__)])


def machine() -> str:
    """All else that decides what code a text gives."""
    return f"{llvmlite.__version__} {host()}"


def address_of(write: Callable[[], str], recipe: str) -> int:
    digest = hashlib.blake2b(f"{_generators()} {machine()} {recipe}".encode(), digest_size=16)
    return _named(f"k{digest.hexdigest()}", write)


def _named(name: str, write: Callable[[], str] | None = None) -> int:
    with _lock:
        if name not in _loaded:
            entry = cache.read(name)
            if entry is None:
                if write is None:
                    raise FileNotFoundError(name)
                text = write().replace("@entry(", f"@{name}(")
                needs = re.findall(r"^declare \S+ @(\w+)\(", text, re.MULTILINE)
                entry = " ".join(needs).encode() + b"\n" + object_code(text, host())
                cache.write(name, entry)
            symbols, _, code = entry.partition(b"\n")
            for symbol in symbols.decode().split():
                _provide(symbol)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _loaded[name] = Address(_engine().get_function_address(name), _named, name)
        return _loaded[name]


@functools.cache
def _provide(symbol: str) -> None:
    """LLVM aborts the process on a symbol that it cannot find, so each is looked up here first."""
    function = getattr(ctypes.pythonapi, symbol, None) or getattr(_c_math(), symbol, None)
    if function is None:
        raise GraphadError(f"this system's C library lacks {symbol}", "Use the NumPy back end.")
    llvm.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)


@functools.cache
def _c_math() -> ctypes.CDLL:
    import ctypes.util

    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))
