"""The real CuPy and NVRTC, neither of which needs a GPU for this."""

import functools
import importlib
import inspect
import os
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphad as ga
from benchmarks.workloads import WORKLOADS, seeded_data, spec_file
from graphad.backends.cuda import compiler, device
from tests.cuda import simulated
from tests.cuda.test_against_numpy import planned

pytestmark = pytest.mark.cuda
# What the stand-in's classes have for its own bookkeeping.
OWN = {"add", "flush", "__array_ufunc__"}
ATTRIBUTES = {
    "ndarray": ["data", "device", "dtype", "nbytes", "shape", "size"],
    "Device": ["id", "__enter__"],
    "MemoryPointer": ["ptr"],
}


@pytest.fixture(scope="module")
def real(cuda):
    if cuda != "simulated":
        pytest.skip("a real GPU compiles the kernels and calls CuPy itself")
    device.current()  # stays the simulated one
    with pytest.MonkeyPatch.context() as patch:
        for name in simulated.MODULES:
            patch.delitem(sys.modules, name)
        pytest.importorskip("cupy", reason="needs CuPy and NVRTC: make test-cuda")
        yield {name: importlib.import_module(name) for name in simulated.MODULES}


def _signature(function):
    """Cython leaves it in the first line of the documentation."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
        names = re.sub(r"[\w.]+ (\w+)", r"\1", re.sub(r": [\w.]+", "", listed))
        return inspect.signature(eval(f"lambda {re.sub(r'=[^,]+', '=None', names)}: 0"))


def _compare_call(ours, theirs, path):
    """The real one must take the arguments of the stand-in, under the same names."""
    if hasattr(ours, "keywords"):  # NumPy's function, which takes its arrays by position
        if not type(theirs).__name__.endswith("ufunc"):
            assert set(ours.keywords) <= _signature(theirs).parameters.keys(), path
        return
    given = [p for p in inspect.signature(ours).parameters.values() if p.name != "self"]
    signature = _signature(theirs)
    taken = [p for p in signature.parameters.values() if p.name != "self"]
    by_place = [p.name for p in given if p.kind is p.POSITIONAL_OR_KEYWORD]
    by_name = [p.name for p in given if p.kind is p.KEYWORD_ONLY]
    signature.replace(parameters=taken).bind(*by_place, **dict.fromkeys(by_name))
    if not any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in taken):
        assert by_place == [p.name for p in taken[: len(by_place)]], path


def _compare(ours, theirs, path):
    if isinstance(ours, types.SimpleNamespace):
        for name, member in vars(ours).items():
            _compare(member, getattr(theirs, name), f"{path}.{name}")
    elif isinstance(ours, int):
        assert ours == theirs, path
    elif not isinstance(ours, type):
        _compare_call(ours, theirs, path)
    elif issubclass(ours, Exception):
        assert issubclass(theirs, ours.__base__), path
    else:
        public = [name for name in vars(ours) if name[0] != "_" and name not in OWN]
        for name in [*public, *ATTRIBUTES.get(ours.__name__, [])]:
            assert hasattr(theirs, name), f"{path}.{name}"
        for name in (name for name in public if inspect.isfunction(getattr(ours, name))):
            _compare_call(getattr(ours, name), getattr(theirs, name), f"{path}.{name}")
        if ours.__name__ in ("Device", "Stream", "ndarray", "MemoryPointer", "UnownedMemory"):
            _compare_call(ours, theirs, path)


def test_the_stand_in_has_only_what_cupy_has(real):
    for name, module in simulated.MODULES.items():
        _compare(module, real[name], name)
    assert importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib


def test_without_a_driver_the_real_cupy_gives_a_short_error(real, monkeypatch):
    if real["cupy"].cuda.is_available():
        pytest.skip("there is a GPU")
    monkeypatch.setitem(sys.modules, "cupy", real["cupy"])
    with pytest.raises(ga.GraphadError, match=r"^CuPy (finds no|cannot use an) NVIDIA.*\n.*$"):
        device.current.__wrapped__()


def test_nvrtc_reports_what_it_cannot_compile(real):
    nvrtc = real["cupy"].cuda.nvrtc
    with pytest.raises(ga.GraphadError, match="no_such_function"):
        compiler.compiled(nvrtc, ["__global__ void k() { no_such_function(); }"], 90)
    with pytest.raises(ga.GraphadError, match="cuda12"):
        compiler.compiled(nvrtc, [], 35)
    assert b".target sm_" in compiler.compiled(nvrtc, [], 999)


def test_nvrtc_compiles_every_kernel(real):
    """Those of all the tests before this one, and of each benchmark's step at its full size."""

    def steps():
        for spec, batch, _ in WORKLOADS:
            model = ga.load(spec_file(spec), backend="cuda")
            data = seeded_data(spec, model.graph, batch)
            yield functools.partial(ga.Trainer(model, ga.optim.adam(1e-3)).step, data)

    kernels = list((simulated.kernels | planned(steps())).items())
    print(f"{len(kernels)} kernels")

    def check(share):
        binary = compiler.compiled(real["cupy"].cuda.nvrtc, dict(share).values(), 90)
        assert binary.startswith(b"\x7fELF") and all(name.encode() in binary for name, _ in share)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(check, [kernels[i : i + 100] for i in range(0, len(kernels), 100)]))
