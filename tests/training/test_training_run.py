"""`ga.train`: what it learns, which rows it shows the model, and what it leaves on the disk."""

import functools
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
    monkeypatch.setattr(ga.Trainer, "step", lambda self, b, hooks: seen.append(b) or step(self, b))
    return seen


train = functools.partial(ga.train, plot=False)


def line(seed=0):
    return ga.loads(LINE, seed=seed, backend="numpy")


def test_it_fits_a_line_and_saves_a_model_that_takes_raw_data(data):
    run = train(line(), data, epochs=60)
    assert run.validation["error"] < 1e-4
    saved = ga.load(run.out / "model.safetensors", backend="numpy")
    np.testing.assert_allclose(saved.run({"x": data["x"]})["guess"], data["y"], atol=0.02)
    lines = [json.loads(text) for text in (run.out / "metrics.jsonl").read_text().splitlines()]
    assert lines == run.history
    assert [each["epoch"] for each in lines] == list(range(1, 61))


def test_held_out_rows_touch_neither_steps_nor_statistics(data, batches):
    model = line()
    run = train(model, data, epochs=2)
    first, second = (np.concatenate([b["x"] for b in part]) for part in (batches[:5], batches[5:]))
    assert len(np.unique(first, axis=0)) == 40
    assert first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist())
    np.testing.assert_allclose(model.params["x.mean"], first.mean(0), rtol=1e-5)
    np.testing.assert_allclose(model.params["x.scale"], [*first.std(0)[:2], 1], rtol=1e-5)
    held_out = ~np.isin(data["x"][:, 0], first[:, 0])
    assert run.validation["size"] == pytest.approx(data["y"][held_out].mean(), rel=1e-5)


def test_a_trained_model_keeps_its_statistics(data):
    model = line()
    train(model, data)
    mean = model.params["x.mean"].copy()
    train(model, data | {"x": data["x"] + 5})
    np.testing.assert_equal(model.params["x.mean"], mean)


def test_the_seed_decides_the_run(data):
    first, again, other = (train(line(seed), data) for seed in (1, 1, 2))
    assert first.history == again.history
    assert first.validation["size"] != other.validation["size"]
    assert [run.out for run in (first, again)] == [Path("runs/model"), Path("runs/model-2")]


def test_the_best_model_is_that_of_the_lowest_validation_loss(data):
    run = train(line(), data, optimizer=ga.optim.adam(lr=2.0), epochs=4)
    losses = [each["validation"]["error"] for each in run.history]
    assert run.best_epoch == np.argmin(losses) + 1 < 4
    shorter = line()
    train(shorter, data, optimizer=ga.optim.adam(lr=2.0), epochs=run.best_epoch)
    np.testing.assert_equal(dict(ga.load(run.out / "best.safetensors").params), {**shorter.params})


def test_a_last_row_joins_the_batch_before_and_other_inputs_stay_whole(batches):
    x, weights = ga.input("x", ["batch", 2]), ga.input("weights", [2])
    model = ga.Model(ga.Graph(loss=ga.mean(ga.batchnorm(x) ** 2 * weights)), backend="numpy")
    run = train(model, {"x": np.arange(18).reshape(9, 2), "weights": [1, 2]}, batch=4, epochs=1)
    assert [(len(each["x"]), len(each["weights"])) for each in batches] == [(4, 2), (5, 2)]
    assert run.validation == {}
    assert list(run.history[0]["training"]) == ["loss"]


def test_a_model_without_inputs_takes_one_step_an_epoch():
    model = ga.Model(ga.Graph(loss=(ga.param("w", 1.0) - 3) ** 2), backend="numpy")
    train(model, optimizer=ga.optim.sgd(lr=0.25), epochs=2)
    assert model.params["w"] == 2.5


def test_divergence_keeps_the_last_good_model():
    model = ga.Model(ga.Graph(loss=ga.sqrt(ga.param("w", 4.0))), backend="numpy")
    with pytest.raises(
        ga.GraphadError, match="epoch 2: the loss is not finite; it starts at 'loss', where sqrt"
    ):
        train(model, optimizer=ga.optim.sgd(lr=12), out="run")
    assert model.params["w"] == ga.load("run/model.safetensors").params["w"] == 1


