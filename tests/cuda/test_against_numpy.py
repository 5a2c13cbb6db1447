"""The op catalogue and the shared specs on the GPU back end, against the NumPy one."""

import contextlib

import numpy as np
import pytest

import graphad as ga
from benchmarks.workloads import WORKLOADS, seeded_data, seeded_weights, spec_file
from graphad.backends.cuda import compiler, device, executable, loop_nests
from tests.cuda import simulated
from tests.ops.cases import CASES
from tests.ops.test_catalogue import TOLERANCE, assert_close
from tests.ops.trial import Trial

pytestmark = pytest.mark.cuda
# With `--dist loadgroup`, only one worker compiles the catalogue for each.
DTYPES = [pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in ("float32", "float64")]


class Planned(Exception):
    pass


def planned(calls):
    """The kernels that the calls need. Nothing is compiled or run."""
    kernels = {}

    def stop(*_, **__):
        raise Planned

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "load", lambda _, found: kernels.update(found))
        patch.setattr(executable.Executable, "__call__", stop)
        for call in calls:
            with contextlib.suppress(Planned):
                call()
    return kernels


@pytest.fixture(scope="module", params=DTYPES)
def trials(request):
    found = {str(case): Trial(case, "cuda", request.param) for case in CASES}
    # A translation unit for each program would take minutes.
    compiler.load(device.current(), planned(trial.run for trial in found.values()))
    return found


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:  # a skip for each case would bury the others
        cases = dict.fromkeys(map(str, CASES)) if metafunc.config.getoption("cuda") else ["all"]
        metafunc.parametrize("case", list(cases))


def test_value_and_gradients(trials, case):
    trial = trials[case]
    found, graph = trial.run(), trial.model.graph
    trial.model = ga.Model(graph, backend="numpy")
    for name, expected in trial.run().items():
        assert found[name].dtype == expected.dtype
        tolerance = TOLERANCE["float32" if expected.dtype == "float32" else graph.dtype.name]
        assert_close(found[name], expected, tolerance, name)


@pytest.mark.parametrize("spec", sorted({workload.spec for workload in WORKLOADS}))
def test_shared_spec(spec, monkeypatch):
    monkeypatch.setitem(simulated.limits, "g++", ["-Og"])
    start = ga.load(spec_file(spec), backend="numpy")
    graph, weights = start.graph.replace(dtype="float64"), seeded_weights(start)
    data = seeded_data(spec, graph, 1 if spec in ("resnet18", "fork_cnn") else 3)
    (loss, found), (wanted, expected) = (
        ga.Model(graph, weights, backend=backend).value_and_grad(data, training=True)
        for backend in ("cuda", "numpy")
    )
    assert loss == pytest.approx(wanted, 1e-10)
    # What is mathematically zero holds only the rounding of the larger terms that cancelled.
    floor = 1e-5 * max(np.abs(each).max() for each in expected.values())
    for path, exact in expected.items():
        scale = max(np.abs(exact).max(), floor)
        np.testing.assert_allclose(found[path], exact, rtol=0, atol=1e-8 * scale, err_msg=path)


def _outputs(backend, build, x):
    results = build(ga.input("x", list(x.shape)))
    graph = ga.Graph([each.named(f"y{i}") for i, each in enumerate(results)], dtype=x.dtype.name)
    return ga.Model(graph, backend=backend).run({"x": x})


