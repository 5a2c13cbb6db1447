"""Properties that hold for any DAG."""

import numpy as np
import pytest

import graphad as ga
from tests.core.random_graphs import as_graph, as_spec, random_data, random_lines

pytestmark = pytest.mark.filterwarnings("ignore:the gradient of .* is zero")


@pytest.mark.parametrize("seed", range(30))
def test_native_agrees_with_numpy_and_both_with_differences(seed):
    inputs, lines = random_lines(seed)
    graph, data = as_graph(inputs, lines, "float64"), random_data(inputs, seed)
    wrt = [*graph.trainable, *inputs]
    reference = ga.Model(graph, backend="numpy")
    loss, expected = reference.value_and_grad(data, wrt)

    for dtype, tolerance in (("float64", 1e-11), ("float32", 2e-4)):
        model = ga.Model(graph.replace(dtype=dtype), reference.params, backend="native")
        value, found = model.value_and_grad(data, wrt)
        assert value == pytest.approx(loss, abs=tolerance)
        for path in wrt:
            bound = tolerance * max(1, np.abs(expected[path]).max())
            np.testing.assert_allclose(found[path], expected[path], rtol=0, atol=bound)

    random, step = np.random.default_rng(seed), 1e-6
    for path in wrt:
        array = data[path] if path in data else reference.params[path]
        direction, ends = random.normal(size=array.shape), []
        for move in (step, -2 * step, step):
            array += move * direction
            ends.append(reference.run(data, ["total"])["total"])
        difference = (ends[0] - ends[1]) / (2 * step)
        assert np.sum(expected[path] * direction) == pytest.approx(difference, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_the_spec_the_builder_and_the_round_trip_are_one_graph(seed):
    inputs, lines = random_lines(seed)
    built, loaded = as_graph(inputs, lines, "float32"), ga.loads(as_spec(inputs, lines, "float32"))
    again = ga.loads(built.to_yaml())
    assert built == loaded.graph == again.graph
    assert built != as_graph(inputs, lines | {"v0": f"2 * ({lines['v0']})"}, "float32")
    data = random_data(inputs, seed)
    np.testing.assert_array_equal(loaded.run(data)["last"], again.run(data)["last"])
