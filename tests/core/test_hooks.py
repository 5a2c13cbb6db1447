import logging

import numpy as np
import pytest

import graphad as ga
from benchmarks.workloads import seeded_data, spec_file

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])

DIAMOND = """
dtype: float64
inputs: {x: [3]}
params: {w: [1, 2, 3]}
vertices:
  a: w * x
  left: a ** 2
  right: 5 * a
  total: sum(left + right)
  aside: exp(a)
loss: total
"""
LOOP = """
dtype: float64
params: {rate: 2}
blocks:
  grow(h):
    inner: h * rate
    return: inner + 1
vertices:
  path: scan(grow, 1.0, times=3)
  total: path[-1]
loss: total
"""
DATA = {"x": np.ones(3)}


def recording(match="*"):
    calls = []

    def recorder(which):
        return lambda vertex, array: calls.append((which, vertex.name, array))

    return calls, ga.Hook(recorder("forward"), recorder("backward"), match)


def test_fork_cnn_is_seen_once_in_each_pass_and_every_weight_learns(backend):
    model = ga.load(spec_file("fork_cnn"), backend=backend)
    calls, hook = recording()
    data = seeded_data("fork_cnn", model.graph, 2)
    _, gradients = model.value_and_grad(data, hooks=[hook], training=True)
    order = list(model.graph.vertices)
    assert [call[:2] for call in calls] == [
        *(("forward", name) for name in order),
        *(("backward", name) for name in reversed(order)),
    ]
    assert list(gradients) == list(model.graph.trainable)
    assert all(g.any() for path, g in gradients.items() if path.endswith("weight"))


def test_a_hook_gets_the_complete_gradient_and_may_keep_it(backend):
    model, (calls, hook) = ga.loads(DIAMOND, backend=backend), recording("a")
    model.value_and_grad(DATA, hooks=[hook])
    model.value_and_grad({"x": np.zeros(3)}, hooks=[hook])
    assert [call[2].tolist() for call in calls] == [[1, 2, 3], [7, 9, 11], [0] * 3, [5] * 3]


def test_only_what_is_asked_for_runs(backend):
    calls, hook = recording()
    ga.loads(DIAMOND, backend=backend).run(DATA, ["right"], hooks=[hook])
    assert [call[1] for call in calls] == ["x", "a", "right"]


def test_a_replaced_value_passes_its_gradient_straight_through(backend):
    hook = ga.Hook(forward=lambda vertex, array: array + 10, match="a")
    loss, gradients = ga.loads(DIAMOND, backend=backend).value_and_grad(DATA, hooks=[hook])
    assert loss == sum(a**2 + 5 * a for a in (11, 12, 13))
    assert gradients["w"].tolist() == [27, 29, 31]


def test_a_replaced_gradient_reaches_only_what_lies_behind_it(backend):
    hook = ga.Hook(backward=lambda vertex, array: -array, match="left")
    _, gradients = ga.loads(DIAMOND, backend=backend).value_and_grad(DATA, hooks=[hook])
    assert gradients["w"].tolist() == [3, 1, -1]


def test_a_vertex_is_not_confused_with_an_equal_value_elsewhere(backend):
    z = ga.param("z", 0.0)
    loss = ga.exp(z, name="e") * 3 + ga.exp(z) * 100
    model = ga.Model(ga.Graph(loss=loss), backend=backend)
    assert model.value_and_grad(wrt=["e", "z"])[1] == {"e": 3, "z": 103}


def test_inside_a_loop_a_hook_sees_the_iterations_stacked_and_may_not_replace(backend):
    model, (calls, hook) = ga.loads(LOOP, backend=backend), recording("path.inner")
    model.value_and_grad(hooks=[hook])
    assert [call[2].tolist() for call in calls] == [[2, 6, 14], [4, 2, 1]]
    with pytest.raises(ga.GraphadError, match="may only observe"):
        model.run(hooks=[ga.Hook(lambda vertex, array: array, match="path.inner")])


def test_the_inner_pass_of_a_grad_vertex_calls_no_hooks(backend):
    x = ga.param("x", 2.0)
    slope = ga.grad(ga.power(x, 3, name="cube"), x, name="slope")
    calls, hook = recording("slope")
    inner, inner_hook = recording("cube")
    model = ga.Model(ga.Graph(loss=slope), backend=backend)
    assert model.value_and_grad(hooks=[hook, inner_hook]) == (12, {"x": 12})
    assert [call[0] for call in calls + inner] == ["forward", "backward", "forward"]


def test_a_hook_that_raises_leaves_the_model_usable(backend):
    model = ga.loads(DIAMOND, backend=backend)
    with pytest.raises(ZeroDivisionError):
        model.value_and_grad(DATA, hooks=[ga.Hook(backward=lambda vertex, array: 1 / 0)])
    with pytest.raises(ga.GraphadError, match=r"hook on 'a' returned the shape \(2,\)"):
        model.run(DATA, hooks=[ga.Hook(lambda vertex, array: array[:2], match="a")])
    assert model.value_and_grad(DATA)[0] == 44


def test_the_logging_hook(backend, caplog):
    with caplog.at_level(logging.INFO, "graphad.trace"):
        ga.loads(DIAMOND, backend=backend).value_and_grad(DATA, hooks=[ga.hooks.trace("a")])
    assert [message.split()[:2] for message in caplog.messages] == [
        ["forward", "a"],
        ["backward", "a"],
    ]
