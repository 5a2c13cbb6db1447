import numpy as np
import pytest

import graphad as ga
from graphad.graph.op import Op
from graphad.graph.vertex import OPS
from graphad.ir.node import Node
from graphad.ir.primitives import pointwise
from graphad.ir.primitives.marks import custom_jvp


def checked(expression, start):
    spec = f'params: {{x: {start}}}\nvertices:\n  y: "{expression}"\n  z: sum(y)\nloss: z'
    return ga.gradcheck(ga.loads(spec))


@pytest.mark.parametrize(
    ("expression", "start"),
    [
        ("sin(x) * stop_gradient(x)", [1, 2]),
        ("x + stop_gradient(round(x) - x)", [0.3, 1.8]),
        ("x - mean(x)", [0.1, 0.7, 0.3]),
        ("exp(x * 1e7)", 1e-7),
        ("log(x)", [1e-8, 1e8]),
        ("1e-20 * sin(x)", 1),
        ("sin(cast(x, float32))", 1),
        ("grad(sum(x ** 3 * stop_gradient(x)), x)", [1, 2]),
    ],
)
def test_right_gradients_pass_with_nothing_skipped_but_rounding(expression, start):
    result = checked(expression, start)
    assert result.ok
    assert result.vertex is None
    assert result.entries[0].skipped == 0 or expression == "x - mean(x)"


@pytest.mark.parametrize("expression", ["relu(x)", "floor(x) + x", "clip(x, 0, 5)"])
def test_kinks_are_skipped(expression):
    result = checked(expression, [0, 0.5, 0])
    assert result.ok
    assert result.entries[0].skipped == 2
    assert checked(expression, [0] * 20).ok


def test_a_gradient_that_is_not_finite_fails():
    result = checked("sqrt(x)", [0, 1])
    assert not result
    assert result.vertex == "y"


@pytest.mark.parametrize("factor", [1.001, 0, -1])
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_the_vertex_with_a_wrong_rule_is_named(monkeypatch, factor, backend):
    def wrong(x: Node) -> Node:
        value = pointwise.sin(x)
        return custom_jvp(value, x, rule=lambda y, x, t: t * pointwise.cos(x) * factor)

    monkeypatch.setitem(OPS, "sin", OPS["sin"])  # to be put back afterwards
    x = ga.input("x", ["batch", 5])
    first = ga.relu(ga.dense(x, 30), name="first")
    middle = Op("sin", wrong)(first, name="middle")
    loss = ga.mean(ga.dense(middle, 3, name="last") ** 2)
    result = ga.gradcheck(ga.Model(ga.Graph(loss=loss), backend=backend))
    assert result.vertex == "middle"
    assert [entry.path for entry in result.entries if entry.ok] == ["last.weight", "last.bias"]
    assert "vertex 'middle' is the first that disagrees" in str(result)


def test_without_a_loss_or_parameters_it_checks_outputs_against_inputs():
    model = ga.Model(ga.Graph([ga.softmax(ga.input("x", [2, 3]))]))
    result = ga.gradcheck(model, {"x": np.arange(6.0).reshape(2, 3)})
    assert result.ok
    assert [entry.path for entry in result.entries] == ["x"]


def test_the_data_is_a_file_or_else_that_of_the_spec(tmp_path):
    spec = "inputs: {x: [batch]}\nparams: {w: 2}\nvertices: {y: sum(sqrt(w * x))}\nloss: y\n"
    (tmp_path / "root.yaml").write_text(spec + "data: {file: negative.csv}")
    (tmp_path / "negative.csv").write_text("x\n1\n-1\n")
    (tmp_path / "positive.csv").write_text("x\n1\n2\n")
    model = ga.load(tmp_path / "root.yaml")
    assert ga.gradcheck(model, tmp_path / "positive.csv").ok
    assert not ga.gradcheck(model).ok
