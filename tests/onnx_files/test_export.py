"""Exports pass ONNX's checker, match in onnxruntime, and import back."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import graphad as ga
from graphad.model.samples import random_inputs
from tests.onnx_files.helpers import assert_same, floats, round_trip, run, session

SPECS = sorted((Path(__file__).parents[2] / "specs").glob("*.yaml"))
SLOW = ("resnet18", "transformer", "predator_prey", "alphazero")
MARKED = [pytest.param(f, marks=[pytest.mark.models] * (f.stem in SLOW)) for f in SPECS]
REFUSED = {"implicit_layer": "fixed_point in 'state'", "impedance": "complex numbers"}
REFUSED |= dict.fromkeys(["doses", "neural_ode"], "odeint in")
SMALL_LLAMA = {"vocab": 50, "width": 36, "depth": 2, "hidden": 24}
LAYERS = {"dense", "conv2d", "batchnorm", "layernorm", "max_pool2d", "avg_pool2d"}


def spec(*lines, x="[batch, 3]"):
    body = "\n".join(f"  {line}" for line in lines)
    return ga.loads(f"dtype: float32\ninputs: {{x: {x}}}\nvertices:\n{body}", backend="numpy")


def layers_of(graph):
    behind = ga.Graph([graph[path] for path in graph.outputs]).expressions
    return Counter(vertex.op for vertex in behind if vertex.op in LAYERS)


@pytest.mark.parametrize("file", MARKED, ids=lambda file: file.stem)
def test_every_bundled_spec_round_trips_or_names_the_op(file, tmp_path):
    model = ga.load(file, vars=SMALL_LLAMA if file.stem == "llama" else None, backend="numpy")
    if file.stem in REFUSED:
        with pytest.raises(ga.GraphadError, match=REFUSED[file.stem]):
            model.save(tmp_path / "m.onnx")
        return
    data = random_inputs(model.graph)
    one = {k: v[:1] if model.graph[k].shape[:1] == ("batch",) else v for k, v in data.items()}
    again = round_trip(model, tmp_path / "m.onnx", data, one)
    assert set(again.graph.trainable) == set(again.params) & set(model.graph.trainable)
    assert layers_of(again.graph) >= layers_of(model.graph)  # any product by a weight is dense now


@pytest.mark.parametrize(("name", "output"), [("burgers", "u_xx"), ("gradient_penalty", "slope")])
def test_derivatives_export_as_ordinary_ops(name, output, tmp_path):
    model = ga.load(SPECS[0].with_stem(name))
    model = ga.Model(model.graph.replace(outputs=[output]), model.params, backend="numpy")
    round_trip(model, tmp_path / "m.onnx", random_inputs(model.graph), tolerance=1e-4)


def test_an_exported_gradient_discards_what_graphad_does(tmp_path):
    model = spec("y: grad(sum(where(x > 0, sqrt(x), x)), x)", x="[n]")
    model.save(tmp_path / "m.onnx")
    assert run(tmp_path / "m.onnx", {"x": np.float32([-1, 4])})["y"].tolist() == [1, 0.25]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "call",
    [
        *("log(softmax(x))", "log(0.5 * softmax(x) + softmax(-x))[:, 1]", "log(sigmoid(x))"),
        *("log(1 - sigmoid(x))", "sigmoid(x) / sigmoid(x - 1)", "log(softplus(x))"),
        *("grad(sum(log(softmax(x))), x)", "scan(add_log, zeros([4]), over=sigmoid(x / 50))"),
        *("log(cumsum(exp(x), 1))", "log(cumsum(exp(x / 100 + 100), 0))"),
    ],
)
def test_extreme_values(call, dtype, tmp_path):
    model = ga.loads(
        f"dtype: {dtype}\ninputs: {{x: [n, 4]}}\nblocks:\n  add_log(h, p): h + log(p)\n"
        f"vertices:\n  y: {call}",
        backend="numpy",
    )
    x = np.array([[0, -10, -17, -30], [-100, -200, 17, 1], [-850, 850, 0, 20]], dtype)
    model.save(path := tmp_path / "m.onnx")
    expected, again = model.run({"x": x})["y"], ga.load(path, backend="numpy")
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(run(path, {"x": x})["y"], expected, 1e-5, 1e-6)
    slopes = [each.vjp({"x": x[:1]}, expected[:1], "x")[1] for each in (again, model)]
    np.testing.assert_allclose(slopes[0]["x"], slopes[1]["x"], 1e-4, 1e-4)


def test_a_sigmoid_that_nothing_magnifies_stays_one_op(tmp_path):
    spec("y: log_softmax(dense(sigmoid(x), 2))").save(tmp_path / "m.onnx")
    assert "Sigmoid" in [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]


def test_loops_branches_and_their_gradients(tmp_path):
    model = ga.loads("""
