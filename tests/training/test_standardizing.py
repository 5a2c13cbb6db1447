"""A standardised input whose statistics are not set yet, or are applied twice."""

import numpy as np
import pytest

import graphad as ga

INPUTS = "inputs: {x: [batch, 1]}\ndata: {standardize: [x]}\n"
SPEC = INPUTS + "vertices: {h: 'tanh(dense(x, 2))', error: mean(h ** 2)}\noutputs: [h]\nloss: error"
DATA = {"x": np.array([[4000.0], [5000.0], [4500.0]])}


def test_gradcheck_looks_where_training_would_start():
    """On the raw data every unit is saturated, and any rule would pass."""
    seen = []

    @ga.external
    def spy(x):
        seen.append(abs(x).max())
        return x

    spy.reverse(lambda dy, y, x: 2 * dy)
    model = ga.loads(SPEC.replace("dense(x, 2)", "spy(dense(x, 2))"))
    assert not ga.gradcheck(model, DATA).ok
    assert max(seen) < 10
    assert model.params["x.scale"] == 1


def test_a_trainer_says_that_it_does_not_standardise():
    model = ga.loads(SPEC)
    with pytest.warns(ga.GraphadWarning, match="takes it raw"):
        ga.Trainer(model, ga.optim.sgd()).step(DATA)
    model.params["x.mean"] = [4500]
    ga.Trainer(model, ga.optim.sgd()).step(DATA)


def test_a_trained_block_takes_raw_data(tmp_path):
    model = ga.loads(SPEC)
    outer = tmp_path / "outer.yaml"
    outer.write_text(INPUTS + "models: {old: old.safetensors}\nvertices: {y: old(x)}")
    model.save(tmp_path / "old.safetensors")
    ga.load(outer)
    model.params["x.mean"] = [4500]
    model.save(tmp_path / "old.safetensors")
    with pytest.raises(ga.GraphadError, match="'x' is standardised twice"):
        ga.load(outer)


STAMPED = """
dtype: float32
inputs: {t: [batch, 1], y: [batch, 1]}
vertices: {seen: 1 * t, line: 'dense(t, 1)', error: 'mse(line, y)', slope: 'grad(sum(seen), t)'}
outputs: [seen, line]
loss: error
data: {standardize: [t]}
train: {optimizer: sgd(lr=0.25), epochs: 30, batch: 100, validation: 0}
"""
STEPS = np.arange(100)[:, None]
SCALED = (STEPS - STEPS.mean()) / STEPS.std()


def trained(tmp_path, data, backend="numpy"):
    ga.train(
        ga.loads(STAMPED, backend=backend), data, out=tmp_path / "run", progress=False, plot=False
    )
    return ga.load(tmp_path / "run" / "model.safetensors", backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000])
def test_timestamps_keep_their_digits(tmp_path, backend, start):
    file = tmp_path / "stamps.csv"
    file.write_text("t,y\n" + "".join(f"{start + i},{i / 10}\n" for i in range(100)))
    model, arrays = trained(tmp_path, file, backend), {"t": start + STEPS}
    assert model.params["t.mean"].tolist() == [start + 49.5]
    hook = ga.Hook(forward=lambda vertex, value: None, match="t")
    for found in (
        ga.predict(model, file),
        ga.predict(model, arrays),
        model.run(arrays, hooks=[hook]),
    ):
        assert found["seen"].dtype == "float32"
        np.testing.assert_allclose(found["seen"], SCALED, atol=1e-6)
        np.testing.assert_allclose(found["line"], STEPS / 10, atol=1e-4)
    slopes = model.vjp(arrays, np.ones((100, 1)), "t", of="seen")[1]["t"]
    for slope in (slopes, model.run(arrays, "slope")["slope"]):
        assert slope.dtype == "float32"
        np.testing.assert_allclose(slope, 1 / STEPS.std(), rtol=1e-6)


@pytest.mark.parametrize(("start", "dtype"), [(0, "float32"), (1_700_000_000, "float64")])
def test_an_onnx_file_takes_float64_where_it_must(tmp_path, start, dtype):
    import onnxruntime

    trained(tmp_path, {"t": start + STEPS, "y": STEPS / 10}).save(tmp_path / "m.onnx")
    data = {"t": (start + STEPS).astype(dtype)}
    seen = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["seen"], data)[0]
    np.testing.assert_allclose(seen, SCALED, atol=1e-6)
    np.testing.assert_allclose(ga.load(tmp_path / "m.onnx").run(data)["seen"], SCALED, atol=1e-6)


@pytest.mark.parametrize(
    "column",
    [1_700_000_000 + STEPS, 1.7e9 + 60 * np.arange(10**5), 2459000.5 + STEPS / 100, 1e-50 * STEPS],
    ids=range(4),
)
def test_rows_that_float32_would_merge_are_refused(tmp_path, column):
    model = ga.loads("dtype: float32\ninputs: {t: [batch]}\nvertices: {y: -t}")
    np.savetxt(tmp_path / "t.csv", column, header="t")
    for data in (tmp_path / "t.csv", {"t": column.ravel()}):
        with pytest.raises(ga.GraphadError, match=r"more digits than float32 .*\n.*standardize"):
            ga.load_data(model, data)
    for harmless in ([0.3, 0.1 + 0.2], [331_002_651, 1_439_323_776], [1.7e9 + 1] * 2, [np.nan] * 2):
        ga.load_data(model, {"t": harmless})
    ga.load_data(model, {"t": [np.inf] * 2})
