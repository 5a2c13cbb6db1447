"""A search gives one result however it is run, and outlives its candidates."""

import contextlib
import json
import pickle
import subprocess
import sys
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from editable_graphs import outputs, shaken

import graphad as ga
from graphad.searching.crossover import crossed

ROOT = Path(__file__).parents[2]
SPEC = """
inputs: {x: [batch, 2], y: {shape: [batch], dtype: int}}
vertices:
  first: tanh(dense(x, 2))
  second: relu(dense(first, 3))
  logits: dense(second, 2)
  error: cross_entropy(logits, y)
  right: accuracy(logits, y)
outputs: [logits]
loss: error
train: {optimizer: adam(lr=0.03), batch: 50}
search: {population: 5, generations: 3, epochs: 2, crossover: 0.7, width_step: 2, test: 0.1}
"""
PLUGIN = """
import os
import graphad as ga
from graphad.searching.trial import Trial

@ga.op
def doubled(x):
    return 2 * x

doubled.reverse(lambda dy, y, x: 2 * dy)
offspring = Trial.offspring
Trial.offspring = lambda self, random: os._exit(1) if self.index == 1 else offspring(self, random)
"""
POINTS = np.random.default_rng(0).normal(size=(250, 2))
DATA = {"x": POINTS, "y": (POINTS[:, 0] * POINTS[:, 1] > 0).astype(int)}


class Inline(Executor):
    """Sends tasks and results through pickle, as another machine would get them."""

    def __init__(self, fault=lambda trial: None):
        self.fault, self.trials = fault, []

    def submit(self, function, trial):
        future = Future()
        self.trials.append(trial)
        if error := self.fault(trial):
            future.set_exception(error)
        else:
            result = function(pickle.loads(pickle.dumps(trial)))
            future.set_result(pickle.loads(pickle.dumps(result)))
        return future


def search(out, spec=SPEC, data=DATA, **options):
    options = {"executor": Inline(), "progress": False, "plot": False} | options
    return ga.search(ga.loads(spec, backend="numpy"), data, out=out, **options)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("[!.]*.*")}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return search(tmp_path_factory.mktemp("usual"), executor=Inline())


def test_the_executor_does_not_matter(usual, tmp_path):
    with ThreadPoolExecutor(4) as threads:
        search(tmp_path / "threads", executor=threads)
    search(tmp_path / "processes", executor=None, workers=2)
    assert contents(tmp_path / "threads") == contents(tmp_path / "processes") == contents(usual.out)


def test_a_resumed_search_equals_an_unbroken_one(usual, tmp_path):
    breaking = Inline(lambda trial: trial.generation == 3 and trial.index and BrokenExecutor("x"))
    with pytest.raises(ga.GraphadError, match="can be resumed"):
        search(tmp_path, executor=breaking)
    (tmp_path / "best.safetensors").unlink()
    rest = Inline()
    search(tmp_path, executor=rest, resume=True)
    assert {trial.generation for trial in rest.trials} == {3}
    assert contents(tmp_path) == contents(usual.out)
    for options, words in [
        ({}, "already holds"),
        ({"resume": True, "elites": 1}, "'elites' changed"),
        ({"resume": True, "data": DATA | {"x": -POINTS}}, "the data changed"),
    ]:
        with pytest.raises(ga.GraphadError, match=words):
            search(tmp_path, **options)
    assert contents(tmp_path) == contents(usual.out)


def test_keywords_stand_for_the_spec_and_are_remembered(tmp_path):
    given = {"mutations": ["grow", "lr"], "optimizer": ga.optim.sgd(lr=0.1), "batch": 100}
    given |= {"population": np.int64(3), "elites": None}
    search(tmp_path / "a", generations=1, **given)
    found = search(tmp_path / "a", generations=2, resume=True)
    stated = SPEC.replace("adam(lr=0.03), batch: 50", "sgd(lr=0.1), batch: 100")
    stated = stated.replace("population: 5", "mutations: [grow, lr], population: 3")
    assert found.history == search(tmp_path / "b", stated, generations=2).history
    search(tmp_path / "c", generations=2, **given)
    assert len(found.history) == 4 and contents(tmp_path / "a") == contents(tmp_path / "c")


def test_scores_are_those_of_the_saved_models_on_rows_kept_apart(tmp_path):
    executor = Inline()
    found = search(tmp_path, executor=executor, plot=True)
    setup, best = executor.trials[0].setup, ga.load(tmp_path / "best.safetensors")
    parts = [rows.data() for rows in (setup.rows, setup.validation)]
    seen = [np.isin(POINTS[:, 0].astype("float32"), part["x"][:, 0]) for part in parts]
    unseen = ~(seen[0] | seen[1])
    assert [each.sum() for each in (*seen, unseen)] == [175, 50, 25]
    for rows, score in ((seen[1], found.validation), (unseen, found.test)):
        guesses = best.run({"x": POINTS[rows]})["logits"].argmax(axis=1)
        assert score["right"] == pytest.approx(np.mean(guesses == DATA["y"][rows]))
    points = {(line["parameters"], round(line["score"], 4)) for line in found.history}
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)]
    assert [(line["parameters"], round(line["score"], 4)) for line in found.front] == sorted(front)
    assert {p.stem for p in (tmp_path / "front").iterdir()} == {line["id"] for line in found.front}
    assert found.validation["right"] == found.front[-1]["score"] > found.history[0]["score"]
    assert (tmp_path / "front.png").exists()


