"""One plan for many shapes, and plans on disk."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import graphad as ga
from graphad.backends.native import assembly
from graphad.model import shapes
from tests.native.guards import guarded
from tests.ops.cases import CASES
from tests.ops.test_catalogue import TOLERANCE, assert_close
from tests.ops.trial import Trial

ENCODER = """
inputs:
  ids: {shape: [batch, time], dtype: int}
  label: {shape: [batch], dtype: int}
params: {position: {shape: [300, 12], init: normal}}
vertices:
  x: layernorm(embedding(ids, 20, 12) + position[:time])
  mixed: x + dense(attention(x, x, x, heads=2, mask=(ids > 0)[:, none], dropout=0.1), 12)
  memory: gru(dropout(gelu(mixed), 0.1), 5)
  error: cross_entropy(dense(mean(memory, axis=1), 3), label)
loss: error
"""
GRAPH_NETWORK = """
inputs:
  x: [nodes, 3]
  edge: {shape: [2, edges], dtype: int}
vertices:
  message: tanh(dense(concatenate([x[edge[0]], x[edge[1]] - x[edge[0]]], axis=1), 20))
  h: scatter_add(zeros([nodes, 20]), edge[1], message) / nodes
  error: mean(square(conv1d(transpose(h)[none], 4, 2, stride=2))) + std(x[1:] @ transpose(x))
loss: error
"""


def sentences(rng, batch=None, time=None):
    batch, time = batch or rng.integers(2, 9), time or rng.integers(2, 200)
    return {"ids": rng.integers(0, 20, (batch, time)), "label": rng.integers(0, 3, batch)}


def a_graph(rng):
    nodes = rng.integers(100, 400)
    return {
        "x": rng.normal(size=(nodes, 3)),
        "edge": rng.integers(0, nodes, (2, rng.integers(900, 3000))),
    }


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The programs that are planned from now on."""
    programs, plan = [], assembly.plan
    monkeypatch.setattr(assembly, "plan", lambda *args: programs.append(args[0]) or plan(*args))
    monkeypatch.setattr("graphad.backends.native.plans.name_of", lambda program: "")
    return programs


@pytest.mark.parametrize(
    ("spec", "draw"), [(ENCODER, sentences), (GRAPH_NETWORK, a_graph)], ids=["text", "graphs"]
)
def test_few_plans_serve_many_shapes(spec, draw, planned):
    native, plain = (ga.loads(spec, backend=backend) for backend in ("native", "numpy"))
    rng = np.random.default_rng(0)
    for step in range(15):
        data = draw(rng)
        with guarded():
            value, gradients = native.value_and_grad(data, training=True, step=step)
        expected = plain.value_and_grad(data, training=True, step=step)
        assert value == pytest.approx(expected[0], 1e-5)
        for path, gradient in expected[1].items():
            np.testing.assert_allclose(gradients[path], gradient, 0, 1e-4 * abs(gradient).max())
    assert len(planned) <= 4 + 3  # the first shape is planned for each way to guard it


def test_a_shape_that_keeps_coming_gets_its_own_plan(planned):
    model, rng = ga.loads(ENCODER, backend="native"), np.random.default_rng(0)
    for time in [20, 30, *[40] * (shapes._OFTEN - 1)]:
        model.run(sentences(rng, 4, time))
    assert len(planned) == 2
    model.run(sentences(rng, 4, 40))
    assert len(planned) == 3


def test_errors_are_those_of_the_shape():
    model, rng = ga.loads(ENCODER, backend="native"), np.random.default_rng(0)
    for time in 100, 120, 130:
        model.run(sentences(rng, 4, time))
    with pytest.raises(ga.GraphadError, match=r"vertex 'x'.*\(4, 301, 12\)"):
        model.run(sentences(rng, 4, 301))
    wrong = sentences(rng, 4, 77)
    wrong["ids"][2, 5] = 20
    with pytest.raises(ga.GraphadError, match="the id 20 in row 2"):
        model.run(wrong)


