"""Epilogues of matrix products, and activations that are computed again, against NumPy."""

import numpy as np
import pytest

import graphad as ga
from graphad.backends.native import plans
from graphad.backends.native.assembly import Assembly
from graphad.backends.planning import epilogues, rematerializing
from graphad.backends.planning.steps import Product
from graphad.ir.sizes import Size
from tests.native.guarded_cases import machine
from tests.native.guards import guarded
from tests.native.plans import program_of, steps_of

RNG = np.random.default_rng(5)
# With how many products of the forward pass take an epilogue.
LAYERS = {
    "bias": (lambda x, w, b: x @ w + b, 1),
    "activation": (lambda x, w, b: ga.gelu(x @ w + b), 1),
    "residual": (lambda x, w, b: ga.relu(x @ w + b) + x, 1),
    "by row": (lambda x, w, b: (x @ w) * x[..., :1], 1),
    "over its operand": (lambda x, w, b: ((h := ga.sin(x)) + h @ w) @ w, 0),
    "reversed": (lambda x, w, b: (y := x @ w) + y[:, ::-1], 0),
    "summed": (lambda x, w, b: ga.sum(ga.tanh(x @ w), axis=-1), 0),
}


@pytest.fixture(autouse=True)
def _no_plans_from_disk(monkeypatch):
    monkeypatch.setattr(plans, "name_of", lambda program: "")


def results(graph, backend):
    model, options = ga.Model(graph, backend=backend), {"training": True, "step": 1}
    found = model.run(**options) | model.value_and_grad(**options)[1]
    return list(found.values())


def assert_agree(found, expected, bound):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, 0, bound * abs(b).max())


def layer_graph(name, dtype):
    shapes = {"x": (3, 101, 139), "w": (139, 139), "b": (139,)}
    y = LAYERS[name][0](*(ga.param(k, RNG.normal(size=v) / 3) for k, v in shapes.items()))
    return ga.Graph([y.named("y")], ga.sum(ga.sin(y)), dtype=dtype)


