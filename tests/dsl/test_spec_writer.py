"""Graphs are written as specs that load back equal."""

import numpy as np
import pytest
from spec_helpers import SPECS, lines, load, round_trip

import graphad as ga
from graphad.dsl.loader import open_model

NAMES = ["on", "y", "null", "lambda", "pi", "true", "none", "inf", "nan", "if", "else", "return"]
NAMES += [
    "relu",
    "batch",
    "time",
    "same",
    "_",
    "0",
    "__",
    "é",
    "carry",
    "times",
    "name",
    "n" * 1100,
]


@pytest.fixture
def x():
    return ga.input("x", ["batch", 4])


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.yaml")), ids=lambda path: path.stem)
def test_bundled_specs(path):
    graph = open_model(path).graph
    text = round_trip(graph)
    assert load(text).to_yaml() == text


@pytest.mark.parametrize(
    "line",
    [
        "relu(dense(dense(x, 8), 2, bias=false))",
        "x - (x - 1) * -x / (x * x) ** -2",
        "(-2) ** (-x) ** x + (x ** x) ** x",
        "~((x < 1) == (x > 2)) | (x != pi)",
        "less(1, x) * add(1, 2)",
        "x[:, none, 1::2][[0, 0], ..., -1][()]",
        "pad(x, [[0, 0], [1, 1]], mode=edge)[:batch - 1] / (2 * batch + 1)",
        "einsum('ij,kj->ik', x, x)",
        "l2_penalty(dense(x, 2), of=[dense, conv2d])",
    ],
)
def test_a_line_is_written_as_it_was_typed(line):
    graph = load(lines(f"h: {line}"))
    assert f"  h: {line}\n" in round_trip(graph)


@pytest.mark.parametrize(
    "constant",
    [
        *(0.1 + 0.2, -0.0, 1e300, 5e-324, np.nan, -np.inf, 2**62 + 1, True, np.float32(0.1)),
        np.array([[-0.0, np.nan], [-np.nan, np.inf]]),
        np.arange(8).reshape(2, 1, 4),
        np.array([True, False]),
        *(np.zeros(shape, dtype) for shape in [0, (0, 3), (2, 0)] for dtype in (float, int, bool)),
    ],
    ids=str,
)
def test_constants(constant):
    param = ga.param("w", value=constant, bounds=[-np.inf, 1e308])
    round_trip(ga.Graph([param * constant, ga.identity(constant), ga.param("v", value=constant)]))


def test_arrays_as_indices(x):
    round_trip(ga.Graph([x[np.array([0, 1])], x[:, np.arange(4) > 1], x[np.zeros(0, int)]]))


@pytest.mark.parametrize("name", NAMES, ids=lambda name: name[:8])
def test_awkward_names(name):
    def uses_everything(v):
        picked = ga.sum(v[:, None], axis=1, keepdims=False) * np.pi + [np.inf, np.nan]
        return picked / v.shape[0] + ga.sum(v, axis=0, keepdims=True)

    def step(carry):
        return uses_everything(ga.dense(carry + outer, 2, name=name) * outer)

    x = ga.input("x", ["batch", 2])
    for outer in (ga.dense(x, 2, name=name), ga.input(name, ["batch", 2]), ga.param(name, [1, 2])):
        round_trip(ga.Graph([uses_everything(outer), ga.scan(step, x, times=2, name="loop")]))
    sized = ga.input("sized", [name if name.isidentifier() else "n", 2])
    round_trip(ga.Graph([uses_everything(sized)]))


def test_ties_and_odd_paths_are_declared(x):
    w = ga.param("deep.w", [4, 4], init="orthogonal")
    a = ga.dense(x, 4, weight=w, name="a")
    b = ga.dense(a, 4, name="b")
    c = ga.dense(b, 4, weight=b.weight, name="c")
    own = ga.param("d.weight", [4, 4], init="zeros")
    text = round_trip(ga.Graph(ga.dense(c, 4, weight=own, name="d")))
    assert "c: dense(b, 4, weight=b.weight)" in text
    assert "d: dense(c, 4, weight=d.weight)" in text


def test_shared_and_deep_expressions_become_temporaries(x):
    shared = ga.dropout(ga.dense(x, 4), 0.5)
    deep = ladder = shared
    for _ in range(3000):
        deep = ga.tanh(deep)
    for _ in range(300):
        ladder = ga.sin(ladder) * ga.cos(ladder)
    graph = ga.Graph([deep.named("deep"), ladder.named("ladder"), shared.named("same")])
    assert len(round_trip(graph)) < 50_000


def test_scans_with_captures_tuples_and_nesting():
    xs = ga.input("xs", ["batch", "time", 3], standardize=True)
    outer = ga.dense(xs[:, 0], 3, name="outer")
    unnamed = outer * 2

    def inner(c):
        return ga.tanh(ga.dense(c, 3, weight=outer.weight), name="t") + unnamed / xs.shape[1]

    def cell(carry, item):
        h = ga.repeat(ga.dense, carry[0] + item + xs.mean, times=2, units=3, name="h")
        ga.relu(h * outer, name="unused")
        return ga.scan(inner, h, times=2)[-1], ga.dense(carry[1], 3)

    for name in ("rnn", None):
        first, second = ga.scan(cell, (outer, outer), over=xs, axis=1, name=name)
        round_trip(ga.Graph([(ga.dense(first, 1) + ga.dense(second, 1)).named("y")]))


def test_graphs_without_lines_or_outputs(x):
    round_trip(ga.Graph(x))
    round_trip(ga.Graph(vertices=[ga.relu(x, name="h")]))
    round_trip(ga.Graph(ga.split(x, 2, axis=1)))
