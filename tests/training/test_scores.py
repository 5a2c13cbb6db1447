"""Reported figures are the values on all the rows at once, however the rows are batched."""

import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphad as ga
from graphad.training.rows import Rows
from graphad.training.scoring import Scorer
from tests.distributed.threads import results_on_ranks

RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(37, 3)), "y": RANDOM.normal(100, 3, 37), "c": np.array([1, 2, 3])}
X, Y = DATA["x"], DATA["y"]
P = X @ DATA["c"]
CASES = {
    "sqrt(mean(square(p - y)))": np.sqrt(np.mean((P - Y) ** 2)),
    "max(abs(p - y))": np.abs(P - Y).max(),
    "min(p)": P.min(),
    "sum(p)": P.sum(),
    "1 - sum(square(p - y)) / sum(square(y - mean(y)))": 1 - np.mean((P - Y) ** 2) / Y.var(),
    "2 * sum((p > 0) & (y > 100)) / (sum(p > 0) + sum(y > 100))": (
        2 * ((P > 0) & (Y > 100)).sum() / ((P > 0).sum() + (Y > 100).sum())
    ),
    "sum(where(p > 4, y, 0)) / sum(p > 4)": Y[P > 4].mean(),
    "std(y)": Y.std(),
    "sort(p, axis=0)[batch // 2]": np.median(P),
    "mean(abs(p - sort(p, axis=0)[batch // 2]))": np.abs(P - np.median(P)).mean(),
    "mean((p - mean(p)) * (y - mean(y))) / (std(p) * std(y))": np.corrcoef(P, Y)[0, 1],
    "mean(((p - mean(p)) / std(p)) ** 3)": np.mean(((P - P.mean()) / P.std()) ** 3),
    "logsumexp(y * 10)": np.logaddexp.reduce(Y * 10),
    "log(sum(exp(y * 10)))": np.logaddexp.reduce(Y * 10),
    "mean(abs(p[1:] - p[:-1]))": np.abs(np.diff(P)).mean(),
    "sum(cumsum(p, axis=0) * y)": P.cumsum() @ Y,
    "sum(arange(batch) * p)": np.arange(37) @ P,
    "argmax(p)": P.argmax(),
    "max(reshape(x, [-1]))": X.max(),
    "mean(fixed_point(half, p, p=p, tol=1e-12))": 2 * P.mean(),
    "mean(cond(mean(y) > 0, up, down, p))": P.mean() + 1,
    "sum(c) + 0 * w": 6,
}
SPEC = """
dtype: float64
inputs: {x: [batch, 3], y: [batch], c: [3]}
params: {w: 1.0}
blocks:
  half(z, p): z / 2 + p
  pairs(p): mean(abs(p[:, none] - p), axis=1)
  up(p): p + 1
  down(p): p - 1
vertices:
  p: w * x @ c
  score: "%s"
"""


