import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native", "auto"])

LINE = """
dtype: float64
inputs: {x: [batch, 2], y: [batch]}
params: {w: [1, 2], spare: 0}
vertices:
  guess: x @ w
  error: sum((guess - y) ** 2)
outputs: [guess]
loss: error
"""
DATA = {"x": [[1, 0], [1, 1], [0, 2]], "y": [0, 0, 0]}


@backends
def test_results_belong_to_the_caller_and_parameters_may_change_in_place(backend):
    model = ga.loads(LINE, backend=backend)
    results = []
    for _ in range(3):
        results.append(model.value_and_grad(DATA, "w")[1]["w"])
        model.params["w"] *= 2
    assert np.array(results).tolist() == [[8, 22], [16, 44], [32, 88]]
    model.run(DATA, ["w"])["w"][:] = 0
    assert model.params["w"].tolist() == [8, 16]


@backends
def test_data_in_any_order_dtype_and_size(backend):
    model, x = ga.loads(LINE, backend=backend), np.arange(12).reshape(2, 6).T
    for rows in (x, x[::-2], x.astype(">f8"), x[:0], np.broadcast_to(x[1], (4, 2))):
        np.testing.assert_array_equal(model.run({"x": rows})["guess"], rows @ [1, 2])


@backends
def test_several_threads_share_a_model(backend):
    model = ga.loads(LINE, backend=backend)

    def gradient(scale):
        data = {"x": np.full((20_000, 2), scale / 64), "y": np.zeros(20_000)}
        return model.value_and_grad(data, "w")[1]["w"][0]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(gradient, range(64)))
    np.testing.assert_allclose(found, 120_000 * (np.arange(64) / 64) ** 2, rtol=1e-12)


def test_a_copy_has_its_own_parameters():
    model = ga.loads(LINE)
    copy.copy(model).params["w"] = [0, 0]
    assert model.params["w"].tolist() == [1, 2]


def test_all_that_is_wrong_with_parameters_is_one_error():
    with pytest.raises(ga.GraphadError) as caught:
        ga.loads(LINE, params={"w": [1, 2, 3], "v": 1})
    for part in ("wrong shape: 'w'", "unknown: 'v'", "missing: 'spare'"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [[1, 2]]}, "lacks the input 'y'"),
        ({"x": [[1, 2]], "y": [1, 2]}, "'x' has batch = 1"),
        ({"x": [["a", "b"]], "y": [1]}, "must hold real numbers"),
        ([1, 2], "must map input names"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ga.GraphadError, match=message):
        ga.loads(LINE).value_and_grad(data, "w")


def test_a_saved_model_loads_whole(tmp_path):
    model = ga.loads(LINE, seed=7, params={"w": [3, 4], "spare": 5})
    model.save(tmp_path / "line.safetensors")
    again = ga.load(tmp_path / "line.safetensors")
    assert (again.graph, again.seed) == (model.graph, 7)
    assert again.run(DATA)["guess"].tolist() == [3, 7, 8]
