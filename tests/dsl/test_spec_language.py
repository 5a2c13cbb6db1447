"""What expressions, sections, blocks and chains mean."""

import math

import numpy as np
import pytest
from spec_helpers import SPECS, X, lines, load, refusal, round_trip, value

import graphad as ga
from graphad.dsl.loader import open_model, parse_value
from graphad.ops.derivatives import penalised

TABLE = np.arange(12.0).reshape(3, 4)


def numbers(params):
    return sum(math.prod(param.shape) for param in params)


def test_resnet_has_the_parameters_of_torchvision():
    graph = open_model(SPECS / "resnet18.yaml").graph
    assert numbers(graph[path] for path in graph.trainable) == 11_689_512
    assert {"layer2.0.downsample.1.running_var", "layer1.1.bn2.bias"} <= set(graph.params)


def test_alphazero_penalises_its_kernels():
    graph = open_model(SPECS / "alphazero.yaml").graph
    assert numbers(graph[path] for path in graph.trainable) == 1_672_328
    (penalty,) = (vertex for vertex in graph.expressions if vertex.op == "l2_penalty")
    assert numbers(penalised(penalty)) == 1_667_776


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x ** 2 + 7 // 2 - 7 % 4 * x / 2", -(TABLE**2) + 3 - 3 * TABLE / 2),
        ("x @ transpose(x)", TABLE @ TABLE.T),
        ("(x > 2) & ~(x >= 9) | (x == 0)", (TABLE > 2) & ~(TABLE >= 9) | (TABLE == 0)),
        ("2 < x <= 5", (TABLE > 2) & (TABLE <= 5)),
        ("x != 3", TABLE != 3),
        ("x[:, none, 1:]", TABLE[:, None, 1:]),
        ("x[[0, 0, 2]]", TABLE[[0, 0, 2]]),
        ("x[..., ::-2][-1]", TABLE[..., ::-2][-1]),
        ("x[argmax(x[:, 0])]", TABLE[2]),
        ("x * [1, 2, 3, 4]", TABLE * [1, 2, 3, 4]),
        ("2 * [1, 2] + [3, 4]", [5, 8]),
        ("x if 1 > 2 else -x", -TABLE),
        ("x if sqrt(4) == 2 else no_such_name", TABLE),
        ("stack([pi, inf, nan, true, False])", [np.pi, np.inf, np.nan, 1, 0]),
        ("split(x, 2, axis=1)[1]", TABLE[:, 2:]),
        ("reshape(x, [2 * batch, -1])", TABLE.reshape(6, 2)),
        ("sum(x) / batch", 22),
        ("x[:, 0][:, none] - x[:, 0]", TABLE[:, :1] - TABLE[:, 0]),
        ("[[1, 2], [3, 4 * 2]]", [[1, 2], [3, 8]]),
        ("grad(sum(x * x), x)", 2 * TABLE),
        (" + ".join(["x"] * 1500), 1500 * TABLE),
    ],
    ids=lambda each: each[:40] if isinstance(each, str) else "",
)
def test_expressions(expression, expected):
    np.testing.assert_allclose(value(expression, X, x=TABLE), expected, rtol=1e-6)


def test_types():
    head = "dtype: float64\ninputs: {n: {shape: [], dtype: int}}\nparams: {w: 1}\n"
    graph = load(lines("a: n / n", "b: n // n", "c: n + w", "d: n > 0", head=head))
    assert [graph[name].dtype for name in "abcdw"] == ["f8", "i8", "f8", "?", "f8"]
    assert load(lines("v: cast(x, float64)"))["v"].dtype == "float64"


def test_outputs_default_to_what_nothing_uses():
    graph = load(lines("c: b + 1", "a: x * 2", "b: a", "d: x"))
    assert graph.outputs == ("c", "d")
    assert list(graph.vertices) == ["x", "a", "b", "c", "d"]
    assert load(lines("relu: x", "h: relu(x)")).outputs == ("relu", "h")
    assert "d" in load(lines("a: x", "d: x") + "outputs: a").vertices