def test_a_validation_loss_that_is_not_finite_names_its_vertex():
    w = ga.param("w", 4.0)
    model = ga.Model(ga.Graph(loss=ga.log(w, name="inner") * 2), backend="numpy")
    with pytest.raises(ga.GraphadError, match="starts at 'inner', where log gives nan"):
        train(model, optimizer=ga.optim.sgd(lr=10))
    assert model.params["w"] == 4


def test_patience_stops_the_run_and_the_monitor_chooses_the_best(data):
    run = train(line(), data, monitor="max(error)", patience=2, epochs=50)
    assert (run.best_epoch, len(run.history), run.stopped_early) == (1, 3, True)
    assert train(line(), data, out=run.out, resume=True).history == run.history


def test_gradient_norms_are_those_of_the_epochs_steps(data, batches):
    model = line()
    run = train(model, data, optimizer=ga.optim.sgd(lr=0), epochs=2)
    found = [model.value_and_grad(batch)[1] for batch in batches[5:]]
    expected = {k: np.sqrt(np.mean([np.sum(each[k] ** 2) for each in found])) for k in found[0]}
    assert run.history[1]["gradient_norms"] == pytest.approx(expected, rel=1e-5)


def test_rows_keep_their_order_without_shuffling(data, batches):
    train(line(), data, shuffle=False, validation=0, epochs=1)
    np.testing.assert_allclose(np.concatenate([each["y"] for each in batches]), data["y"], 1e-6)


def test_encodings_come_from_the_training_rows_and_stay_with_the_model(batches):
    spec = LINE.replace("{x: [batch, 3]", "{x: [batch, 4]").replace(
        "data: {", "data: {missing: mean, "
    )
    model = ga.loads(spec, backend="numpy")
    rows = [f"{2**i if i % 3 else ''},{'rare' if i == 7 else 'uv'[i % 2]},{i}" for i in range(12)]
    Path("old.csv").write_text("\n".join(["a,kind,y", *rows]))
    run = train(model, "old.csv", validation=0.7, epochs=1)
    seen = batches[0]["y"].ravel()
    assert len(seen) == 4
    assert 7 in seen
    Path("new.csv").write_text("kind,a\nv,NA\n")
    for known in (model, ga.load(run.out / "model.safetensors")):
        x = ga.load_data(known, "new.csv", outputs="guess")["x"]
        np.testing.assert_allclose(x, [[np.mean([2**i for i in seen if i % 3]), 0, 0, 1]])
    Path("new.csv").write_text("kind,a\nv,tall\n")
    with pytest.raises(ga.GraphadError, match="row 2, column 'a': 'tall' is not a number"):
        ga.predict(model, "new.csv")


def test_it_draws_the_curves(data):
    run = ga.train(line(), data)
    assert (run.out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_is_replaced_only_on_request(data):
    metrics = train(line(), data, out="run").out / "metrics.jsonl"
    with pytest.raises(ga.GraphadError, match="already holds a run"):
        train(line(), data, out="run")
    assert len(metrics.read_text().splitlines()) == 3
    train(line(), data, out="run", epochs=1, overwrite=True)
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
        ({"monitor": "size"}, "should be low or high"),
        ({"hooks": [ga.Hook(print, match="gess")]}, "Did you mean 'guess'"),
        ({"data": None}, "no data for the input"),
        ({"data": {"x": np.ones((4, 3)), "y": np.ones((5, 1))}}, "has batch = 4"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(data, options, message):
    with pytest.raises(ga.GraphadError, match=message):
        train(line(), **{"data": data, **options})
    assert not Path("runs").exists()


def test_mapped_arrays_train_as_loaded_ones_do(data):
    Path("data").mkdir()
    for name, array in data.items():
        np.save(f"data/{name}.npy", np.asfortranarray(array))
    assert train(line(), "data").history == train(line(), data).history
