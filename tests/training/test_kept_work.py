"""Values, encodings and earlier runs survive saving, exporting and overwriting."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main

SPEC = """
inputs: {x: [batch, 5], kind: {shape: [batch], dtype: int}}
vertices:
  logits: dense(x, 3)
  chances: softmax(logits)
  error: cross_entropy(logits, kind)
outputs: [chances]
loss: error
data: {file: old.csv, columns: {x: "*"}, standardize: [x], missing: mean}
train: {epochs: 2, batch: 8, validation: 0.25, optimizer: adam(lr=0.1)}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{i},{i * i % 7},{'uvw'[i % 3]},{['ant', 'bee', 'cat'][i % 3]}" for i in range(24)]
    Path("old.csv").write_text("\n".join(["a,b,c,kind", *rows]))
    Path("new.csv").write_text("c,b,a\nw,1,5\nv,,2\n")  # another order, a gap and fewer classes
    Path("spec.yaml").write_text(SPEC)


def fresh():
    return ga.load("spec.yaml", seed=3, backend="numpy")


def train(model=None, **options):
    return ga.train(model or fresh(), **{"out": "run", "plot": False, "progress": False} | options)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).glob("*.*") if path.is_file()}


def saved_as(model, *names):
    model.save(names[0])
    return saved_as(ga.load(names[0]), *names[1:]) if names[1:] else ga.load(names[0])


def with_weights(model):
    Path("with.yaml").write_text(SPEC + "weights: run/model.safetensors")
    return ga.load("with.yaml")


@pytest.mark.parametrize(
    "reopen",
    [
        lambda model: saved_as(model, "m.yaml"),
        lambda model: saved_as(model, "m.onnx"),
        lambda model: saved_as(model, "m.onnx", "m.yaml", "again.onnx", "n.safetensors"),
        lambda model: ga.load("spec.yaml", params="run/model.safetensors"),
        with_weights,
    ],
)
def test_new_data_is_read_as_in_training(reopen):
    train(model := fresh())
    again = reopen(model)
    gap = model.graph.settings["data"]["fill"]["x"][1]
    expected = model.run({"x": [[5, 1, 0, 0, 1], [2, gap, 0, 1, 0]]})["chances"]
    found = ga.predict(again, "new.csv")
    np.testing.assert_allclose(found["chances"], expected, 1e-4)
    assert found["kind"].tolist() == [["ant", "bee", "cat"][i] for i in expected.argmax(1)]
    assert again.seed == 3 or again.graph.loss is None


def test_classes_are_never_guessed_for_trained_values():
    train(model := fresh())
    Path("new.csv").write_text("a,b,c\n1,1,v\n1,1,w\n1,1,z\n")
    with pytest.raises(ga.GraphadError, match="no classes for the column 'c'"):
        ga.predict(ga.load("spec.yaml", params=model.params), "new.csv")
    stated = SPEC.replace("data: {", "data: {classes: {c: [w, v, u]}, ")
    with pytest.raises(ga.GraphadError, match="were trained with 'u', 'v'"):
        ga.loads(stated, params="run/model.safetensors")


def test_a_loop_by_hand_keeps_the_classes_that_it_loaded():
    ga.load_data(model := fresh())
    Path("new.csv").write_text("a,b,c\n1,2,w\n")
    assert ga.load_data(model, "new.csv", outputs="logits")["x"].tolist() == [[1, 2, 0, 0, 1]]


def test_the_values_of_a_spec_replace_no_other_model():
    train(model := fresh())
    fresh().save("m.safetensors")
    other = Path("m.safetensors").read_bytes()
    for _ in range(2):
        model.params["logits.bias"] += 1
        np.testing.assert_equal(dict(saved_as(model, "m.yaml").params), dict(model.params))
    assert Path("m.safetensors").read_bytes() == other
    assert len(list(Path().glob("m*.safetensors"))) == 2


