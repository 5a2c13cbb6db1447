"""Residency, transfers, graphs and failures. What counts calls needs the simulated GPU."""

import copy
import gc
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphad as ga
from graphad.backends.cuda import device, run
from tests.cuda import simulated

pytestmark = pytest.mark.cuda
SPEC = """
dtype: float64
inputs:
  x: [batch, 40]
  y: {shape: [batch], dtype: int}
vertices:
  hidden: tanh(batchnorm(dense(x, 50)))
  logits: dense(hidden, 3)
  error: cross_entropy(logits, y)
outputs: [logits]
loss: error
"""
BOTH = "cuda", "numpy"
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(8, 40)), "y": RANDOM.integers(0, 3, 8)}


@pytest.fixture
def cupy():
    return device.current().cupy


@pytest.fixture
def counted(cuda):
    """Gives what a call makes the simulated GPU do."""
    if cuda != "simulated":
        pytest.skip("only the simulated GPU counts what it does")

    def count(call):
        before = simulated.counts.copy()
        call()
        return simulated.counts - before

    return count


def trainers():
    return [ga.Trainer(ga.loads(SPEC, backend=b), ga.optim.sgd(0.1, momentum=0.9)) for b in BOTH]


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for path in expected:
        np.testing.assert_allclose(found[path], expected[path], 1e-9, 1e-12, err_msg=path)


def test_a_step_is_one_graph_and_one_wait_and_moves_only_the_batch(counted):
    trainer = trainers()[0]
    assert counted(lambda: trainer.step(DATA))["launches"] > 10
    trainer.step(DATA)
    counts = counted(lambda: trainer.step(DATA))
    assert counts.keys() == {"graphs", "waits", "bytes up", "bytes down"}
    assert counts["graphs"] == counts["waits"] == 1
    assert counts["bytes up"] < sum(each.nbytes for each in DATA.values()) + 256
    assert counts["bytes down"] < 256


def test_graphs_can_be_turned_off_and_change_no_bit(monkeypatch, counted):
    def losses():
        trainer = trainers()[0]
        found.append([trainer.step(DATA) for _ in range(4)])

    found = []
    assert counted(losses)["graphs"] == 3
    monkeypatch.setenv("GRAPHAD_CUDA_GRAPHS", "0")
    assert counted(losses)["graphs"] == 0
    assert found[0] == found[1]


def test_tf32_is_only_by_request(monkeypatch, counted):
    trainers()[0].step(DATA)
    assert not simulated.counts["math mode", 3]
    monkeypatch.setenv("GRAPHAD_TF32", "1")
    assert counted(lambda: trainers()[0].step(DATA))["math mode", 3] == 1


def test_parameters_behave_as_on_the_cpu():
    seen = []
    for trainer in trainers():
        params = trainer.model.params
        losses = [trainer.step(DATA) for _ in range(3)]
        row = params["logits.weight"][1]  # a view, held across steps
        for _ in range(3):
            row += 0.25
            losses += [trainer.step(DATA), row.sum()]
        row *= 2
        del row
        params["logits.bias"][0] = 3
        losses += [trainer.step(DATA) for _ in range(2)]
        params["logits.bias"] = [1, 2, 3]
        losses.append(trainer.model.value_and_grad(DATA)[0])
        seen.append({"losses": losses, **params})
    assert_same(*seen)


def test_the_copying_stops_once_an_array_is_dropped(counted):
    trainer = trainers()[0]
    weight = trainer.model.params["logits.weight"]
    trainer.step(DATA)
    size = weight.nbytes
    assert counted(lambda: trainer.step(DATA))["bytes down"] > size
    del weight
    trainer.step(DATA)
    counts = counted(lambda: trainer.step(DATA))
    assert counts["bytes down"] < size and counts["bytes up"] < DATA["x"].nbytes + size


