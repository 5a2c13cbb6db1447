"""Complex inputs, parameters and results. The catalogue has the ops themselves."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
SPEC = """
dtype: float64
inputs:
  x: {shape: [batch, 3], dtype: complex}
  seen: {shape: [batch], dtype: complex}
params:
  w: {shape: [3], init: normal, dtype: complex}
  b: 0.5 - 1j
vertices:
  y: x @ w + exp(b)
  error: mean(abs(y - seen) ** 2)
outputs: [y]
loss: error
"""
TRUTH = {"w": np.array([1 + 2j, -1j, 0.5]), "b": np.array(0.3 - 0.4j)}


def made_data(rows=40, noise=0.0):
    real, imag = np.random.default_rng(0).normal(size=(2, rows, 4))
    z = real + 1j * imag
    return {"x": z[:, :3], "seen": z[:, :3] @ TRUTH["w"] + np.exp(TRUTH["b"]) + noise * z[:, 3]}


def in_pytorch(params):
    tensors = {path: torch.tensor(np.array(x), requires_grad=True) for path, x in params.items()}
    x, seen = map(torch.tensor, made_data().values())
    return tensors, lambda: ((x @ tensors["w"] + tensors["b"].exp() - seen).abs() ** 2).mean()


@backends
def test_gradients_follow_pytorchs_convention(backend):
    model = ga.loads(SPEC, backend=backend)
    tensors, loss = in_pytorch(model.params)
    loss().backward()
    for path, gradient in model.value_and_grad(made_data())[1].items():
        np.testing.assert_allclose(gradient, tensors[path].grad.numpy(), 1e-12, strict=True)


@backends
def test_complex_results(backend):
    found = ga.loads(SPEC, params=TRUTH, backend=backend).run(made_data())["y"]
    np.testing.assert_allclose(found, made_data()["seen"], 1e-12, strict=True)


@backends
def test_adam_steps_as_in_pytorch(backend):
    model = ga.loads(SPEC, backend=backend)
    tensors, loss = in_pytorch(model.params)
    ours, theirs = ga.Trainer(model, ga.optim.adam(0.1)), torch.optim.Adam(tensors.values(), 0.1)
    for _ in range(5):
        ours.step(made_data())
        theirs.zero_grad()
        loss().backward()
        theirs.step()
    for path, tensor in tensors.items():
        np.testing.assert_allclose(model.params[path], tensor.detach().numpy(), 1e-9)


def test_a_fit_gives_each_part_its_standard_error():
    fit = ga.fit(ga.loads(SPEC), made_data(400, noise=0.1))
    assert fit.converged
    assert fit.degrees_of_freedom == 800 - 8
    np.testing.assert_allclose(fit.params["w"], TRUTH["w"], 0, 0.02)
    np.testing.assert_allclose(fit.stderr["w.imag"], 0.1 / 800**0.5, 0.15)
    np.testing.assert_array_equal(fit.model.params["w"], fit.params["w"])


@pytest.mark.parametrize("file", ["model.safetensors", "weights.npz"])
def test_saving(file, tmp_path):
    model = ga.loads(SPEC, params=TRUTH)
    if file.endswith("npz"):
        np.savez(tmp_path / file, **model.params)
        again = ga.loads(SPEC, params=tmp_path / file)
    else:
        model.save(tmp_path / file)
        again = ga.load(tmp_path / file)
    np.testing.assert_equal(dict(again.params), TRUTH)
    np.testing.assert_allclose(again.run(made_data())["y"], made_data()["seen"], 1e-12)


def test_the_checks_accept_a_complex_model():
    model = ga.loads(SPEC)
    assert ga.gradcheck(model, made_data()).ok
    assert ga.gradcheck(model, made_data(), wrt=["x", "w"], of="y").ok
    assert not ga.diagnose(model, made_data()).findings


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("relu(z)", "gives complex numbers to relu"),
        ("z > 0", "gives complex numbers to greater"),
        ("cast(z, float)", "would drop the imaginary part"),
        ("z", "is complex but must be real"),
    ],
)
def test_nothing_drops_an_imaginary_part(line, words):
    with pytest.raises(ga.GraphadError, match=words):
        ga.loads(f"params: {{z: 1j}}\nvertices:\n  y: {line}\nloss: y")


def test_a_real_input_refuses_complex_data():
    with pytest.raises(ga.GraphadError, match="must hold real numbers"):
        ga.loads("inputs: {x: [n]}\nvertices: {y: sum(x)}").run({"x": [1j]})


@pytest.mark.parametrize("clip", [{"clip_norm": 0.1}, {"clip_value": 0.1}])
def test_training_treats_a_complex_number_as_its_two_parts(clip):
    real = SPEC.replace("[3], init: normal, dtype: complex", "[3, 2]").replace(
        "0.5 - 1j", "[0.5, -1]"
    )
    pairs = "z: x @ (w @ [1, 1j]) + exp(b @ [1, 1j])\n  y: stack([real(z), imag(z)], axis=-1)"
    real = real.replace("y: x @ w + exp(b)", pairs).replace("y - seen", "y @ [1, 1j] - seen")
    whole = ga.loads(SPEC)
    parts = {path: np.stack([z.real, z.imag], -1) for path, z in whole.params.items()}
    seen = []
    for model in whole, (split := ga.loads(real, params=parts)):
        statistics = ga.hooks.statistics("y")
        hooks = [statistics, ga.hooks.clip_gradient("y", norm=0.5, value=0.1)]
        ga.Trainer(model, ga.optim.sgd(0.1, **clip)).step(made_data(), hooks=hooks)
        seen.append([line["norm"] for line in statistics.latest])
    assert seen[0] == pytest.approx(seen[1])
    for path, z in whole.params.items():
        np.testing.assert_allclose(z, split.params[path] @ [1, 1j])


def test_the_command_line_gives_both_parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("z.yaml").write_text(
        "params: {z: 3 + 4j}\nvertices:\n  y: z * [1, 1j]\n  e: abs(z)\noutputs: [y]\nloss: e"
    )

    def run(command):
        return CliRunner().invoke(main, command.split(), catch_exceptions=False).stdout

    assert json.loads(run("run z.yaml --json"))["outputs"]["y"] == {"real": [3, -4], "imag": [4, 3]}
    run("run z.yaml --out y.csv")
    assert Path("y.csv").read_text().split() == ["y.real,y.imag", "3.0,4.0", "-4.0,3.0"]
    assert json.loads(run("grad z.yaml --json"))["gradients"]["z"]["norm"] == pytest.approx(1)


def test_a_table_cannot_fill_a_complex_input(tmp_path):
    (table := tmp_path / "z.csv").write_text("z\n1\n2\n")
    model = ga.loads("inputs: {z: {shape: [batch], dtype: complex}}\nvertices: {y: abs(z)}")
    with pytest.raises(ga.GraphadError, match="complex"):
        ga.predict(model, table)