@pytest.mark.parametrize(("width", "dtype"), [(64, "float32"), (32, "float64"), (16, "float32")])
@pytest.mark.parametrize("name", LAYERS)
def test_an_epilogue_sees_each_finished_block_once(name, width, dtype, monkeypatch):
    graph, attached, attach = layer_graph(name, dtype), [], epilogues.attached
    monkeypatch.setattr(epilogues, "attached", lambda x: attached.append(attach(x)) or attached[-1])
    with machine(width, 16, threads=3), guarded(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphad.backends.planning.products._LEAST_STRETCH", 1024)
        found = results(graph, "native")
    assert sum(bool(getattr(step, "epilogue", 0)) for step in attached[0]) == LAYERS[name][1]
    assert_agree(found, results(graph, "numpy"), 1e-4 if dtype == "float32" else 1e-12)


def test_an_epilogue_follows_changing_shapes(monkeypatch):
    plans_made, attach = [], epilogues.attached
    monkeypatch.setattr(
        epilogues, "attached", lambda x: plans_made.append(attach(x)) or plans_made[-1]
    )
    x = ga.input("x", ["batch", "time", 40])
    y = ga.dense(ga.gelu(ga.dense(x, 200, name="up")), 40, name="down") + x
    graph = ga.Graph([y.named("y")], ga.mean(ga.square(y)), dtype="float64")
    native, plain = (ga.Model(graph, backend=name) for name in ("native", "numpy"))
    for shape in (4, 90), (5, 70), (3, 131), (2, 9), (7, 200):
        data = {"x": RNG.normal(size=(*shape, 40))}
        assert_agree(*(m.value_and_grad(data)[1].values() for m in (native, plain)), 1e-12)
    rows = [x.epilogue.shape[0] for steps in plans_made for x in steps if getattr(x, "epilogue", 0)]
    assert any(isinstance(each, Size) for each in rows)


def test_the_profile_tells_an_epilogue_from_its_product():
    y = ga.tanh(ga.dense(ga.input("x", [512, 8]), 512, name="layer")).named("bend")
    costs = ga.profile(ga.Model(ga.Graph([y]))).costs
    flops = {each.vertex: each.flops for each in costs if each.seconds}
    assert flops == {"layer": 2 * 512 * 8 * 512, "bend": 2 * 512 * 512}


def test_an_activation_is_an_epilogue_by_default():
    steps = steps_of(blocks(256, 64))
    fused = [
        each.op
        for x in steps
        if isinstance(x, Product) and x.epilogue
        for each in x.epilogue.instructions
    ]
    assert fused.count("erfc") == 4


def blocks(rows, width, activation=ga.gelu, dtype="float64"):
    x = ga.param("x", RNG.normal(size=(rows, width)))
    for i in range(4):
        up = activation(ga.dense(ga.layernorm(x, name=f"norm{i}"), 4 * width, name=f"up{i}"))
        x = x + ga.dense(up, width, name=f"down{i}")
    return ga.Graph([x.named("y")], ga.mean(ga.square(x)), dtype=dtype)


@pytest.mark.parametrize(
    "activation",
    [ga.gelu, ga.relu, lambda h: ga.dropout(ga.silu(h), 0.2), lambda h: ga.layernorm(ga.gelu(h))],
)
def test_what_is_computed_again_gives_the_same_gradient(activation, monkeypatch):
    graph, copied, copy = blocks(37, 12, activation), [], rematerializing._with_copies
    monkeypatch.setattr(rematerializing, "_LEAST_SAVED", 1)
    monkeypatch.setattr(rematerializing, "_LEAST_FLOPS", 1)
    monkeypatch.setattr(rematerializing, "_with_copies", lambda *x: copied.append(1) or copy(*x))
    with guarded():
        found = results(graph, "native")
    assert copied
    assert_agree(found, results(graph, "numpy"), 1e-12)


def test_a_wide_activation_keeps_one_array_and_not_two():
    rows, width = 4096, 256
    size = Assembly(program_of(blocks(rows, width, dtype="float32")), 1).blueprint.placement.size
    assert size < 4 * 2 * (rows * 4 * width * 4)  # which the activations and their slopes took


@pytest.mark.parametrize("has_penalty", [False, True])
def test_measures_and_inner_gradients_may_come_between_activations(has_penalty, monkeypatch):
    monkeypatch.setattr(rematerializing, "_LEAST_SAVED", 1)
    monkeypatch.setattr(rematerializing, "_LEAST_FLOPS", 1)
    x = ga.param("x", RNG.normal(size=(9, 5)))
    up = ga.dense(x, 16, name="up")
    first = ga.dense(ga.tanh(up).named("bend"), 4, name="first")
    penalty = ga.sum(ga.grad(ga.sum(first), x) ** 2) if has_penalty else 0
    second = ga.dense(ga.sigmoid(2 * up), 4, name="second")
    graph = ga.Graph(loss=penalty + ga.sum((first + second) ** 2), dtype="float64")
    models = (ga.Model(graph, backend=name) for name in ("native", "numpy"))
    gradients = (m.value_and_grad(hooks=[ga.hooks.statistics("bend")])[1] for m in models)
    assert_agree(*(each.values() for each in gradients), 1e-12)


def test_no_update_starts_before_its_whole_gradient_is_tested():
    w = ga.param("w", np.full((256, 256), 1e-30))
    y = ga.input("x", [8, 256]) @ w * ga.input("scale", [8, 256])
    model = ga.Model(ga.Graph(loss=ga.sum(y), dtype="float32"), backend="native")
    trainer, x = ga.Trainer(model, ga.optim.sgd(lr=1e-30)), np.ones((8, 256))
    x[:, -1] = 1e30
    before = model.params["w"].copy()
    with pytest.warns(ga.GraphadWarning):
        trainer.step({"x": x, "scale": np.full(x.shape, 1e10)})
    np.testing.assert_array_equal(model.params["w"], before)