def test_children_inherit_the_optimisers_state(tmp_path):
    """Without changes, and in one batch, three generations are just six steps of Adam."""
    spec, executor = SPEC.replace("batch: 50", "batch: 500"), Inline()
    found = search(tmp_path, spec, population=1, changes=0, executor=executor, monitor="error")
    trainer = ga.Trainer(ga.loads(spec, backend="numpy"), ga.optim.adam(lr=0.03))
    for _ in range(6):
        trainer.step(executor.trials[0].setup.rows.data())
    for path, value in trainer.model.params.items():
        np.testing.assert_allclose(found.best.params[path], value, atol=1e-5)


def test_limits_and_protection_hold(tmp_path):
    found = search(tmp_path, max_params=40, protect="first", mutations={"grow": 4, "remove": 1})
    assert 23 < max(line["parameters"] for line in found.history) <= 40
    changes = [change for line in found.history for change in line["changes"]]
    assert changes and not any(c.split()[1] == "first" for c in changes if "cross" not in c)


def test_no_child_changes_what_it_is_judged_by(tmp_path):
    spec = SPEC.replace("cross_entropy(logits, y)", "mse(logits, x)")
    found = search(tmp_path / "a", spec, mutations={"insert": 1}, generations=1, changes=4)
    changes = [change for line in found.history for change in line["changes"]]
    assert len(changes) == 16 and not any(change.endswith("after x") for change in changes)
    with pytest.raises(ga.GraphadError, match="only the predictions"):
        search(tmp_path / "b", spec.replace("outputs: [logits]", ""))


def test_crossover_brings_a_segment_with_its_weights():
    random = np.random.default_rng(0)
    mother, father = (ga.loads(SPEC, seed=seed, backend="numpy") for seed in (1, 2))
    father = shaken(ga.edit.insert(father, "first", "dense(_, 2)"), random)
    trainers = [ga.Trainer(each, ga.optim.adam()) for each in (mother, father)]
    kinds = set()
    for _ in range(12):
        child = crossed(*trainers, random)[0].model
        assert ga.loads(child.graph.to_yaml()).graph == child.graph
        values = np.concatenate([each.ravel() for each in child.params.values()])
        for parent in (mother, father):
            assert any(np.isin(values, each).any() for each in parent.params.values())
        kinds.add(outputs(child, DATA).tobytes())
    assert len(kinds) > 3


@pytest.mark.parametrize("rule", [{"freeze": "base.*"}, {"groups": ga.optim.group("base.*", lr=0)}])
def test_crossover_thaws_nothing(rule):
    spec = SPEC.replace("dense(first, 3)", "dense(base.c, 3)").replace("first:", "base.a:")
    more = "  base.b: tanh(dense(base.a, 2))\n  base.c: tanh(dense(base.b, 2))\n  second:"
    model = ga.loads(spec.replace("  second:", more), backend="numpy")
    trainer, random = ga.Trainer(model, ga.optim.sgd(0.1, **rule)), np.random.default_rng(0)
    held, children = [value for path, value in model.params.items() if "base" in path], []
    for _ in range(20):
        with contextlib.suppress(ga.GraphadError):
            children.append(crossed(trainer, trainer, random)[0])
    assert children
    for child in children:
        child.step(DATA)
        for value in (value for path, value in child.model.params.items() if "base" in path):
            assert any(np.array_equal(value, each) for each in held)


def test_failures_score_nothing(tmp_path):
    faults = {1: MemoryError(), 2: RuntimeError("lost")}
    found = search(tmp_path / "a", executor=Inline(lambda trial: faults.get(trial.index)))
    errors = [line["error"] for line in found.history[:4]]
    assert errors == [None, "it ran out of memory", "RuntimeError: lost", None]
    assert not any(p.endswith(("-1", "-2")) for line in found.history for p in line["parents"])
    with pytest.raises(ga.GraphadError, match=r"first generation failed.*diverged"):
        search(tmp_path / "b", SPEC.replace("adam(lr=0.03)", "sgd(lr=1e38)"))


def test_the_command_outlives_a_process_that_dies(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "net.yaml").write_text(SPEC.replace("dense(x, 2)", "dense(doubled(x), 2)"))
    np.savez(tmp_path / "data.npz", **DATA)
    command = [sys.executable, "-m", "graphad", "search", tmp_path / "net.yaml", "--json"]
    command += ["--data", tmp_path / "data.npz", "--plugin", tmp_path / "plugin.py"]
    command += ["--out", tmp_path / "out", "--backend", "numpy", "--generations", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (json.loads(done.stdout)["candidates"], json.loads(done.stdout)["failed"]) == (5, 1)
    assert "its process died" in (tmp_path / "out" / "candidates.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"populaton": 3}, "Did you mean 'population'"),
        ({"elites": 5}, "no room"),
        ({"mutations": {"grwo": 1}}, "Did you mean 'grow'"),
        ({"activations": ["rellu"]}, "Did you mean 'relu'"),
        ({"validation": 0.9}, "no rows"),
        ({"max_params": 5}, "has 23 parameters"),
        ({"monitor": "first"}, "low or high"),
        ({"workers": 2}, "cannot use"),
        ({"mutations": ["grwo"]}, "Did you mean 'grow'"),
        ({"mutations": 3}, "a list of mutations"),
        ({"optimizer": "adam"}, "is no optimiser"),
        ({"batch": 0}, "'batch' must be"),
    ],
)
def test_bad_settings(options, words, tmp_path):
    with pytest.raises(ga.GraphadError, match=words):
        search(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