inputs: {x: [time, 3]}
blocks:
  step(h, item): cond(sum(item) > 0, tanh, sin, dense(h, 3) + item)
vertices:
  states: scan(step, zeros([3]), over=x)
  slope: grad(sum(states ** 2), x)
outputs: [states, slope]
""")
    round_trip(model, tmp_path / "m.onnx", {"x": floats(1, 3)}, {"x": floats(6, 3)})


def test_inference_mode_with_statistics_and_standardisation(tmp_path):
    x = ga.input("x", ["batch", 3], standardize=True)
    model = ga.Model(ga.Graph([ga.dropout(ga.batchnorm(x, name="norm"), 0.5, name="y")]))
    for seed, path in enumerate(model.params):
        model.params[path] = 1 + floats(3, seed=seed) ** 2
    again = round_trip(model, tmp_path / "m.onnx", {"x": floats(5, 3)})
    assert set(again.graph.trainable) == {"norm.weight", "norm.bias"}
    (declared,) = onnx.load(tmp_path / "m.onnx").graph.output
    assert declared.type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize("call", ["prod(x, 0)", "cumprod(x, 0)"])
def test_products_over_a_dynamic_size(call, tmp_path):
    for rows in 1, 4, 13:
        round_trip(spec(f"y: {call}"), tmp_path / "m.onnx", {"x": floats(rows, 3)})


@pytest.mark.parametrize("call", ["roll(x, 1, 0)", "diagonal(x)", "trace(x)"])
def test_what_needs_a_fixed_size_is_refused_for_a_dynamic_one(call, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    with pytest.raises(ga.GraphadError, match=rf"{call.partition('(')[0]} in 'y'.*fixed size"):
        spec(f"y: {call}").save(path)
    assert path.read_bytes() == b"earlier"
    round_trip(spec(f"y: {call}", x="[4, 3]"), path, {"x": floats(4, 3)})


@pytest.mark.parametrize(
    "call",
    [
        *("x[:5]", "x[-5:][0]", "x[:5][-3:][:1]", "x[3:]", "x[::-2]", "x[4::-1]", "x[-5:-4]"),
        *("mean(x[:5], 0)", "grad(mean(x[:5]), x)", "split(x, [4])[1]", "diff(x, 3, 0)"),
        *("pad(x, [[4, 0], [0, 0]], mode=reflect)", "x[3]", "arange(3, batch)", "x[1:batch:2]"),
        *("linspace(0, 1, batch)", "median(x, 0)", "tril(x @ transpose(x))"),
    ],
)
def test_a_short_axis_gives_the_right_answer_or_an_error(call, tmp_path):
    model, path = spec(f"y: {call}"), tmp_path / "m.onnx"
    model.save(path)
    again = ga.load(path, backend="numpy")
    for size in range(1, 9):
        for answer in (lambda data: run(path, data), again.run):
            data = {"x": floats(size, 3)}
            try:
                found = answer(data)
            except Exception:
                assert size < 5
            else:
                assert_same(found, model.run(data))


def test_all_that_prevents_an_export_is_named_at_once(tmp_path):
    model = spec("a: gammaln(x)", "b: inv(transpose(x) @ x)")
    with pytest.raises(ga.GraphadError, match=r"(?s)gammaln in 'a'.*inv in 'b'"):
        model.save(tmp_path / "m.onnx")


def test_outputs_that_are_inputs_parameters_tuples_or_equal(tmp_path):
    model = ga.loads("""