def test_vars_are_replaced_before_anything_is_evaluated():
    head = "vars: {wide: 2 * width, width: 1 / 0, act: relu}\ninputs: {x: [batch, width]}\n"
    graph = load(lines("h: act(dense(x, wide))", head=head), width=np.int64(3), act="tanh")
    assert (graph["h"].op, graph["h.weight"].shape) == ("tanh", (6, 3))
    assert "Did you mean 'width'?" in str(refusal(lines("h: x", head=head), widht=3))


def test_vars_hold_lists_words_and_text():
    head = X + 'vars: {units: [3, 5], mode: wide, rule: "ij->j", scale: 1 / sqrt(4)}\n'
    graph = load(
        lines("h: dense(x, units[1] if mode == wide else 1)", "s: einsum(rule, h)*scale", head=head)
    )
    assert graph == load(lines("h: dense(x, 5)", 's: einsum("ij->j", h) * 0.5'))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("1e-3", 0.001), ("010", 10), ("[1, 2]", [1, 2]), ("true", True), ("a-b.csv", "a-b.csv")],
)
def test_set_values(typed, meant):
    assert parse_value(typed) == meant


def test_params():
    graph = load("""
        params:
          gain: 1
          row: [1, 2]
          held: {value: 2, trainable: no, bounds: [0, inf]}
          a: {shape: [2, 2], init: ones}
          b: {shape: [200], init: uniform(3, 4)}
        vertices: {v: gain}
    """)
    params = ga.Model(graph, backend="numpy").params
    assert graph.trainable == ("gain", "row", "a", "b")
    assert params["row"].dtype == "float32" and params["a"].sum() == 4
    assert 3 <= params["b"].min() < params["b"].max() <= 4
    assert graph["held"].arguments["bounds"] == (0, math.inf)


BLOCKS = """
inputs: {x: [batch, 4]}
params: {gain: 2}
blocks:
  one(x, units=4): dense(x, units) * gain
  two(x, units=4, more=2 * units):
    return: dense(inner, more)
    inner: dense(x, units)
  steps(x):
    - one(x)
    - relu(_)
  own(x):
    w: param([4, 4], init=normal(std=0.1))
    return: x @ w
  plain(x): relu(x)
  twice(f, x): f(f(x))
  deep(x, n): deep(dense(x, 4, bias=false), n - 1) if n > 0 else x
"""


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("relu(dense(flatten(x), 8))", "weight bias"),
        ("dense(dense(x, 2), 3, bias=false)", "0.weight 0.bias 1.weight"),
        ("rmsnorm(x) + one(plain(x))", "0.weight 1.weight 1.bias"),
        ("two(x)", "inner inner.weight inner.bias weight bias"),
        ("steps(x)", "0 0.weight 0.bias 1"),
        ("own(x)", "w"),
        ("[rmsnorm(x), relu(_), _ + h.0]", "0 0.weight 1 2"),
        ("repeat(rmsnorm, x, times=2)", "0 0.weight 1 1.weight"),
        ("repeat(own, x, 2)", "0 0.w 1 1.w"),
        ("repeat(own, x, times=0)", ""),
        ("scan(two, x, times=3, more=4)", "inner inner.weight inner.bias weight bias"),
        ("twice(rmsnorm, x)", "0.weight 1.weight"),
        ("deep(x, 2)", "0.weight 1.weight"),
    ],
)
def test_paths(line, paths):
    graph = load(lines(f"h: {line}", head=BLOCKS))
    below = {path for path in [*graph.vertices, *graph.params] if path.startswith("h.")}
    assert below == {f"h.{path}" for path in paths.split()}
    round_trip(graph)


def test_numbering_is_innermost_first_and_then_left_to_right():
    graph = load(lines("h: concat([dense(dense(x, 1), 2), dense(x, 3)], axis=1)"))
    assert [graph[f"h.{i}.bias"].shape for i in range(3)] == [(1,), (2,), (3,)]


