"""Files that the first release wrote open whole, and give what they gave then.

Nothing in `format_1/` is ever written again. It came from `typed.yaml` with the seed 7 on NumPy.
`expected.json` has that release's own results: of the model, of an unbroken run, and of the search.
`no_dtype/` has a run of a spec without a layer or a dtype, which was then float32.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from graphad.io import formats

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
QUIET = {"progress": False, "plot": False}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))


def fresh(spec="typed.yaml"):
    return ga.load(spec, seed=7, backend="numpy")


def resume_run():
    return ga.train(fresh(), out="run", resume=True, epochs=4, **QUIET)


def resume_search(generations=1):
    with ThreadPoolExecutor(1) as executor:
        options = {"executor": executor, "generations": generations, **QUIET}
        return ga.search(fresh(), out="search", resume=True, **options)


@pytest.mark.parametrize("spec", ["typed.yaml", "written.yaml"])
def test_a_spec_means_what_it_meant(spec):
    model = fresh(spec)
    assert model.graph == ga.load("model.safetensors").graph
    run = ga.train(model, out="again", **QUIET)
    assert run.loss == pytest.approx(EXPECTED["losses_by_epoch"][1], rel=1e-9)


def test_a_model_has_its_values_and_its_encodings():
    model = ga.load("model.safetensors")
    loss, gradients = model.value_and_grad(ga.load_data(model, "table.csv"))
    assert loss == pytest.approx(EXPECTED["loss"], rel=1e-9)
    sums = {path: np.abs(gradient).sum() for path, gradient in gradients.items()}
    assert sums == pytest.approx(EXPECTED["gradient_sums"], rel=1e-9)
    assert ga.predict(model, "table.csv")["Kind"].tolist() == EXPECTED["classes"]
    assert model.seed == 7


def test_a_checkpoint_goes_on_as_the_unbroken_run_did():
    steps = []
    counter = ga.Hook(forward=lambda vertex, loss: steps.append(loss), match="error")
    run = ga.train(fresh(), out="run", resume=True, epochs=4, hooks=[counter], **QUIET)
    assert len(steps) == 6, "only the last two epochs are still to run"
    losses = [line["loss"] for line in run.history]
    assert losses == pytest.approx(EXPECTED["losses_by_epoch"], rel=1e-9)
    assert run.best_epoch == EXPECTED["best_epoch"]


def test_a_search_has_its_candidates_and_goes_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ThreadPoolExecutor, "submit", None)  # nothing is tried again
        found = resume_search()
    assert found.history == EXPECTED["candidates"]
    assert found.validation == pytest.approx(EXPECTED["best_candidate"], rel=1e-9)
    children = resume_search(generations=2).history[3:]
    assert [(child["generation"], child["error"]) for child in children] == [(2, None)] * 2


def test_a_model_and_a_run_that_name_no_dtype_stay_in_float32(monkeypatch):
    monkeypatch.chdir("no_dtype")
    assert ga.load("run/model.safetensors").graph.dtype == "float32"
    model = ga.load("line.yaml", backend="numpy")
    assert model.graph.dtype == "float64"
    ga.train(model, out="run", resume=True, epochs=4, **QUIET)
    assert model.graph.dtype == ga.load("run/model.safetensors").graph.dtype == "float32"
    expected = json.loads(Path("after_4_epochs.json").read_text())
    assert dict(model.params) == pytest.approx(expected, rel=1e-6)
    ga.train(ga.load("line.yaml", backend="numpy"), out="run", resume=True, epochs=5, **QUIET)


@pytest.mark.parametrize(
    ("file", "kind", "use"),
    [
        ("written.yaml", "spec", lambda: ga.load("written.yaml")),
        ("model.safetensors", "model", lambda: ga.load("model.safetensors")),
        ("run/checkpoint.safetensors", "checkpoint", resume_run),
        ("search/search.safetensors", "search state", resume_search),
    ],
)
def test_a_newer_format_is_refused_by_name(file, kind, use):
    newer = re.sub(
        rb'(graphad: |"graphad.format":")1', rb"\g<1>9", Path(file).read_bytes(), count=1
    )
    Path(file).write_bytes(newer)
    with pytest.raises(ga.GraphadError, match=f"newer graphad, in {kind} format 9"):
        use()
    assert Path(file).read_bytes() == newer


def test_every_format_has_its_files():
    numbers = {each.number for each in vars(formats).values() if type(each) is formats.Format}
    assert all((FOLDER.parent / f"format_{number}").is_dir() for number in numbers)