dtype: float32
inputs: {x: [batch, 2]}
params: {w: [1.0, 2.0]}
vertices: {a: x * w, b: x * w, c: x, parts: "split(x, 2, axis=1)"}
outputs: [x, w, a, b, c, parts]
""")
    model.save(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    expected = model.run(data := {"x": floats(3, 2)})
    expected["parts[0]"], expected["parts[1]"] = expected.pop("parts")
    assert_same(run(tmp_path / "m.onnx", data), expected)
    assert_same(ga.load(tmp_path / "m.onnx").run(data), expected)


def test_a_custom_op_exports_under_the_same_checks(tmp_path):
    @ga.op
    def third(x):
        return x[:5][-3:][:1] / x.shape[0]

    @ga.op
    def turned(x):
        return ga.roll(x, 1, 0)

    for each in (third, turned):  # with a rule, an op is one vertex
        each.forward(lambda dx, y, x: dx[: y.shape[0]])

    x, path = ga.input("x", ["n"]), tmp_path / "m.onnx"
    with pytest.warns(ga.GraphadWarning, match="cannot hold the .* rules of 'third'.* at 'y'"):
        round_trip(
            ga.Model(ga.Graph([third(x, name="y")], dtype="float32")), path, {"x": floats(6)}
        )
    with pytest.raises(Exception, match="y needs n - 5 >= 0"):
        run(path, {"x": floats(4)})
    with pytest.raises(ga.GraphadError, match=r"turned in 'y'.*fixed size"):
        ga.Model(ga.Graph([turned(x, name="y")])).save(path)
    with pytest.raises(ga.GraphadError, match="sinc in 'y'"):
        ga.Model(ga.Graph([ga.external(np.sinc)(x, name="y")])).save(path)


@pytest.mark.parametrize(
    "cut", [":-3:2", "3::2", "1:t - 2:3", "t - 2::-1", "-1:t - 2:-2", "t // 2:1:-2", ":2:-3"]
)
def test_a_strided_slice_that_may_be_empty_is_as_in_numpy_or_fails(cut, tmp_path):
    spec(f"y: 'x[{cut}]'", x="[t]").save(path := tmp_path / "m.onnx")
    runtime, again = session(path), ga.load(path, backend="numpy")
    for t in range(1, 8):
        x = floats(t)
        try:
            found = run(runtime, {"x": x})["y"]
        except Exception as error:
            assert t < 4 and "needs" in str(error)
            continue
        assert found.tolist() == again.run({"x": x})["y"].tolist() == eval(f"x[{cut}]").tolist()


def test_stop_gradient_comes_back(tmp_path):
    lines = "a: x + stop_gradient(round(x) - x)", "y: grad(sum(a * stop_gradient(x) * x), x) + a"
    data = {"x": floats(2, 3)}
    again = round_trip(spec(*lines), tmp_path / "m.onnx", data)
    # y is c * (x + a) + a for a constant c that equals x, and the slope of a is 1.
    assert_same(again.vjp(data, np.ones((2, 3)), wrt=["x"])[1], {"x": 2 * data["x"] + 1})


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize("line", ["embedding(i, 4, 2)", "one_hot(i, 4)"])
def test_an_id_that_graphad_refuses_fails_in_a_runtime_too(line, bad, tmp_path):
    model = ga.loads(f"inputs: {{i: {{shape: [n], dtype: int}}}}\nvertices:\n  y: {line}")
    model.save(file := tmp_path / "m.onnx")
    session, good = onnxruntime.InferenceSession(file), {"i": np.array([0, 3])}
    np.testing.assert_allclose(session.run(None, good)[0], model.run(good)["y"])
    with pytest.raises(Exception, match="from 0 to 3"):
        session.run(None, {"i": np.array([0, bad])})
    with pytest.raises(ga.GraphadError, match="out of range"):
        ga.load(file).run({"i": [0, bad]})


def test_each_running_sum_of_exponentials_has_its_own_scale(tmp_path):
    ga.loads("inputs: {x: [b, t]}\nvertices:\n  y: log(cumsum(exp(x), axis=1))").save(
        file := tmp_path / "m.onnx"
    )
    model, x = ga.load(file), np.array([[-1000, -999, 0, 1000], [1, 2, 3, 4.0]])
    data = {"x": x.astype(model.graph.dtype)}
    for found in (onnxruntime.InferenceSession(file).run(None, data)[0], model.run(data)["y"]):
        np.testing.assert_allclose(found, np.logaddexp.accumulate(x, 1), 1e-6, 1e-6)
