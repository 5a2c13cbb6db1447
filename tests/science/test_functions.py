"""Special functions far out in their ranges, random numbers, and names that graphad lacks."""

import numpy as np
import pytest
from scipy import special, stats

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])
WIDE = np.r_[0, np.geomspace(1e-300, 1e150, 46), np.geomspace(0.01, 900, 90), np.inf]
BOTH = np.r_[WIDE, -WIDE, np.nan]
GRID = np.r_[0, np.geomspace(1e-3, 1e3, 13)]


def run(name, backend, *arrays):
    inputs = [ga.input(f"x{i}", ["n"]) for i in range(len(arrays))]
    graph = ga.Graph([getattr(ga, name)(*inputs, name="y")], dtype="float64")
    data = {x.name: array.ravel() for x, array in zip(inputs, arrays, strict=True)}
    return ga.Model(graph, backend=backend).run(data)["y"].reshape(arrays[0].shape)


@backends
@pytest.mark.filterwarnings("ignore::graphad.GraphadWarning")  # of results that are not finite
@pytest.mark.parametrize(
    ("name", "arrays", "rtol", "atol"),
    [
        ("log_ndtr", [BOTH], 1e-12, 1e-300),
        ("erfcx", [BOTH], 1e-12, 0),
        ("ndtri", [np.r_[BOTH, 1 - WIDE, 0.5]], 1e-12, 0),
        *((name, [BOTH], 1e-13, 0) for name in ("i0e", "i1e")),
        *((name, [BOTH[abs(BOTH) < 1e4]], 0, 1e-14) for name in ("j0", "j1")),
        ("gammainc", np.meshgrid(GRID[1:], [*GRID, np.inf]), 1e-11, 1e-300),
        ("voigt_profile", np.meshgrid(GRID, GRID, GRID), 1e-8, 1e-300),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_against_scipy(name, arrays, rtol, atol, backend):
    found = run(name, backend, *arrays)
    np.testing.assert_allclose(found, getattr(special, name)(*arrays), rtol, atol)


NOISE = """
vertices:
  a: random_normal([20000])
  b: random_normal([20000])
  u: random_uniform([100, 200])
"""


@backends
def test_random_numbers_have_their_distributions(backend):
    found = ga.loads(NOISE, backend=backend).run()
    assert stats.kstest(found["a"], "norm").pvalue > 0.01
    assert stats.kstest(found["u"].ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef([found["a"], found["b"], found["u"].ravel()]) - np.eye(3)).max() < 0.03


def test_random_numbers_follow_the_seed_and_the_step():
    def drawn(seed=0, backend="numpy", **options):
        return ga.loads(NOISE, seed=seed, backend=backend).run(**options)["u"]

    model = ga.loads(NOISE)
    first, second = (model.run(training=True)["u"] for _ in range(2))
    np.testing.assert_array_equal(second, drawn(backend="native", training=True, step=1))
    assert not np.array_equal(first, second)
    assert not np.array_equal(drawn(), drawn(seed=1))


@pytest.mark.parametrize(("name", "library"), [("logm", "scipy.linalg"), ("eig", "numpy.linalg")])
def test_a_function_that_is_missing_is_not_taken_for_a_typo(name, library):
    with pytest.raises(ga.GraphadError, match=f"graphad lacks {library}.{name}") as caught:
        ga.loads(f"vertices:\n  y: {name}(eye(2))")
    assert "mean" not in caught.value.remedy


def test_the_tails_of_a_nearly_gaussian_voigt_profile():
    x, gamma = np.meshgrid([0, 2, 5, 9, 12, 30, 200, 1e6], [0, 1e-18, 1e-14, 1e-10, 1e-6, 1e-5])
    found = run("voigt_profile", "native", x, np.ones_like(x), gamma)
    np.testing.assert_allclose(found, special.voigt_profile(x, 1, gamma), 1e-8)
    model = ga.loads("params: {k: 1.0}\nvertices:\n  y: log(voigt_profile(10, k, 0))\nloss: y")
    assert model.value_and_grad()[1]["k"] == pytest.approx(99)


@pytest.mark.parametrize("fp", [[0, 1, np.nan, 1], [0, 1, np.inf, 1], [1, 1, 1e30, 1]])
def test_a_point_of_interp_is_exact_whatever_its_neighbours(fp):
    arrays = np.array([0, 1, 1.5, 2, 2.75, 3]), np.arange(4.0), np.array(fp, float)
    found = ga.Model(ga.Graph(ga.interp(*arrays, name="y"))).run()["y"]
    np.testing.assert_allclose(found, np.interp(*arrays))


def test_expm_of_fast_rates_in_float32():
    model = ga.loads("dtype: float32\nvertices:\n  y: expm([[-1e6, 1e6], [1, -1]])")
    np.testing.assert_allclose(model.run()["y"].sum(1), 1, 1e-6)


@pytest.mark.parametrize(
    ("line", "words"), [("x + random_uniform([2])", "random numbers"), ("fft(x)", "complex")]
)
def test_what_onnx_lacks_is_named(line, words, tmp_path):
    with pytest.raises(ga.GraphadError, match=words):
        ga.loads(f"inputs: {{x: [2]}}\nvertices:\n  y: {line}").save(tmp_path / "m.onnx")