@pytest.mark.parametrize("narrow", [loop_nests.NARROW, 0], ids=["32-bit", "64-bit"])
@pytest.mark.parametrize("shape", [(3, 2, 5001), (5001, 2, 3), (67, 130, 65)], ids=str)
def test_long_reductions_that_share_a_nest(shape, narrow, monkeypatch):
    def build(x):
        y = ga.tanh(x)
        axes = [0, 1, 2, [0, 2], None]
        return [y, *(reduce(y, axis=axis) for axis in axes for reduce in (ga.sum, ga.max))]

    monkeypatch.setattr(loop_nests, "NARROW", narrow)
    x = np.random.default_rng(0).normal(size=shape)
    found = _outputs("cuda", build, x)
    for name, expected in _outputs("numpy", build, x).items():
        assert_close(found[name], expected, 1e-12, name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_loop_nests_in_fours_whatever_the_alignment(dtype, monkeypatch):
    def build(x):
        edges = ga.pad(x, [(1, 2), (0, 1), (4, 4)]), ga.pad(x, [(0, 0), (0, 0), (1, 3)])
        turned = ga.transpose(x, [2, 1, 0])[:4, :, :] * x[:, :, :4]
        odd = ga.reshape(x, [-1])[: 3 * 301]  # so that the items of the loop lie askew
        rows = ga.scan(lambda a, row: a * row[:300], odd[:300], over=ga.reshape(odd, [3, 301]))
        shifted = [x[..., start : start + 8] + x[..., :1] for start in range(5)]
        return [
            *edges,
            turned,
            rows,
            *shifted,
            x > 0,
            x[..., ::-1] * ga.arange(12),
            x[..., ::3] * 2,
        ]

    monkeypatch.setattr(loop_nests, "LARGE", 8)
    trap = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    monkeypatch.setitem(simulated.limits, "g++", trap)
    x = np.random.default_rng(0).normal(size=(4, 25, 12)).astype(dtype)
    assert any("Four" in each for each in planned([lambda: _outputs("cuda", build, x)]).values())
    found = _outputs("cuda", build, x)
    for name, expected in _outputs("numpy", build, x).items():
        np.testing.assert_array_equal(found[name], expected, name)


def test_the_margins_of_a_padded_array_take_one_launch():
    def build(x):
        return [ga.pad(x, [(1, 2), (3, 1), (1, 1)])]

    x = np.random.default_rng(0).normal(size=(4, 5, 6))
    assert len(planned([lambda: _outputs("cuda", build, x)])) == 2
    np.testing.assert_array_equal(*(_outputs(each, build, x)["y0"] for each in ("cuda", "numpy")))


def test_fills_that_overlap_or_are_many():
    def build(x):
        return [ga.grad(ga.sum(x[::2, 1::2]), x), ga.concat([x[0], *[ga.zeros([5, 6])] * 150])]

    x = np.random.default_rng(0).normal(size=(4, 5, 6))
    found = _outputs("cuda", build, x)
    for name, expected in _outputs("numpy", build, x).items():
        np.testing.assert_array_equal(found[name], expected, name)


def test_a_long_float32_sum_does_not_drift_and_denormals_are_kept():
    found = _outputs("cuda", lambda x: [ga.sum(x), x[0] * 1e-38], np.full(1 << 20, 0.1, "float32"))
    assert found["y0"] == pytest.approx(0.1 * 2**20, 1e-6)
    assert found["y1"] == np.float32(0.1) * np.float32(1e-38) > 0


@pytest.mark.parametrize(
    ("rows", "count", "width"), [(5, 1, 2), (3, 1025, 3), (700, 999, 2), (1 << 15, 1 << 17, 1)]
)
def test_scatter_adds_each_row_in_a_fixed_order(rows, count, width):
    """To search all the mentions for each row would take minutes in the last case."""
    table, indices = ga.input("table", [rows, width]), ga.input("indices", [count], "int")
    added = ga.vjp(table[indices], table, ga.input("values", [count, width])).named("added")
    model = ga.Model(ga.Graph([added], dtype="float64"), backend="cuda")
    random, expected = np.random.default_rng(0), np.zeros((rows, width))
    data = {"table": expected, "values": random.normal(size=(count, width))}
    data["indices"] = random.integers(0, rows, count) * (random.random(count) < 0.7)
    found = [model.run(data)["added"] for _ in range(3)]
    np.add.at(expected, data["indices"], data["values"])
    assert_close(found[0], expected, 1e-12, "added")
    assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()
