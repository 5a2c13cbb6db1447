"""Attention in blocks, and the cross-entropy of a wide layer, against their plain spellings."""

import numpy as np
import pytest
import torch

import graphad as ga
from graphad.backends.native.assembly import Assembly
from graphad.ops import vocabulary
from tests.native.guards import guarded
from tests.native.plans import program_of, steps_of

RNG = np.random.default_rng(11)


def attention_graph(queries, keys, width, kept, dtype, heads=4, kv_heads=2, **options):
    shapes = {
        "q": (queries, heads * width),
        "k": (keys, kv_heads * width),
        "v": (keys, kv_heads * kept),
    }
    q, k, v = (ga.param(name, RNG.normal(size=(2, *shape))) for name, shape in shapes.items())
    mixed = ga.attention(q, k, v, heads, kv_heads=kv_heads, **options).named("mixed")
    return ga.Graph([mixed], ga.sum(mixed * RNG.normal(size=mixed.shape)), dtype=dtype)


def results(graph, backend):
    model, options = ga.Model(graph, backend=backend), {"training": True, "step": 3}
    return [model.run(**options)["mixed"], *model.value_and_grad(**options)[1].values()]


OPTIONS = {
    "plain": lambda q, k: {},
    "causal": lambda q, k: {"causal": True, "scale": 0.7},
    "padding": lambda q, k: {"mask": np.arange(k) >= np.array([k, k // 2])[:, None, None]},
    "all": lambda q, k: {
        "mask": RNG.random((q, k)) < 0.8,
        "bias": RNG.normal(size=(1, 4, q, k)),
        "dropout": 0.3,
        "causal": True,
    },
}


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((8, 1, 3, 5), "float32"),
        ((131, 200, 19, 40), "float32"),
        ((205, 99, 32, 7), "float64"),
        ((260, 290, 64, 61), "float32"),
    ],
)
def test_blocks_give_what_numpy_gives(sizes, dtype, kind):
    graph = attention_graph(*sizes, dtype, **OPTIONS[kind](*sizes[:2]))
    assert {"attend", "attend_backward"} <= {s.node.prim.name for s in steps_of(graph) if s.node}
    with guarded():
        found = results(graph, "native")
    for a, b in zip(found, results(graph, "numpy"), strict=True):
        np.testing.assert_allclose(
            a, b, 0, (3e-5 if dtype == "float32" else 1e-12) * max(abs(b).max(), 1)
        )


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    graph, runs = attention_graph(300, 300, 16, 16, "float32", causal=True, dropout=0.1), []
    for threads in ("1", "3"):
        monkeypatch.setenv("GRAPHAD_THREADS", threads)
        runs.append([x.tobytes() for x in results(graph, "native")])
    assert runs[0] == runs[1]


def test_dropout_zeros_its_share_of_the_weights_and_only_in_training():
    ones = np.ones((1, 200, 1))
    mixed = ga.attention(ones, ones, np.eye(200)[None], dropout=0.25).named("weights")
    model = ga.Model(ga.Graph([mixed], dtype="float32"), backend="native")
    weights = model.run(training=True)["weights"] * 200
    assert np.unique(weights.round(4)) == pytest.approx([0, 4 / 3], abs=1e-4)
    assert (weights == 0).mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(model.run()["weights"], 1 / 200, 1e-5)


def test_other_derivatives_agree_with_numpy():
    x, w = ga.input("x", ["batch", 9, 4]), ga.param("w", RNG.normal(size=(4, 4)))
    looped = ga.scan(lambda h: ga.attention(h @ w, h, h, 2, causal=True), x, times=2)[-1]
    rows = ga.sum(
        ga.checkpoint(lambda h: ga.attention(h, h @ w, h), looped) ** 2, axis=[1, 2]
    ).named("rows")
    graph, data = ga.Graph([rows], ga.sum(rows), dtype="float64"), {"x": RNG.normal(size=(3, 9, 4))}

    def derivatives(backend):
        model = ga.Model(graph, backend=backend)
        hessian, per_row = model.hessian(data)["w"]["w"], model.jacobian(data, of="rows")["w"]
        return (
            model.value_and_grad(data)[1]["w"],
            hessian,
            per_row,
            model.jvp(data, {"w": np.eye(4)})[1],
        )

    for a, b in zip(derivatives("native"), derivatives("numpy"), strict=True):
        np.testing.assert_allclose(a, b, 1e-9, 1e-10)


def arena_of(graph):
    return Assembly(program_of(graph), 1).blueprint.placement.size


def test_memory_is_linear_in_the_length():
    short, long = (arena_of(attention_graph(n, n, 8, 8, "float32")) for n in (500, 2000))
    assert long < 4.5 * short


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_cross_entropy_in_blocks_is_pytorchs(backend, is_tied, monkeypatch):
    for name, value in {"_LEAST_LOGITS": 1, "_LEAST_ROWS": 4, "_BLOCK": 1}.items():
        monkeypatch.setattr(vocabulary, name, value)
    ids = ga.input("ids", ["batch", 5], "int")
    embed = ga.embedding(ids, 11, 3, name="embed")
    logits = embed @ ga.transpose(embed.weight) if is_tied else ga.dense(embed, 11, name="head")
    graph = ga.Graph(loss=3 * ga.cross_entropy(logits, ga.flip(ids, 1)), dtype="float64")
    assert any(node.prim.name == "scan" for node in program_of(graph, ((3, 5),)).function.nodes)
    model = ga.Model(graph, backend=backend)

    def loss(table, *head):
        scores = torch.nn.functional.linear(table[tokens], *(head or [table]))
        return 3 * torch.nn.functional.cross_entropy(scores.flatten(0, 1), tokens.flip(1).flatten())

    tensors = tuple(map(torch.tensor, model.params.values()))
    for rows in 3, 2, 7, 4:
        tokens = torch.tensor(RNG.integers(0, 11, (rows, 5)))
        value, expected = torch.autograd.functional.vjp(loss, tensors)
        found, gradients = model.value_and_grad({"ids": tokens.numpy()})
        assert found == pytest.approx(value.item(), 1e-12)
        for a, b in zip(gradients.values(), expected, strict=True):
            np.testing.assert_allclose(a, b, 1e-9, 1e-12)
    products = model.hvp({"ids": tokens.numpy()}, dict(model.params)).values()
    for a, b in zip(
        products, torch.autograd.functional.hvp(loss, tensors, tensors)[1], strict=True
    ):
        np.testing.assert_allclose(a, b, 1e-9, 1e-12)


def test_the_logits_of_a_large_vocabulary_are_never_whole():
    logits = ga.dense(ga.param("x", np.ones((4096, 8))), 20_000, name="head")
    graph = ga.Graph(loss=ga.cross_entropy(logits, np.zeros(4096, int)))
    assert arena_of(graph) < 4096 * 20_000 * 4 / 2
