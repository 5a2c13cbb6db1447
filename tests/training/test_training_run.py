"""`ga.train`: what it learns, which rows it shows the model, and what it leaves on the disk."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphad as ga

LINE = """
inputs: {x: [batch, 3], y: [batch, 1]}
vertices:
  guess: dense(x, 1)
  error: mse(guess, y)
  size: mean(y)
outputs: [guess]
loss: error
data: {standardize: [x], columns: {x: "*"}}
train:
  optimizer: adam(lr=0.1)
  epochs: 3
  batch: 8
  validation: 0.2
  metrics: [size]
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    x = np.random.default_rng(0).normal([100, 0, 0.1], [10, 1, 0], (50, 3))
    return {"x": x, "y": 0.2 * (x[:, :1] - 100) - x[:, 1:2]}


@pytest.fixture
def batches(monkeypatch):
    seen, step = [], ga.Trainer.step
    monkeypatch.setattr(ga.Trainer, "step", lambda self, b: seen.append(b) or step(self, b))
    return seen


def line(seed=0):
    return ga.loads(LINE, seed=seed, backend="numpy")


def test_it_fits_a_line_and_saves_a_model_that_takes_raw_data(data):
    run = ga.train(line(), data, epochs=60)
    assert run.validation["error"] < 1e-4
    saved = ga.load(run.out / "model.safetensors", backend="numpy")
    np.testing.assert_allclose(saved.run({"x": data["x"]})["guess"], data["y"], atol=0.02)
    lines = [json.loads(text) for text in (run.out / "metrics.jsonl").read_text().splitlines()]
    assert lines == run.history
    assert [each["epoch"] for each in lines] == list(range(1, 61))


def test_held_out_rows_touch_neither_steps_nor_statistics(data, batches):
    model = line()
    run = ga.train(model, data, epochs=2)
    first, second = (np.concatenate([b["x"] for b in part]) for part in (batches[:5], batches[5:]))
    assert len(np.unique(first, axis=0)) == 40
    assert first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist())
    np.testing.assert_allclose(model.params["x.mean"], first.mean(0), rtol=1e-5)
    np.testing.assert_allclose(model.params["x.scale"], [*first.std(0)[:2], 1], rtol=1e-5)
    held_out = ~np.isin(data["x"][:, 0].astype("float32"), first[:, 0])
    assert run.validation["size"] == pytest.approx(data["y"][held_out].mean(), rel=1e-5)


def test_a_trained_model_keeps_its_statistics(data):
    model = line()
    ga.train(model, data)
    mean = model.params["x.mean"].copy()
    ga.train(model, data | {"x": data["x"] + 5})
    np.testing.assert_equal(model.params["x.mean"], mean)


def test_the_seed_decides_the_run(data):
    first, again, other = (ga.train(line(seed), data) for seed in (1, 1, 2))
    assert first.history == again.history
    assert first.validation["size"] != other.validation["size"]
    assert [run.out for run in (first, again)] == [Path("runs/model"), Path("runs/model-2")]


def test_the_best_model_is_that_of_the_lowest_validation_loss(data):
    run = ga.train(line(), data, optimizer=ga.optim.adam(lr=2.0), epochs=4)
    losses = [each["validation"]["error"] for each in run.history]
    assert run.best_epoch == np.argmin(losses) + 1 < 4
    shorter = line()
    ga.train(shorter, data, optimizer=ga.optim.adam(lr=2.0), epochs=run.best_epoch)
    np.testing.assert_equal(dict(ga.load(run.out / "best.safetensors").params), {**shorter.params})


def test_a_last_row_joins_the_batch_before_and_other_inputs_stay_whole(batches):
    x, weights = ga.input("x", ["batch", 2]), ga.input("weights", [2])
    model = ga.Model(ga.Graph(loss=ga.mean(ga.batchnorm(x) ** 2 * weights)), backend="numpy")
    run = ga.train(model, {"x": np.arange(18).reshape(9, 2), "weights": [1, 2]}, batch=4, epochs=1)
    assert [(len(each["x"]), len(each["weights"])) for each in batches] == [(4, 2), (5, 2)]
    assert run.validation == {}
    assert list(run.history[0]["training"]) == ["loss"]


def test_a_model_without_inputs_takes_one_step_an_epoch():
    model = ga.Model(ga.Graph(loss=(ga.param("w", 1.0) - 3) ** 2), backend="numpy")
    ga.train(model, optimizer=ga.optim.sgd(lr=0.25), epochs=2)
    assert model.params["w"] == 2.5


def test_divergence_keeps_the_last_good_model():
    model = ga.Model(ga.Graph(loss=ga.sqrt(ga.param("w", 4.0))), backend="numpy")
    with pytest.raises(ga.GraphadError, match="stopped in epoch 2: the loss became nan"):
        ga.train(model, optimizer=ga.optim.sgd(lr=12), out="run")
    assert model.params["w"] == ga.load("run/model.safetensors").params["w"] == 1


def test_an_interrupted_run_saves_its_last_whole_epoch(data, monkeypatch):
    whole, step = line(), ga.Trainer.step
    ga.train(whole, data, epochs=2)

    def interrupted(self, batch):
        if self.steps == 13:
            raise KeyboardInterrupt
        return step(self, batch)

    monkeypatch.setattr(ga.Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ga.train(line(), data, out="run")
    np.testing.assert_equal(dict(ga.load("run/model.safetensors").params), dict(whole.params))


def test_a_run_is_replaced_only_on_request(data):
    metrics = ga.train(line(), data, out="run").out / "metrics.jsonl"
    with pytest.raises(ga.GraphadError, match="already holds a run"):
        ga.train(line(), data, out="run")
    assert len(metrics.read_text().splitlines()) == 3
    ga.train(line(), data, out="run", epochs=1, overwrite=True)
    assert len(metrics.read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "'epochs' must be a whole number"),
        ({"batch": 2.5}, "'batch' must be a whole number"),
        ({"validation": 20}, "share of the rows"),
        ({"validation": 0.999}, "none of the 50 rows"),
        ({"metrics": ["guess"]}, "'guess' is not one number"),
        ({"metrics": ["sise"]}, "Did you mean 'size'"),
        ({"optimizer": {"name": "adamm"}}, "no optimiser 'adamm'"),
        ({"optimizer": {"name": "sgd", "arguments": {"rate": 1}}}, "no argument 'rate'"),
        ({"data": None}, "no data for the input"),
        ({"data": {"x": np.ones((4, 3)), "y": np.ones((5, 1))}}, "has batch = 4"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(data, options, message):
    with pytest.raises(ga.GraphadError, match=message):
        ga.train(line(), **{"data": data, **options})
    assert not Path("runs").exists()
