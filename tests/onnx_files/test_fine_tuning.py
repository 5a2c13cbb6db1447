"""Other programs' weights in a spec, a model file as a block, and the `convert` command."""

import json

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main
from tests.onnx_files.helpers import assert_same, floats, run

NET = """
vars: {classes: 3}
inputs: {x: [rows, 4]}
vertices:
  body: tanh(batchnorm(dense(x, 5)))
  head: dense(body, classes)
"""
RENAME = {"net.0": "body.0", "net.1": "body.1", "net.3": "head"}
TUNED = """
models:
  base: {file: base.SUFFIX, outputs: [body]}
inputs: {x: [batch, 4], y: [batch, 1]}
vertices:
  features: base(x)
  guess: dense(features, 1)
  error: mse(guess, y)
outputs: [guess]
loss: error
train:
  optimizer: adam(lr=0.05, freeze="features.*")
  epochs: 20
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def module():
    nn = torch.nn
    net = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
    net(torch.randn(9, 4))
    safetensors.torch.save_file(nn.ModuleDict({"net": net}).state_dict(), "torch.safetensors")
    return net.eval()


def command(*args, status=0):
    result = CliRunner().invoke(main, args)
    assert result.exit_code == status, result.output
    return result


def test_pytorch_weights_by_a_rename_map(module):
    expected = {"head": module(torch.tensor(floats(2, 4))).detach().numpy()}
    key = f"weights: {{file: torch.safetensors, rename: {json.dumps(RENAME)}}}"
    for model in (ga.loads(NET, params="torch.safetensors", rename=RENAME), ga.loads(NET + key)):
        assert_same(model.run({"x": floats(2, 4)}), expected)
        assert "weights" not in model.graph.to_yaml()


def test_bfloat16_weights():
    safetensors.torch.save_file({"w": torch.tensor([1.5, -3]).bfloat16()}, "w.safetensors")
    model = ga.loads("params: {w: [0, 0]}\nvertices: {y: -w}", params="w.safetensors")
    assert model.params["w"].tolist() == [1.5, -3]


def test_one_error_lists_every_mismatch(module):
    with pytest.raises(ga.GraphadError) as caught:
        rename = {"net.0": "body.0", "net.3": "head"}
        ga.loads(NET, vars={"classes": 2}, params="torch.safetensors", rename=rename)
    for part in (
        "unknown: 'net.1.bias'",
        "missing: 'body.1.bias'",
        "'head.bias' is (3,), not (2,)",
    ):
        assert part in str(caught.value)


def test_a_new_head_keeps_its_starting_values(module):
    options = {"vars": {"classes": 2}, "seed": 4}
    with pytest.warns(ga.GraphadWarning, match="'head.weight', 'head.bias' keep their starting"):
        model = ga.loads(NET, params="torch.safetensors", rename=RENAME, strict=False, **options)
    assert np.array_equal(
        model.params["head.weight"], ga.loads(NET, **options).params["head.weight"]
    )
    assert np.array_equal(model.params["body.1.running_var"], module[1].running_var)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strict": False}, "do not fit"),  # as nothing does
        ({"rename": {"nett": ""}}, "no weight's name starts with 'nett'"),
        ({"rename": {"net.0": "a", "net.3": "a"}}, "both renamed"),
        ({"rename": {"net": 3}}, "rename maps"),
    ],
)
def test_mistakes_in_loading_weights(module, options, words):
    with pytest.raises(ga.GraphadError, match=words):
        ga.loads(NET, params="torch.safetensors", **options)


@pytest.mark.parametrize("suffix", ["onnx", "safetensors", "yaml"])
def test_fine_tuning_without_python(suffix, folder):
    base = ga.loads(NET, seed=7)
    base.save("source.safetensors")
    command("convert", "source.safetensors", f"base.{suffix}")
    (folder / "tuned.yaml").write_text(TUNED.replace("SUFFIX", suffix))
    x = floats(64, 4)
    features = base.run({"x": x}, ["body"])["body"]
    assert_same(
        {"f": ga.load("tuned.yaml").run({"x": x}, ["features"])["features"]}, {"f": features}
    )
    np.savez("data.npz", x=x, y=features[:, :1] - features[:, 1:2])
    command("train", "tuned.yaml", "--data", "data.npz", "--out", "out")
    for file in folder.glob("base.*"):
        file.unlink()
    tuned = ga.load("out/model.safetensors")
    losses = [json.loads(line)["loss"] for line in (folder / "out/metrics.jsonl").open()]
    assert losses[-1] < losses[0] / 3
    inherited = {path.removeprefix("features.") for path in tuned.params} & set(base.params)
    assert inherited == set(base.params) - {"head.weight", "head.bias"}
    assert all(np.array_equal(tuned.params[f"features.{p}"], base.params[p]) for p in inherited)
    command("convert", "out/model.safetensors", "tuned.onnx")
    assert_same(run("tuned.onnx", {"x": x}), tuned.run({"x": x}))


def test_a_model_with_loops_derivatives_and_standardisation_as_a_block():
    x = ga.input("x", ["n", 2], standardize=True)
    states = ga.scan(
        lambda h, row: ga.tanh(ga.dense(h, 2) + row, name="h"), ga.zeros(2), over=x, name="s"
    )
    base = ga.Model(ga.Graph([states, ga.grad(ga.sum(states), x, name="slope")]), seed=3)
    base.params["x.scale"] = [2, 5]
    base.save("base.safetensors")
    model = ga.loads("""