def test_a_path_is_a_value_and_ties_weights():
    graph = load(
        lines(
            "b: dense(t.1.inner, 4, weight=t.0.inner.weight)",
            "t: repeat(two, x, times=2, more=4)",
            head=BLOCKS,
        )
    )
    assert [param.name for param in graph["b"].params] == ["b.bias", "t.0.inner.weight"]
    assert [vertex.name for vertex in graph["b"].inputs] == ["t.1.inner"]


def test_the_longest_declared_prefix_wins():
    graph = load(lines("a: dense(x, 2)", "a.b: dense(a, 3)", "c: a.b.bias", "d: a.bias"))
    assert (graph["c"].shape, graph["d"].shape) == ((3,), (2,))


def test_names_of_ops_words_and_keywords_are_free():
    graph = load("""
        inputs: {lambda: [batch, 1, 5, 5]}
        blocks:
          layer(relu, in=same): relu(conv2d(relu, 1, padding=in))
          tanh(x): x
        vertices:
          same: conv2d(lambda, 1, padding=same)
          layer: repeat(layer, same, times=2)
          conv2d: repeat(conv2d, layer, times=1, filters=1, padding=valid)
          sum: sum(tanh(conv2d))
          pi: sum + l2_penalty(sum, of=[conv2d])
          if: pi if true else sum
    """)
    assert graph["conv2d"].shape == ("batch", 1, 3, 3)
    assert graph["if"].inputs == (graph["pi"],)
    assert "tanh" not in {vertex.op for vertex in graph.expressions}
    round_trip(graph)


def test_scan_with_a_tuple_carry():
    head = "inputs: {xs: [time]}\nblocks:\n  f(c, item, k): (c[0] + item * k, c[1] + 1)\n"
    total = value("scan(f, (0, 0), over=xs, k=2)[0]", head, xs=[1, 2, 3])
    assert total.tolist() == [2, 6, 12]


def test_temporaries_are_no_vertices():
    graph = load(lines("__1: x * 2", "h: __1 + __1"))
    assert (list(graph.vertices), graph.outputs) == (["x", "h"], ("h",))


def test_settings():
    graph = load("""
        vars: {rate: 1e-2, rounds: 5}
        inputs: {x: [batch, 2], y: [batch]}
        vertices: {e: mse(sum(x, axis=1), y)}
        data:
          file: ../2024 rows.csv
          columns: {x: [010, "a, b"], y: "p*"}
          standardize: [x]
          missing: drop
        train:
          optimizer: adam(rate / 10, betas=(0.8, 0.9))
          epochs: 2 * rounds
          batch: 1e2
          validation: 0.2
          metrics: e
        search: {generations: rounds, activations: [relu, "tanh"], mutations: {grow: 1e-3}}
    """)
    assert graph.settings == {
        "data": {
            "file": "../2024 rows.csv",
            "columns": {"x": ["010", "a, b"], "y": "p*"},
            "missing": "drop",
        },
        "train": {
            "optimizer": {"name": "adam", "arguments": {"lr": 0.001, "betas": [0.8, 0.9]}},
            **{"epochs": 10, "batch": 100, "validation": 0.2, "metrics": ["e"]},
        },
        "search": {
            "generations": 5,
            "activations": ["relu", "tanh"],
            "mutations": {"grow": 0.001},
        },
    }
    assert (list(graph.params), graph.trainable) == (["x.mean", "x.scale"], ())
    round_trip(graph)


def test_a_tuple_is_unpacked_wherever_its_line_stands():
    graph = load(lines("y: a - 2 * b", "a, b: split(x, 2, axis=1)"))
    found = ga.Model(graph).run({"x": TABLE})["y"]
    np.testing.assert_array_equal(found, TABLE[:, :2] - 2 * TABLE[:, 2:])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a, b: ones([3, 2])", "needs 2 values, but this is an array of shape (3, 2)"),
        ("a, b: (x, x, x)", "but this is a tuple of 3"),
        ("a, a: (x, x)", "'a' is defined twice"),
        ("a, x: (1, 2)", "'x' is defined twice"),
        ("a, b: (b, x)", "'b' depends on itself"),
        ("a,: (x,)", "cannot be a name"),
    ],
)
def test_bad_unpacking(line, message):
    assert message in refusal(lines(line)).message
