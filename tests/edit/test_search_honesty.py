"""On noise, no honest model beats chance. So a good score there shows a leak."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphad as ga
from graphad.searching.leakage import Causality, reads_its_target

TOKENS = np.random.default_rng(0).integers(0, 4, (400, 9))
NOISE = np.random.default_rng(0).normal(size=(400, 8))


def model_of(inputs, *lines, train="optimizer: adam(lr=0.03)"):
    body = "".join(f"  {line}\n" for line in lines)
    text = f"inputs: {inputs}\nvertices:\n{body}outputs: [out]\nloss: error\ntrain:\n  {train}"
    return ga.loads(text, backend="numpy")


def search(model, data, out, **options):
    options = {"population": 8, "generations": 2, "test": 0.2} | options
    with ThreadPoolExecutor(1) as one:
        return ga.search(model, data, out=out, executor=one, progress=False, plot=False, **options)


def changes_of(found):
    return [change for line in found.history for change in line["changes"]]


def next_token(before, after):
    return model_of(
        "{x: {shape: [batch, 9], dtype: int}}",
        "e: swapaxes(embedding(x[:, :-1], 4, 8), 1, 2)",
        f"h: relu(conv1d(pad(e, [[0, 0], [0, 0], [{before}, {after}]]), 8, kernel=3))",
        "out: dense(swapaxes(h, 1, 2), 4)",
        "error: cross_entropy(out, x[:, 1:])",
    )


def test_a_causal_model_stays_causal(tmp_path):
    found = search(
        next_token(2, 0), {"x": TOKENS}, tmp_path, mutations=["insert", "kernel", "grow"]
    )
    assert changes_of(found) and found.test["error"] > 0.95 * np.log(4)


def test_a_model_that_looks_ahead_may_look_further():
    data, causal, centred = {"x": TOKENS[:8]}, next_token(2, 0), next_token(1, 1)
    for model, is_allowed in ((causal, False), (centred, True)):
        wider = ga.edit.insert(model, "h", "_ + conv1d(relu(_), 8, padding=same)")
        assert Causality.of(model, data).holds_for(wider) == is_allowed
    assert Causality.of(causal, data).holds_for(ga.edit.resize(causal, "h", 11))


@pytest.mark.parametrize(
    "lines",
    [
        ("seen: x[:, 4:]", "h: relu(dense(seen, 8))", "error: mse(out, x[:, :4])"),
        ("h: relu(dense(x[:, ::2], 8))", "error: mse(out, x[:, 1::2])"),
        ("all: -x", "h: relu(dense(all[:, 4:], 8))", "error: mse(out, all[:, :4])"),
    ],
)
def test_a_target_that_is_cut_from_an_input_stays_hidden(lines, tmp_path):
    model = model_of("{x: [batch, 8]}", *lines, "out: dense(h, 4)")
    found = search(model, {"x": NOISE}, tmp_path, mutations=["connect", "remove", "insert"])
    assert changes_of(found) and found.test["error"] > 0.8


def test_an_input_that_is_no_target_may_be_read_anew():
    lines = "h: relu(dense(x[:, :4], 8))", "out: dense(h, 8)", "error: mse(out, y)"
    model = model_of("{x: [batch, 8], y: [batch, 8]}", *lines)
    assert not reads_its_target(model.graph, ga.edit.connect(model, "x", "h").graph)


def test_no_edge_goes_round_a_protected_code(tmp_path):
    lines = "a: tanh(dense(x, 8))", "code: dense(a, 1)", "b: dense(code, 8)", "out: dense(b, 8)"
    model = model_of("{x: [batch, 8]}", *lines, "error: mse(out, x)")
    free, kept = (
        search(model, {"x": NOISE}, tmp_path / str(protect), mutations=["connect"], protect=protect)
        for protect in (None, "code")
    )
    assert free.test["error"] < 0.5 and kept.test["error"] > 0.75


def test_rows_that_earlier_training_saw_are_refused(tmp_path):
    lines = "h: relu(dense(x, 4))", "out: dense(h, 8)", "error: mse(out, y)"
    model = model_of("{x: [batch, 8], y: [batch, 8]}", *lines, train="validation: 0.3")
    data, quick = {"x": NOISE, "y": NOISE[::-1]}, {"population": 1, "generations": 1}
    ga.train(model, data, out=tmp_path / "run", epochs=1, progress=False, plot=False)
    trained = ga.load(tmp_path / "run" / "model.safetensors", backend="numpy")
    with pytest.raises(ga.GraphadError, match="held out 30%, and the search takes 50%"):
        search(trained, data, tmp_path / "a", **quick)
    search(trained, data, tmp_path / "b", validation=0.1, **quick)  # which must not warn
