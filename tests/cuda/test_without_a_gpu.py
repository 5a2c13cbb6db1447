"""What needs neither CuPy nor a compiler."""

import sys

import pytest

import graphad as ga
import graphad.ops  # defines every primitive
from graphad.backends.cuda import device, elementary, library
from graphad.ir.node import PRIMITIVES
from graphad.ir.rules import Family
from tests.cuda import simulated


def _failing(status):
    def count():
        raise simulated.CUDARuntimeError(status)

    return count


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (None, "needs CuPy.*\nInstall graphad's extra 'cuda12' or 'cuda13'"),
        (_failing(35), "CuPy finds no NVIDIA driver.*\nInstall or update the driver"),
        (_failing(100), "CuPy cannot use an NVIDIA GPU.*\nCheck nvidia-smi"),
        (lambda: 0, "CuPy finds no NVIDIA GPU\nCheck nvidia-smi"),
    ],
)
def test_it_never_falls_back_to_the_cpu(count, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", count and simulated.cupy)
    monkeypatch.setattr(simulated.cupy.cuda.runtime, "getDeviceCount", count)
    device.current.cache_clear()
    with pytest.raises(ga.GraphadError, match=message):
        ga.Model(ga.Graph([ga.input("x", [2])]), backend="cuda")


def test_no_arithmetic_is_left_to_the_host():
    numeric = [p for p in PRIMITIVES.values() if p.family in (Family.POINTWISE, Family.MATRIX)]
    numeric = [p for p in numeric if not p.keeps_complex]  # the planner makes those views of reals
    assert [
        p for p in numeric if not elementary.FUNCTIONS.has_rule(p) and p.name not in library.RULES
    ] == []
