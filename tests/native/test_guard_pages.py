"""Generated kernels touch nothing outside their buffers. `guards.py` says how that is seen."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphad.backends import native

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no mprotect")
NOT_IN_PLANS = {"graphad.backends.native.timing._multiply_adds"}


def survived(*arguments):
    command = [sys.executable, "-m", "tests.native.guarded_cases", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"status {done.returncode} in {lines[-1:]}\n{done.stderr}"
    return lines


def generators():
    """The functions that write a kernel for a target."""
    for found in pkgutil.iter_modules(native.__path__, f"{native.__name__}."):
        for name, f in inspect.getmembers(importlib.import_module(found.name), inspect.isfunction):
            types = f.__annotations__
            if f.__module__ == found.name and "target" in types and types["return"] == "str":
                yield f"{found.name}.{name}"


def test_every_kind_of_kernel():
    used = set(survived("every_kernel")[-1].split())
    assert used == {*generators(), "tiny_loops"} - NOT_IN_PLANS


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases", ["edges", "other_machines", "bad_indices", "optimizers", "catalogue 0 3"]
)
def test_odd_shapes(cases):
    assert len(survived(*cases.split())) > 10


@pytest.mark.slow
def test_a_kernel_that_strays_by_one_byte_is_caught():
    fates = {tuple(line.split()[:3]): line.split()[3] for line in survived("trespassers")}
    assert len(fates) == 6 * 3 * 2
    for (kind, where, access), fate in fates.items():
        is_allowed = where == "in" and (access == "read" or kind in ("arena", "output", "scratch"))
        assert fate == ("fine" if is_allowed else "fault"), (kind, where, access)
