"""Ranking channels, and pruning to a goal."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from editable_graphs import masked, net, outputs, random_model, shaken

import graphad as ga
from graphad.cli import main
from graphad.model.samples import random_inputs

SPECS = Path(__file__).parents[2] / "specs"
XOR = """
inputs: {x: [batch, 2], y: [batch, 1]}
vertices:
  hidden: relu(dense(x, 32))
  out: dense(hidden, 1)
  error: bce_with_logits(out, y)
outputs: [out]
loss: error
"""


def size(model):
    return sum(model.params[path].size for path in model.graph.trainable)


def graphad(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("seed", range(3))
def test_xor_keeps_its_useful_units(seed):
    data = {"x": [[0, 0], [0, 1], [1, 0], [1, 1]], "y": [[0], [1], [1], [0]]}
    model = ga.loads(XOR, seed=seed, backend="numpy")
    trainer = ga.Trainer(model, ga.optim.adam(lr=0.1))
    for _ in range(300):
        trainer.step(data)

    def loss_with(units):
        mask = ga.Hook(forward=lambda _, value: value * units, match="hidden")
        return model.run(data, "error", hooks=[mask])["error"]

    small = ga.edit.resize(model, "hidden", 16, data=data)
    kept = np.isin(model.params["out.weight"][0], small.params["out.weight"])
    value = model.run(data, "hidden")["hidden"]
    utility = abs(value * model.value_and_grad(data, "hidden")[1]["hidden"]).mean(axis=0)
    assert utility[kept].min() >= utility[~kept].max()
    random = np.random.default_rng(seed)
    by_chance = np.mean([loss_with(random.permutation(kept)) for _ in range(20)])
    whole, best = loss_with(1), small.run(data, "error")["error"]
    assert best < whole + 0.01 and best + 0.05 < by_chance < loss_with(~kept)


@pytest.mark.parametrize("seed", range(4))
def test_pruning_random_graphs_by_gradient_equals_masking(seed):
    model = shaken(random_model(seed), np.random.default_rng(seed))
    data = random_inputs(model.graph)
    small = ga.prune(model, 0.25, data=data)
    assert size(small) < size(model)
    np.testing.assert_allclose(outputs(small, data), outputs(masked(model, small), data), 1e-8)


def test_the_ranking_is_global():
    text = XOR.replace("dense(hidden, 1)", "dense(hidden, 1) + 1e-6 * dense(tanh(dense(x, 32)), 1)")
    model = ga.loads(text.replace("relu", "tanh"), backend="numpy")
    small = ga.prune(model, 31 / 64, data=random_inputs(model.graph))
    assert (len(small.params["hidden.bias"]), len(small.params["out.1.bias"])) == (32, 1)


def test_budgets_protection_and_multiples():
    model = ga.load(SPECS / "fork_cnn.yaml")
    small = ga.prune(model, max_params=500_000, protect=["v7", "v4c*"], multiple=8)
    widths = {path: v.shape[1] for path, v in small.graph.vertices.items() if len(v.shape) == 4}
    assert 450_000 < size(small) <= 500_000
    assert (widths["v7"], widths["v4c3"], widths["v11"]) == (32, 16, 512)
    assert all(width % 8 == 0 for path, width in widths.items() if path != "image")


def test_the_pruned_digits_recover(tmp_path):
    def answer(*words):
        return json.loads(graphad(*words, "--json").stdout)

    data = "--data", SPECS / "digits.csv"
    whole = answer("train", SPECS / "digits.yaml", "--out", tmp_path / "a")["validation"]
    files = tmp_path / "a" / "model.safetensors", tmp_path / "half.safetensors"
    found = answer("prune", files[0], *data, "--max-params=0.5", "--out", files[1])
    before, after = found["before"], found["after"]
    assert before["metrics"]["accuracy"] == pytest.approx(whole["accuracy"])
    assert after["parameters"] == size(ga.load(files[1])) <= before["parameters"] / 2
    assert after["flops"] == answer("check", files[1])["flops"]
    again = answer("train", files[1], *data, "--epochs", 5, "--out", tmp_path / "b")["validation"]
    assert again["accuracy"] > whole["accuracy"] - 0.01


def test_the_command_without_data(tmp_path):
    spec, out = tmp_path / "xor.yaml", tmp_path / "small.yaml"
    spec.write_text(XOR)
    options = spec, "--backend", "numpy", "--out", out
    result = graphad("prune", *options, "--max-flops", 100)
    assert "rank by their weights" in result.stderr and "training step" in result.stdout
    assert 90 < json.loads(graphad("check", out, "--json").stdout)["flops"] <= 100
    assert "exists already" in graphad("prune", *options, "--fraction", 0.5, status=2).stderr
    options += ("--overwrite",)
    for words, message in {
        (): "how far to go",
        ("--fraction", 1.5): "'fraction' must be",
        ("--max-params", 2): "down to 2 parameters: it needs 5",
        ("--fraction", 0.5, "--by", "gradient"): "needs data",
        ("--fraction", 0.5, "--protect", "hid*"): "no channels to prune",
        ("--fraction", 0.5, "--protect", "hiden"): "Did you mean 'hidden'",
    }.items():
        assert message in graphad("prune", *options, *words, status=2).stderr


def test_the_command_writes_each_format_and_reads_onnx(tmp_path):
    import onnxruntime

    rows = np.random.default_rng(0).random((8, 2), "float32")
    np.savez(tmp_path / "rows.npz", x=rows, y=rows[:, :1].round())
    (tmp_path / "xor.yaml").write_text(XOR + "data: {file: rows.npz}")
    (tmp_path / "far").mkdir()

    def pruned(source, out):
        words = "--backend", "numpy", "--fraction", 0.5, "--out", tmp_path / out, "--json"
        return graphad("prune", tmp_path / source, *words)

    pruned("xor.yaml", "half.yaml"), pruned("xor.yaml", "half.onnx")
    half = ga.load(tmp_path / "half.yaml", backend="numpy")
    assert ga.load_data(half)["x"].shape == (8, 2)
    (found,) = onnxruntime.InferenceSession(tmp_path / "half.onnx").run(None, {"x": rows})
    np.testing.assert_allclose(found, half.run({"x": rows})["out"], atol=1e-6)
    assert "give it with --data" in pruned("xor.yaml", "far/half.yaml").stderr
    after = json.loads(pruned("half.onnx", "quarter.onnx").stdout)["after"]
    assert after["parameters"] == size(ga.load(tmp_path / "quarter.onnx")) == 8 * 4 + 1
    assert after["step_seconds"] > 0


@pytest.mark.parametrize(
    "lines",
    [
        ("h: dense(x, 8)", "kept: split(h, 2, -1)", "e: kept[0] * sigmoid(kept[1])"),
        ("kept: dense(lstm(x, 8), 8)", "e: tanh(kept)"),
    ],
)
def test_a_protected_line_keeps_every_width(lines):
    model = net(*lines, "free: dense(e, 8)", x="[batch, 5, 3]")
    small = ga.prune(model, 0.5, protect="kept")
    changed = {path for path, value in small.params.items() if value.size < model.params[path].size}
    assert changed == {"free.weight", "free.bias", "out.weight"}