@pytest.mark.parametrize("step", [0, 4])
@pytest.mark.parametrize("spoil", [lambda x: x * np.nan, lambda x: 1 / 0])
def test_a_failed_run_replaces_nothing(step, spoil):
    train(hooks=[ga.hooks.statistics()])
    before, steps = contents("run"), iter(range(99))
    calls = ga.Hook(lambda _, x: spoil(x) if next(steps) >= step else None, match="error")
    with pytest.raises((ga.GraphadError, ZeroDivisionError)):
        train(hooks=[calls, ga.hooks.statistics()], overwrite=True)
    assert contents("run") == before
    assert not Path("run/replaced-run").exists()


def test_the_old_run_waits_until_the_new_one_ends():
    train()
    old = Path("run/model.safetensors").read_bytes()
    stop = ga.Hook(lambda *_: signal.raise_signal(signal.SIGINT), match="error")
    with pytest.raises(KeyboardInterrupt):
        train(hooks=[stop], overwrite=True, epochs=3)
    assert Path("run/replaced-run/model.safetensors").read_bytes() == old
    assert len(train(resume=True).history) == 3
    assert not Path("run/replaced-run").exists()


def test_a_failed_run_keeps_one_that_was_interrupted():
    train()
    ended, steps = contents("run"), iter(range(99))
    stop = ga.Hook(
        lambda *_: signal.raise_signal(signal.SIGINT) if next(steps) == 4 else None, match="error"
    )
    with pytest.raises(KeyboardInterrupt):
        train(hooks=[stop], overwrite=True, epochs=3)
    interrupted = contents("run")
    with pytest.raises(ga.GraphadError):
        train(hooks=[ga.Hook(lambda _, x: x * np.nan, match="error")], overwrite=True)
    assert contents("run") == interrupted
    assert sorted(contents("run/replaced-run").values()) == sorted(filter(None, ended.values()))
    assert len(train(resume=True).history) == 3
    assert not list(Path("run").glob("replaced-run*"))


@pytest.mark.parametrize("seed", [3, -1, 2**63 + 1])
def test_a_saved_model_knows_its_training_rows(seed):
    train(ga.load("spec.yaml", seed=seed, backend="numpy"), validation=1 / 3)
    model = ga.load("run/model.safetensors")
    note = model.graph.settings["data"]["trained_on"]
    assert (note["seed"], note["held_out"]) == (seed, 1 / 3)
    with pytest.raises(ga.GraphadError, match="training held out 33%, and the search takes 50%"):
        ga.search(model, "old.csv", validation=0.25, test=0.25)


def test_a_failed_search_replaces_nothing():
    with ThreadPoolExecutor(1) as executor:
        options = {"out": "s", "population": 1, "generations": 1, "plot": False}
        ga.search(fresh(), executor=executor, **options)
        before = contents("s") | contents("s/front")
        (model := fresh()).params["logits.bias"] = [np.nan] * 3
        with pytest.raises(ga.GraphadError):
            ga.search(model, executor=executor, overwrite=True, **options)
    assert contents("s") | contents("s/front") == before


def test_results_replace_only_earlier_results():
    train()
    before, command = Path("old.csv").read_text(), "run run/model.safetensors --data new.csv --out"
    for out, status in (("out.csv", 0), ("out.csv", 0), ("old.csv", 2)):
        assert CliRunner().invoke(main, f"{command} {out}").exit_code == status
    assert Path("old.csv").read_text() == before


def test_a_run_is_not_resumed_without_a_hook_that_changed_it():
    train(hooks=[ga.hooks.clip_gradient("logits", norm=1)])
    with pytest.raises(ga.GraphadError, match=r"had the hook clip_gradient\(logits\)"):
        train(resume=True, epochs=3)
    train(resume=True, epochs=3, hooks=[ga.hooks.clip_gradient("logits", norm=2)])


def test_settings_without_an_effect_are_refused():
    spec = "inputs: {x: [n, 1]}\nvertices: {e: 'mean(dense(x, 1))', r: 'log(-sum(x))'}\nloss: e"
    data = {"x": np.ones((4, 1))}
    for options, message in [
        ({"batch": 1}, r"Declare it as \[batch, 1\]"),
        ({"optimizer": ga.optim.sgd(accumulate=11)}, "no update in the 10 steps"),
        ({"monitor": "min(r)", "batch": 4}, "no best model"),
    ]:
        with pytest.raises(ga.GraphadError, match=message):
            train(ga.loads(spec, backend="numpy"), data=data, **options)
