"""The compile driver: its stages, which program a call starts with, and composites."""

import pickle

import numpy as np
import pytest

import graphad as ga
from graphad.backends.native.executable import Executable
from graphad.backends.reference import NumPy
from graphad.ir.function import every_node
from graphad.ir.rules import Family
from graphad.model import computations, jit

# The slope of the root is infinite at 0, where `where` discards it.
MASKED = """
inputs: {x: [batch]}
params: {w: 2.0}
vertices:
  loss: sum(where(x > 0, sqrt(x * w), 0))
loss: loss
"""
NEEDS_MASKS, ORDINARY = {"x": np.array([0.0, 2.0])}, {"x": np.array([1.0, 2.0])}


def gradient_of(model, backend):
    computation = computations.value_and_gradients(model.graph, None, None, ())
    return jit.Jitted(model.graph, computation, model.params, training=True, backend=backend)


@pytest.fixture
def runs(monkeypatch):
    """The native programs that have been run."""
    found, call = [], Executable.__call__
    monkeypatch.setattr(Executable, "__call__", lambda self, x: found.append(self) or call(self, x))
    return found


def test_each_stage_prints_and_the_later_ones_are_kept():
    jitted, shapes = gradient_of(ga.loads(MASKED), "native"), ((2,),)
    assert "mark(" in str(jitted.trace(shapes))
    program = str(jitted.simplify(shapes))
    assert "sqrt(" in program and "# loss, backward" in program and "mark(" not in program
    assert "LoopNest(" in str(jitted.compile(shapes))
    assert jitted.compile(shapes) is jitted.compile(shapes)
    assert jitted.compile(shapes).source is jitted.simplify(shapes)


def test_a_call_that_needs_masks_runs_one_program_from_the_second_on(runs):
    model = ga.loads(MASKED, backend="native")
    for _ in range(10):
        assert model.value_and_grad(NEEDS_MASKS)[1]["w"] == pytest.approx(0.5)
    assert len(runs) == 11 and len(set(runs[1:])) == 1


def test_masks_that_one_batch_brought_are_dropped_again(runs, monkeypatch):
    monkeypatch.setattr(jit, "_RETRY_PLAIN", 4)
    trainer = ga.Trainer(ga.loads(MASKED, backend="native"), ga.optim.sgd(lr=0.01))
    for batch in [NEEDS_MASKS, *[ORDINARY] * 6]:
        trainer.step(batch)
    plain, masked = runs[:2]
    assert runs[2:] == [masked] * 3 + [plain] * 3


def test_a_restored_trainer_starts_with_the_same_program(runs):
    trainer = ga.Trainer(ga.loads(MASKED, backend="native"), ga.optim.sgd(lr=0.01))
    trainer.step(NEEDS_MASKS)
    restored = pickle.loads(pickle.dumps(trainer))
    runs.clear()
    restored.step(NEEDS_MASKS)
    assert len(runs) == 1


LAYERS = """
dtype: float64
inputs: {x: [batch, 8, 8]}
vertices:
  h: layernorm(dense(x, 8))
  a: attention(h, h, dense(h, 8), heads=2, causal=true, mask=x > -1)
  loss: sum(sin(batchnorm(a)))
loss: loss
"""


def test_composites_stay_whole_only_for_a_back_end_that_wants_them(monkeypatch):
    data = {"x": np.random.default_rng(0).normal(size=(3, 8, 8))}

    def composites_and_results():
        model = ga.loads(LAYERS, backend="numpy")
        function = gradient_of(model, "numpy").simplify(((3, 8, 8),)).program.function
        whole = [n.prim.name for n in every_node(function) if n.prim.family is Family.COMPOSITE]
        value, gradients = model.value_and_grad(data, training=True, step=0)
        hessian = model.hessian(data, "h.0.bias", training=True, step=0)["h.0.bias"]
        return whole, [value, *gradients.values(), *hessian.values()]

    whole, expected = composites_and_results()
    assert not whole
    monkeypatch.setattr(NumPy, "keeps_whole", lambda self, composite: True)
    whole, found = composites_and_results()
    assert whole == ["standardize", "attend", "standardize", "attend_backward"]
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-9, 1e-11)
