"""A standardised input whose statistics are not set yet, or are applied twice."""

import numpy as np
import pytest

import graphad as ga

INPUTS = "inputs: {x: [batch, 1]}\ndata: {standardize: [x]}\n"
SPEC = INPUTS + "vertices: {h: 'tanh(dense(x, 2))', error: mean(h ** 2)}\noutputs: [h]\nloss: error"
DATA = {"x": np.array([[4000.0], [5000.0], [4500.0]])}


def test_gradcheck_looks_where_training_would_start():
    """On the raw data every unit is saturated, and any rule would pass."""
    seen = []

    @ga.external
    def spy(x):
        seen.append(abs(x).max())
        return x

    spy.reverse(lambda dy, y, x: 2 * dy)
    model = ga.loads(SPEC.replace("dense(x, 2)", "spy(dense(x, 2))"))
    assert not ga.gradcheck(model, DATA).ok
    assert max(seen) < 10
    assert model.params["x.scale"] == 1


def test_a_trainer_says_that_it_does_not_standardise():
    model = ga.loads(SPEC)
    with pytest.warns(ga.GraphadWarning, match="takes it raw"):
        ga.Trainer(model, ga.optim.sgd()).step(DATA)
    model.params["x.mean"] = [4500]
    ga.Trainer(model, ga.optim.sgd()).step(DATA)


def test_a_trained_block_takes_raw_data(tmp_path):
    model = ga.loads(SPEC)
    outer = tmp_path / "outer.yaml"
    outer.write_text(INPUTS + "models: {old: old.safetensors}\nvertices: {y: old(x)}")
    model.save(tmp_path / "old.safetensors")
    ga.load(outer)
    model.params["x.mean"] = [4500]
    model.save(tmp_path / "old.safetensors")
    with pytest.warns(ga.GraphadWarning, match="'x' is standardised twice"):
        ga.load(outer)