models: {base: base.safetensors}
inputs: {z: [time, 2]}
vertices:
  both: base(x=z[1:])
  twice: base(base(z)[0])[0]
outputs: [both, twice]
""")
    found, z = model.run({"z": floats(4, 2)}), floats(4, 2)
    assert_same(dict(zip(["s", "slope"], found["both"], strict=True)), base.run({"x": z[1:]}))
    assert_same({"s": found["twice"]}, {"s": base.run({"x": base.run({"x": z})["s"]})["s"]})
    assert ga.loads(model.graph.to_yaml()).graph == model.graph


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("base(x)", "base(y)", r"gives the shape \(batch, 1\) to 'x', which takes \(rows, 4\)"),
        ("base(x)", "base()", "without its input 'x'"),
        ("base(x)", "base(z=x)", "unknown input 'z'"),
        ("base(x)", "base(x, x)", "too many inputs"),
        ("[body]", "[bdy]", "Did you mean 'body'"),
        ("base.SUFFIX", "../base.onnx", "lies outside the folder"),
        ("base.SUFFIX", "absent.onnx", "there is no file"),
        ("base.SUFFIX", "tuned.yaml", "cannot be a model of its own"),
        ("models:", "weights: ../w.npz\nmodels:", "lies outside the folder"),
        ("models:", "aliases: {nothing: other}\nmodels:", "alias of 'nothing'"),
    ],
)
def test_mistakes_in_a_spec_that_names_files(old, new, words, folder):
    (folder / "inner").mkdir()
    for place in ("base.onnx", "inner/base.onnx"):
        ga.loads(NET).save(place)
    (folder / "inner/tuned.yaml").write_text(TUNED.replace(old, new).replace("SUFFIX", "onnx"))
    with pytest.raises(ga.GraphadError, match=rf"(?s)tuned.yaml:\d+.*{words}"):
        ga.load("inner/tuned.yaml")


def test_only_the_user_can_name_a_file_elsewhere(folder):
    ga.loads(NET).save("base.onnx")
    (folder / "inner").mkdir()
    text = f"vars: {{source: '{folder}/base.onnx'}}" + TUNED.replace("base.SUFFIX", "source")
    (folder / "inner/tuned.yaml").write_text(text)
    assert "lies outside" in command("check", "inner/tuned.yaml", status=2).stderr
    command("check", "inner/tuned.yaml", "--set", f"source={folder}/base.onnx")
    safetensors.numpy.save_file({}, "saved.safetensors", {"graphad.spec": text})
    with pytest.raises(ga.GraphadError, match="cannot name other files"):
        ga.load("saved.safetensors")


def test_convert_lists_the_parameters_keeps_their_values_and_replaces_nothing(folder):
    model = ga.loads(NET, seed=2)
    model.save("m.onnx")
    listed = json.loads(command("convert", "m.onnx", "m.yaml", "--json").stdout)["params"]
    assert {path for path, each in listed.items() if each["trainable"]} == set(
        model.graph.trainable
    )
    assert_same(ga.load("m.yaml").run({"x": floats(2, 4)}), model.run({"x": floats(2, 4)}))
    (folder / "m.yaml").write_text("edited")
    assert "--overwrite" in command("convert", "m.onnx", "m.yaml", status=2).stderr
    assert (folder / "m.yaml").read_text() == "edited"
    assert "53 trainable" in command("convert", "m.onnx", "m.yaml", "--overwrite").stdout
