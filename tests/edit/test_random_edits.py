"""Long seeded sequences of edits, on random graphs and on the bundled specs."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from editable_graphs import masked, noting, outputs, random_model, shaken, zeroed

import graphad as ga
from graphad.ir.dtypes import FLOAT
from graphad.model.samples import random_inputs

SPECS = Path(__file__).parents[2] / "specs"
SMALL = {
    "alphazero": {"filters": 4, "depth": 2, "head_filters": 2},
    "transformer": {"vocab": 9, "context": 4, "width": 8, "depth": 2},
    "mixture": {"components": 4, "dims": 3},
    "digits": {"filters": 4},
    "predator_prey": {"steps": 3},
    "implicit_layer": {"width": 5},
    **{name: {} for name in ("burgers", "gradient_penalty", "recurrent_digits", "mlp_small")},
}
LARGE = {"fork_cnn": 0.002, "resnet18": 0.002, "mlp_wide": 0.01}  # the share that pruning keeps
KINDS = ["grow", "shrink"] * 3 + ["insert", "remove", "connect", "disconnect", "kernel", "activate"]


def some_edit(model, kind, random):
    """A call of an edit, which may well be impossible."""
    graph = model.graph

    def pick(choices):
        return choices[random.integers(len(choices))]

    def having(*ops):
        return pick([v for v in floats if any(e.op in ops for e in v.line())] or floats)

    floats = [v for v in graph.vertices.values() if v.shape and v.type.dtype is FLOAT]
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


def edited_many_times(model, seed, count, *, most_checked=None, least_compared=0):
    """`most_checked` limits the parameters in each result's gradcheck. Edited ones come first."""
    random, done = np.random.default_rng(seed), Counter()
    data = random_inputs(model.graph, seed)
    data |= {name: data[name][:2] for name in data if "batch" in model.graph[name].shape[:1]}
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
        like = model if kind in ("grow", "insert", "connect") else None
        if kind in ("shrink", "kernel"):
            like = masked(model, new)
        elif kind == "disconnect":
            like = zeroed(model, *args)
        if is_kept and like is not None:
            expected = outputs(like, data)
            np.testing.assert_allclose(outputs(new, data), expected, 1e-8, 1e-9, err_msg=note)
            done["compared"] += 1
            done[f"compared {kind}"] += 1
        some = random.permutation(new.graph.trainable).tolist()
        some.sort(key=lambda path: np.shape(before.get(path)) == new.params[path].shape)
        check = ga.gradcheck(shaken(new, random), data, wrt=some[:most_checked] or None)
        assert check, f"{check} after {note}"
        model = new
        done[kind] += 1
        done["all"] += 1
        if done["all"] >= count and done["compared"] >= least_compared:
            return done
    raise AssertionError(f"most edits were refused, or not compared: {done}")


@pytest.fixture(autouse=True)
def branches_may_be_cut_off():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(the gradient of|this grad).* is zero")
        yield


def bundled(name):
    if name in SMALL:
        graph = ga.load(SPECS / f"{name}.yaml", vars=SMALL[name] or None).graph
    else:
        text = (SPECS / f"{name}.yaml").read_text().replace("224, 224", "32, 32")
        text = text.replace("1000", "3").replace("v10, 512", "v10, 2")
        text = text.replace("3, 32, 32", "3, 8, 8")
        graph = ga.prune(ga.loads(text), max_params=LARGE[name]).graph
    return ga.Model(graph.replace(dtype="float64"), backend="numpy")


@pytest.mark.parametrize("seed", range(1, 4))
def test_random_graphs(seed):
    done = edited_many_times(random_model(seed), seed, 10, most_checked=1)
    assert done["compared"] >= 4


@pytest.mark.parametrize("name", [*SMALL, *LARGE])
def test_bundled_specs(name):
    done = edited_many_times(bundled(name), 0, 3, most_checked=1, least_compared=2)
    assert done["compared"] >= 2 and done["all"] <= 10, done


@pytest.mark.slow
@pytest.mark.parametrize("seed", [10, 12])
def test_every_gradient_after_long_sequences_on_random_graphs(seed):
    assert edited_many_times(random_model(seed), seed, 20)["compared"] >= 8


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SMALL, *LARGE])
@pytest.mark.long
def test_every_gradient_on_bundled_specs(name):
    edited_many_times(bundled(name), 1, 3 if name == "resnet18" else 8)