def test_copies_and_saved_files_hold_the_trained_values(tmp_path):
    ours, theirs = trainers()
    for trainer in (ours, theirs) * 3:
        trainer.step(DATA)
    ours.model.save(tmp_path / "model.safetensors")
    assert_same(ga.load(tmp_path / "model.safetensors").params, theirs.model.params)
    theirs.step(DATA)
    for twin in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours):
        twin.step(DATA)
        assert twin.steps == 4
        assert_same(twin.model.params, theirs.model.params)


def test_an_edit_carries_over_what_the_gpu_has_learnt():
    """New channels start unheard, so the next loss and the next bias are those without the edit."""
    ours, theirs = trainers()
    for trainer in (ours, theirs) * 3:
        trainer.step(DATA)
    wider = ga.edit.resize(ours, "hidden", 60)
    assert wider.model.backend == "cuda"
    assert wider.step(DATA) == pytest.approx(theirs.step(DATA), 1e-9)
    assert_same(*({"bias": each.model.params["logits.bias"]} for each in (wider, theirs)))


def test_a_training_run_agrees_with_the_cpu(tmp_path):
    data = {name: np.concatenate([array] * 5) for name, array in DATA.items()}
    models = [ga.loads(SPEC, backend=backend) for backend in BOTH]
    for model in models:
        optimizer = ga.optim.sgd(0.1, momentum=0.9)
        ga.train(model, data, epochs=3, batch=8, optimizer=optimizer, out=tmp_path / model.backend)
    assert_same(*(model.params for model in models))


@pytest.mark.parametrize("calls_before", [0, 3], ids=["launched", "replayed"])
def test_a_step_that_fails_changes_nothing(calls_before):
    ours, theirs = trainers()
    for trainer in (ours, theirs) * calls_before:
        trainer.step(DATA)
    with pytest.raises(ga.GraphadError, match="'error' got the label 1000000000 in row 7"):
        ours.step(DATA | {"y": [0] * 7 + [10**9]})
    with pytest.warns(ga.GraphadWarning, match="step is skipped"):
        ours.step(DATA | {"x": DATA["x"] * np.inf})
    assert ours.step(DATA) == pytest.approx(theirs.step(DATA), 1e-12)
    assert ours.steps == theirs.steps
    assert_same(ours.model.params, theirs.model.params)


def test_an_error_quotes_a_computed_index_though_products_follow_it():
    x = ga.input("x", [8, 8])
    picked = x[ga.argmax(x, axis=1) + 100]
    for _ in range(4):
        picked = picked @ x
    model = ga.Model(ga.Graph([picked.named("y")]), backend="cuda")
    with pytest.raises(ga.GraphadError, match="index 107 in row 0"):
        model.run({"x": np.arange(64).reshape(8, 8)})