def scored(expression, batch, *world, backend="numpy"):
    model = ga.loads(SPEC % expression, backend=backend)
    return Scorer(model, ["score"], batch, *world).scores(Rows.of(model.graph, DATA))["score"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("expression", CASES)
def test_a_metric_has_its_value_on_all_the_rows(expression):
    found = [scored(expression, batch) for batch in (1, 4, 36, 37)]
    found += [scored(expression, 5, backend="native")]
    found += results_on_ranks(3, lambda world: scored(expression, 20, world))
    assert found == pytest.approx([CASES[expression]] * 8, rel=1e-7)


@pytest.mark.parametrize(
    "expression",
    [
        "mean(softmax(x @ transpose(x)) @ x)",
        "cross_entropy(x @ transpose(x), arange(batch))",
        "mean(abs(p[1:, none] - p))",
        "mean(attention(x[none], x[none], x[none]))",
        "mean(checkpoint(pairs, p))",
    ],
)
def test_what_pairs_rows_is_a_mean_over_batches(expression):
    model = ga.loads(SPEC % expression + "  peak: max(p)", backend="numpy")
    rows = Rows.of(model.graph, DATA)
    each = [model.run(batch.data(), "score")["score"] for batch in rows.batches(12)]
    expected = {"score": np.average(each, weights=[12, 12, 13]), "peak": P.max()}

    def scores(*world):
        return Scorer(model, ["score", "peak"], 12, *world).scores(rows)

    for found in (scores(), *results_on_ranks(4, scores)):
        assert found == pytest.approx(expected, rel=1e-9)


def test_a_run_reports_them_and_a_search_too():
    spec = """
    inputs: {x: [batch, 1]}
    vertices:
      guess: dense(x, 1)
      error: sum(square(guess))
      rms: sqrt(mean(square(x)))
      peak: max(x)
    outputs: [guess]
    loss: error
    train: {batch: 4, epochs: 1, metrics: [rms, peak]}
    """
    model, x = ga.loads(spec, backend="numpy"), np.repeat([0.1, 16], [28, 4])[:, None]
    found = ga.train(model, {"x": x}, plot=False).history[0]["training"]
    error = np.sum((x * model.params["guess.weight"] + model.params["guess.bias"]) ** 2)
    assert found == pytest.approx({"error": error, "rms": 5.65763, "peak": 16}, rel=1e-5)
    with ThreadPoolExecutor(1) as executor:
        options = {"population": 1, "generations": 1, "batch": 1, "validation": 0.9, "plot": False}
        found = ga.search(ga.loads(spec, backend="numpy"), {"x": x}, executor=executor, **options)
    assert found.validation["peak"] == 16


@pytest.mark.parametrize(
    "layer",
    [
        "relu(dense(x, 500))",
        "gru(x[:, :, None], 50)[:, -1]",
        "cumprod(tanh(dense(x, 100)), axis=1)",
    ],
)
def test_activations_are_held_for_one_batch_at_a_time(layer):
    vertices = {"p": f"dense({layer}, 1)[:, 0]", "a": "std(p)", "b": "sort(p, axis=0)[batch // 2]"}
    model = ga.loads(f"inputs: {{x: [batch, 3]}}\nvertices: {vertices}", backend="numpy")
    data = {"x": RANDOM.normal(size=(20_000, 3)).astype("float32")}
    tracemalloc.start()
    found = Scorer(model, ["a", "b"], 100).scores(Rows.of(model.graph, data))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3_000_000
    p = model.run(data, "p")["p"]
    assert found == pytest.approx({"a": p.std(), "b": np.sort(p)[10_000]}, rel=1e-4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("training", [False, True])
def test_predicting_in_batches_gives_what_all_the_rows_give(
    backend, training, monkeypatch, tmp_path
):
    spec = """
inputs: {x: [batch, 3]}
vertices:
  wide: dropout(relu(batchnorm(dense(x, 2000))), 0.2)
  y: dense(wide, 2)
  centred, spread: (y - mean(y, axis=0), std(y))
outputs: [y, centred, spread]
"""
    data = {"x": np.random.default_rng(0).normal(size=(3001, 3))}
    np.savez(tmp_path / "rows.npz", **data)
    expected = ga.loads(spec, backend="numpy").run(data, training=training)
    monkeypatch.setattr("graphad.distributed.all_rows._BATCH_BYTES", 1 << 21)
    model = ga.loads(spec, backend=backend)
    ga.predict(model, tmp_path / "rows.npz", training=training)  # which loads the libraries
    tracemalloc.start()
    found = ga.predict(ga.loads(spec, backend=backend), tmp_path / "rows.npz", training=training)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert training or peak < 3001 * 2000 * 4 / 2  # dropout numbers all the elements
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 0, 1e-4)


def test_an_error_in_a_batch_says_where_its_rows_start(monkeypatch):
    monkeypatch.setattr("graphad.distributed.all_rows._BATCH_BYTES", 1 << 16)
    spec = "inputs: {x: {shape: [batch], dtype: int}}\nvertices:\n  y: sum(embedding(x, 5, 999), 1)"
    with pytest.raises(ga.GraphadError) as caught:
        ga.predict(ga.loads(spec), {"x": np.where(np.arange(200) == 177, 5, 0)})
    assert sum(map(int, re.findall(r"row (\d+)", str(caught.value)))) == 177
