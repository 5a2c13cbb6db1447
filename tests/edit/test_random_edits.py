"""Long seeded sequences of edits, on random graphs and on the bundled specs."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from editable_graphs import masked, noting, outputs, random_model, shaken

import graphad as ga
from graphad.model.samples import random_inputs

SPECS = Path(__file__).parents[2] / "specs"
SMALL = {
    "alphazero": {"filters": 4, "depth": 2, "head_filters": 2},
    "transformer": {"vocab": 9, "context": 4, "width": 8, "depth": 2},
    "mixture": {"components": 4, "dims": 3},
    "digits": {"filters": 4},
    "implicit_layer": {"width": 5},
    **{name: {} for name in ("burgers", "gradient_penalty", "recurrent_digits", "mlp_small")},
}
KINDS = ["grow", "shrink"] * 3 + ["insert", "remove", "connect", "disconnect", "kernel", "activate"]


def some_edit(model, kind, random):
    """A call of an edit, which may well be impossible."""
    graph = model.graph

    def pick(choices):
        return choices[random.integers(len(choices))]

    def having(*ops):
        return pick([v for v in floats if any(e.op in ops for e in v.line())] or floats)

    floats = [v for v in graph.vertices.values() if v.shape and v.type.dtype == "float"]
    vertex = pick(floats)
    is_image = len(vertex.shape) == 4
    width = vertex.shape[1 if is_image else -1]
    layer = "conv2d({}, {}, padding=same)" if is_image else "dense({}, {})"
    match kind:
        case "grow" | "shrink":
            step = pick([1, 1, 2, 3, 4]) * (1 if kind == "grow" else -1)
            return ga.edit.resize, vertex.name, width + step
        case "insert":
            branch = layer.format(f"tanh({layer.format('_', 2)})", width)
            plain = [layer.format("_", width + more) for more in (0, 2)]
            return ga.edit.insert, vertex.name, pick([f"_ + {branch}", *plain, "relu(_)"])
        case "remove":
            return ga.edit.remove, vertex.name
        case "connect":
            return ga.edit.connect, vertex.name, pick([having("concat"), pick(floats)]).name
        case "disconnect":
            vertex = having("add", "concat")
            return ga.edit.disconnect, pick(vertex.inputs or floats).name, vertex.name
        case "kernel":
            return ga.edit.set_kernel, having("conv2d", "conv_transpose2d").name, pick([1, 3, 4, 5])
    return ga.edit.set_activation, having("tanh", "relu", "gelu").name, pick(["silu", "tanh"])


def size(model):
    return sum(value.size for value in model.params.values())


def edited_many_times(model, seed, count, *, check_every=8):
    random, done = np.random.default_rng(seed), Counter()
    data = {name: rows[:2] for name, rows in random_inputs(model.graph, seed).items()}
    for _ in range(20 * count):
        kind = KINDS[random.integers(len(KINDS))]
        edit, *args = some_edit(model, kind, random)
        before = {path: value.copy() for path, value in shaken(model, random).params.items()}
        try:
            new, is_kept = noting(edit, model, *args)
        except ga.GraphadError:
            continue
        note = f"{edit.__name__}{args} of\n{model.graph.to_yaml()}"
        assert all(np.array_equal(model.params[path], before[path]) for path in before), note
        assert ga.loads(new.graph.to_yaml()).graph == new.graph, note
        if kind in ("grow", "shrink", "kernel"):
            assert new.graph.vertices.keys() == model.graph.vertices.keys(), note
            assert new.params.keys() == model.params.keys(), note
        if kind in ("grow", "shrink"):
            kind = "shrink" if size(new) < size(model) else "grow"
        if kind == "shrink":  # what shows new channels also shows the lack of old ones
            is_kept = not _is_summed(model, args[0], new.graph[args[0]].shape)
        if is_kept and kind in ("grow", "shrink", "insert", "connect", "kernel"):
            is_smaller = kind in ("shrink", "kernel") and size(new) < size(model)
            expected = outputs(masked(model, new) if is_smaller else model, data)
            np.testing.assert_allclose(outputs(new, data), expected, 1e-8, 1e-9, err_msg=note)
            done["compared"] += 1
        model = new
        done[kind] += 1
        done["all"] += 1
        if done["all"] % check_every == 0 or done["all"] == count:
            assert_gradients_agree(model, data, random)
        if done["all"] == count:
            return done
    raise AssertionError(f"most edits were refused: {done}")


def _is_summed(model, path, smaller):
    pairs = zip(model.graph[path].shape, smaller, strict=True)
    wider = next((2 * old - new for old, new in pairs if old != new), None)
    return wider and not noting(ga.edit.resize, model, path, wider)[1]


@pytest.fixture(autouse=True)
def branches_may_be_cut_off():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(the gradient of|this grad).* is zero")
        yield


def assert_gradients_agree(model, data, random):
    some = random.permutation(model.graph.trainable)[:3].tolist()
    check = ga.gradcheck(shaken(model, random), data, wrt=some)
    assert check, str(check)


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs(seed):
    done = edited_many_times(random_model(seed), seed, 16)
    assert done["compared"] >= 5


@pytest.mark.parametrize("name", SMALL)
def test_bundled_specs(name):
    graph = ga.load(SPECS / f"{name}.yaml", vars=SMALL[name] or None).graph.replace(dtype="float64")
    edited_many_times(ga.Model(graph, backend="numpy"), 0, 8)


@pytest.mark.parametrize(("name", "share"), [("fork_cnn", 0.002), ("resnet18", 0.002)])
def test_large_specs_once_they_are_pruned(name, share):
    text = (SPECS / f"{name}.yaml").read_text().replace("224, 224", "32, 32")
    text = text.replace("1000", "3").replace("v10, 512", "v10, 2").replace("3, 32, 32", "3, 8, 8")
    small = ga.prune(ga.loads(text), max_params=share)
    edited_many_times(ga.Model(small.graph.replace(dtype="float64"), backend="numpy"), 0, 8)