def test_ctrl_c_never_leaves_half_an_update(monkeypatch):
    ours, theirs = trainers()
    launch = run.Run._call

    def interrupted(self, step):
        launch(self, step)
        if step.node and step.node.phase == "update":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(run.Run, "_call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ours.step(DATA)
    theirs.step(DATA)
    assert_same(ours.model.params, theirs.model.params)
    assert ours.steps == 1


class OnlyDLPack:
    def __init__(self, array, kind):
        self._array, self._kind = array, kind

    def __dlpack_device__(self):
        return self._kind, 0

    def __dlpack__(self, **options):
        is_simulated = isinstance(self._array, simulated.ndarray)
        return self._array if is_simulated else self._array.__dlpack__(**options)


def test_results_are_where_the_data_is(cupy):
    model, reference = (ga.loads(SPEC, backend=backend) for backend in BOTH)
    loss, expected = reference.value_and_grad(DATA)
    x, y = cupy.asarray(DATA["x"]), cupy.asarray(DATA["y"].astype("int32"))
    strided = cupy.asarray(np.repeat(DATA["x"], 2, axis=1))[:, ::2]
    results = [
        model.value_and_grad(DATA | data)
        for data in ({"x": x, "y": y}, {"x": strided}, {"x": OnlyDLPack(x, 2)}, {"y": y})
    ]
    model.value_and_grad({"x": x * 2, "y": y})  # must not overwrite them
    for value, found in results:
        assert isinstance(value, cupy.ndarray) and value.item() == pytest.approx(loss)
        assert_same({path: each.get() for path, each in found.items()}, expected)
    for data in (DATA, DATA | {"x": OnlyDLPack(DATA["x"], 1)}):
        assert_same(model.value_and_grad(data)[1], expected)


def test_data_on_the_gpu_stays_there(cupy, counted):
    model, data = ga.loads(SPEC, backend="cuda"), {k: cupy.asarray(x) for k, x in DATA.items()}
    model.value_and_grad(data)
    counts = counted(lambda: model.value_and_grad(data))
    assert (counts["bytes up"], counts["waits"]) == (8, 1)
    assert counts["allocations"] == 2  # the gradients, and the loss
    assert counts["bytes down"] <= 64


def test_only_what_crosses_to_the_host_is_pinned(cupy, counted):
    model, x = ga.loads(SPEC, backend="cuda"), np.ones((4000, 40))
    assert counted(lambda: model.run({"x": cupy.asarray(x)}))["bytes pinned"] <= 256
    assert counted(lambda: model.run({"x": x}))["bytes pinned"] > x.nbytes


def test_data_on_the_gpu_serves_training_hooks_objectives_and_faults(cupy):
    data = {name: cupy.asarray(array) for name, array in DATA.items()}
    ours, theirs = trainers()
    assert ours.step(data) == pytest.approx(theirs.step(DATA))
    recorded = []
    for trainer, given in ((ours, data), (theirs, DATA)):
        seen = {}
        hook = ga.Hook(backward=lambda vertex, x, seen=seen: seen.update({vertex.name: x}))
        trainer.model.value_and_grad(given, hooks=[hook, ga.hooks.statistics()])
        objective = trainer.model.objective(given)
        recorded.append(seen | {"flat": objective.value_and_grad(objective.x0)[1]})
    assert_same(*recorded)
    with pytest.warns(ga.GraphadWarning, match="starts at 'x'"):
        loss, _ = ours.model.value_and_grad(data | {"x": data["x"] * np.nan})
    assert isinstance(loss, cupy.ndarray)
    with pytest.raises(ga.GraphadError, match=r"takes whole numbers, but has 0\.5 in row 0"):
        ours.step(data | {"y": cupy.asarray(np.full(8, 0.5))})


def test_threads_and_calls_from_hooks_keep_their_own_results():
    model, reference = (ga.loads(SPEC, backend=backend) for backend in BOTH)
    batches = [DATA | {"x": DATA["x"] * scale} for scale in range(1, 9)]
    inner = []

    def reenter(vertex, value):
        if not inner:
            inner.append(None)
            inner[0] = model.run(batches[1], hooks=hooks)

    hooks = [ga.Hook(reenter, match="hidden")]
    outer = model.run(batches[0], hooks=hooks)
    with ThreadPoolExecutor(4) as threads:
        found = [outer, inner[0], *threads.map(model.run, batches[2:])]
    for result, batch in zip(found, batches, strict=True):
        assert_same(result, reference.run(batch))


def test_too_little_memory_is_explained_and_survived(counted, monkeypatch):
    model = ga.loads(SPEC, backend="cuda")
    large = {"x": np.ones((4000, 40))}
    with monkeypatch.context() as patch:
        patch.setitem(simulated.limits, "bytes", 1 << 20)
        with pytest.raises(ga.GraphadError, match=r"CuPy has too little GPU memory.*\n.*batch"):
            model.run(large)
    assert_same(model.run(large), ga.loads(SPEC, backend="numpy").run(large))


def test_memory_is_freed_with_the_model(counted):
    trainers()[0].step(DATA)
    gc.collect()
    before = len(simulated._live)
    trainers()[0].step(DATA)
    gc.collect()
    assert len(simulated._live) == before