@pytest.mark.parametrize(
    "expression",
    [
        "x[:5]",
        "x[-7:-2]",
        "x[3:9:2]",
        "x[::-3]",
        "x[n - 6:]",
        "x[:n - 6]",
        "x[4]",
        "roll(x, 2)",
        "x[:n // 2] * n",
        "diff(x)",
        "cumsum(sort(x))",
        "median(x)",
        "arange(n - 4)",
        "x[:, none] * x",
        "pad(x, 2)[1:n]",
        "linspace(0, 1, n)",
        "tril(outer(x, x))",
        "var(x, ddof=3)",
        "tile(x, 2)[n - 1:]",
        "solve(outer(x, x) + eye(n), x)",
        "cumsum(w, axis=0)[:n]",
        "sin(tile(w, [2, 1])[16:][n:])[:, none] * x[:, none]",
        "x * where(n - 9, 1, 0) + cast(n - 33, bool)",
        "x * (100 // (n - 9))",
    ],
)
def test_sizes_that_change_what_an_op_does(expression):
    spec = f"""
inputs: {{x: [n]}}
params: {{w: {{shape: [40, 500], init: normal}}}}
vertices:
  y: {expression}
  total: sum(x)
"""
    native, plain = (ga.loads(spec, backend=backend) for backend in ("native", "numpy"))

    def outcome(model, x):
        try:
            with guarded():
                return model.run({"x": x}, ["y", "total"])["y"]
        except ga.GraphadError as error:
            return np.array(len(str(error)))

    for n in 20, 12, 33, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 64, 10:
        x = np.random.default_rng(n).normal(size=n)
        np.testing.assert_allclose(outcome(native, x), outcome(plain, x), 0, 1e-4, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case.has_batch][::3], ids=str)
def test_the_catalogue_with_a_symbol_for_the_batch(case, monkeypatch):
    monkeypatch.setattr(shapes.ShapeHistory, "has_own_plan", lambda *_: False)
    monkeypatch.setattr(shapes.ShapeHistory, "_changed", lambda *_: ["batch"])
    model = None
    for batch in 5, 19, 2:
        trial = Trial(case, "numpy", "float64", batch=batch)
        expected = trial.run()
        trial.model = model = model or ga.Model(trial.model.graph, backend="native")
        for name, array in trial.run().items():
            assert_close(
                array,
                expected[name],
                100 * TOLERANCE["float32" if array.dtype == "float32" else "float64"],
                name,
            )


def test_training_on_changing_shapes_resumes_bit_for_bit(monkeypatch):
    monkeypatch.setattr(shapes, "_OFTEN", 3)
    rng = np.random.default_rng(1)
    batches = [sentences(rng, 4, time) for time in (9, 70, 31, 31, 290, 31, 9, 31, 150, 70)]
    trainer, saved = ga.Trainer(ga.loads(ENCODER), ga.optim.adam(0.01)), []
    for batch in batches:
        saved.append(pickle.dumps(trainer))
        trainer.step(batch)
    for start in 1, 4:
        resumed = pickle.loads(saved[start])
        for batch in batches[start:]:
            resumed.step(batch)
        for path, array in trainer.model.params.items():
            np.testing.assert_array_equal(resumed.model.params[path], array)


def test_a_plan_on_disk_keeps_to_its_own_guards(monkeypatch, tmp_path):
    monkeypatch.setattr("graphad.backends.native.plans._NODES", range(10_000))
    for skipped in 100, 50:  # the two agree where both slices are empty
        spec = f"inputs: {{x: [n]}}\nvertices:\n  y: sum(x) + sum(x[{skipped}:])"
        model = ga.loads(spec, backend="native")
        for n in 20, 30, 70:
            assert model.run({"x": np.ones(n)})["y"] == n + max(n - skipped, 0)


SECOND_PROCESS = """
import sys
import numpy as np
import graphad as ga

model = ga.loads(sys.argv[1], backend=sys.argv[2])
data = {"ids": np.arange(40).reshape(2, 20) % 20, "label": np.array([0, 2])}
print(repr(model.value_and_grad(data)[1]["position"].sum()))
print([f"graphad.backends.native.{x}" in sys.modules for x in ("executable", "assembly")])
try:
    model.value_and_grad(data | {"label": np.array([0, 3])})
except ga.GraphadError as error:
    print(error.message)
"""


@pytest.mark.slow
def test_a_second_process_takes_the_plan_from_the_disk(tmp_path):
    def run(backend):
        command = [sys.executable, "-c", SECOND_PROCESS, ENCODER, backend]
        environment = os.environ | {"GRAPHAD_CACHE": str(tmp_path)}
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    total, modules, error = run("native")
    assert modules == "[True, True]"
    assert "the label 3 in row 1" in error
    assert run("auto") == [total, "[True, False]", error]
    next(tmp_path.glob("k*.kernel")).unlink()
    assert run("native")[::2] == [total, error]
