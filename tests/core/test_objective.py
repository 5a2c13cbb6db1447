"""The objective's short path, which reuses its arrays from call to call."""

import numpy as np
import pytest

import graphad as ga

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])


def objective_of(line, data, backend):
    text = f"inputs: {{x: [batch]}}\nparams: {{a: 1, b: [2, 3]}}\nvertices:\n  f: {line}\nloss: f"
    return ga.loads(text, backend=backend).objective(data)


def test_results_are_kept_and_changed_data_is_seen(backend):
    data = {"x": np.array([1.0, 2.0])}
    objective = objective_of("a * sum(x) + sum(b ** 2)", data, backend)
    first = objective.value_and_grad(objective.x0)
    data["x"][0] = 5
    second = objective.value_and_grad([2, 1, 1])
    data["x"] = np.ones(3)
    third = objective.value_and_grad(np.arange(6.0)[::2])
    found = [(value, list(gradient)) for value, gradient in (first, second, third)]
    assert found == [(16, [3, 4, 6]), (16, [7, 2, 2]), (20, [3, 4, 8])]


def test_a_bad_point_leaves_the_next_calls_right(backend):
    objective = objective_of("sqrt(a) + sum(where(b > 0, log(b), x[0]))", {"x": [1.0]}, backend)
    for _ in range(2):
        value, gradient = objective.value_and_grad(np.array([4.0, 0, 1]))  # which needs masks
        assert (value, list(gradient)) == (3, [0.25, 0, 1])
        with pytest.warns(ga.GraphadWarning, match="'f'"):
            assert np.isnan(objective.value_and_grad(np.array([-1.0, 1, 1]))[0])
    with pytest.raises(ga.GraphadError, match="shape"):
        objective.value_and_grad(np.ones(1))
