"""A partitioned program gives what the whole one does, and sends no more than it must."""

import numpy as np
import pytest

import graphad as ga
from graphad.backends.reference import NumPy, Reference
from graphad.distributed.jit import SharedJitted
from graphad.distributed.world import ALONE
from graphad.ir.analysis.sharding import is_broadcast
from graphad.model import computations
from graphad.training.ranks import SharedTrainer
from graphad.training.rows import Rows
from graphad.training.scoring import AllRows
from tests.distributed.threads import results_on_ranks
from tests.ops.cases import CASES
from tests.ops.trial import Trial

BATCHED = [case for case in CASES if case.has_batch]


@pytest.mark.mpi
@pytest.mark.filterwarnings("ignore:.*ops that cut the gradient")
@pytest.mark.parametrize("case", BATCHED, ids=str)
def test_every_op_and_its_gradient(case):
    trial = Trial(case, "numpy", "float64")
    expected, model = trial.run(), trial.model
    arrays = trial.values | {"cotangent": trial.cotangent}
    rows = Rows.of(
        model.graph, {name: arrays[name] for name in arrays if name in model.graph.inputs}
    )

    def values(world):
        computation = computations.values(model.graph, None, ())
        options = {"training": case.training, "backend": "numpy"}
        return SharedJitted(world, model.graph, computation, model.params, **options)(rows, 0, 0)

    for arrays, places in results_on_ranks(2, values):
        for name, place in places.items():
            np.testing.assert_allclose(arrays[place], expected[name], 1e-9, 1e-12, err_msg=name)


HEAD = """
dtype: float64
inputs: {x: [batch, 2, 6], y: {shape: [batch], dtype: int}, table: [4, 3]}
blocks:
  cell(h, item): dropout(tanh(dense(h, 3) + dense(item, 3)), 0.2)
  normed(h): tanh(batchnorm(dense(h, 3)))
  settle(z, u): 0.3 * tanh(dense(z, 3)) + u
  once(u): dense(u, 3) - mean(u, axis=0)
  row(h, item): tanh(0.5 * h + item)
loss: error
vertices:
  flat: dense(flatten(x), 3)
  error: cross_entropy(logits, y) + 0.01 * l2_penalty(logits) + mean(table) * mean(flat)
  logits: |-
    """
# Rows that meet only in sums, and so never travel.
SUMMED = {
    "layers": "dense(flatten(dropout(relu(batchnorm(conv1d(x, 4, padding=same))), 0.3)), 3)",
    "images": "dense(flatten(max_pool2d(conv2d(reshape(x, [batch, 1, 3, 4]), 2, 2), 2)), 3)",
    "folded": "dense(reshape(batchnorm(dense(reshape(x, [-1, 6]), 2)), [batch, 4]), 3)",
    "lstm": "lstm(x, 3)[:, -1] + gru(x, 3)[:, 0]",
    "scan": "scan(cell, zeros([batch, 3]), over=x, axis=1)[:, -1]",
    "statistics in a loop": "scan(normed, flat, times=3)[-1]",
    "branches": "cond(mean(flat) > -9, once, tanh, flat) + cond(mean(flat) > 9, once, sin, flat)",
    "attention": "dense(attention(dense(x, 6), x, x, heads=2, causal=true)[:, -1], 3)",
    "embedding": "flat * embedding(y, 3, 3)",
    "checkpoint": "checkpoint(normed, flat)",
    "penalty": "flat * mean(grad(sum(normed(flat) ** 3), x) ** 2)",
    "discarded": "where(flat > 0, sqrt(flat), flat)",
}
COUPLED = {
    "fixed point": "fixed_point(settle, zeros([batch, 3]), u=flat, tol=1e-6)",
    "pairs": "softmax(flat @ transpose(flat)) @ flat",
    "distances": "sum((flat[:, none] - flat) ** 2, axis=1)",
    "order": "sort(flat, axis=0) + cumsum(flat, axis=0) + flat[::-1] - flat[0]",
    "extremes": "flat * max(flat, axis=0) + logsumexp(flat, axis=0) + std(flat) * argmax(flat)",
    "indices": "flat * flat[arange(batch), y][:, none] + flat[y % 2]",
    "over rows": "scan(row, zeros([3]), over=flat)",
}


def batch_of(model, rows):
    random = np.random.default_rng(rows)
    arrays = {"x": random.normal(size=(rows, 2, 6)), "y": random.integers(0, 3, rows)}
    return Rows.of(model.graph, arrays | {"table": random.normal(size=(4, 3))})


def stepped(text, backend, sizes, world=None):
    model, optimizer = ga.loads(text, backend=backend), ga.optim.sgd(lr=0.1, clip_norm=5)
    trainer = SharedTrainer(world, model, optimizer) if world else ga.Trainer(model, optimizer)
    batches = (batch_of(model, rows) for rows in sizes)
    losses = [trainer.step(batch if world else batch.data()) for batch in batches]
    return {"losses": np.array(losses), **model.params}, world and world.comm.calls


def assert_same_steps(name, backend, sizes):
    text = HEAD + (SUMMED | COUPLED)[name]
    expected, _ = stepped(text, "numpy", sizes)
    found = results_on_ranks(3, lambda world: stepped(text, backend, sizes, world))
    for arrays, calls in found:
        for path, array in arrays.items():
            np.testing.assert_allclose(array, expected[path], 1e-9, 1e-12, err_msg=path)
            np.testing.assert_array_equal(array, found[0][0][path])
        assert any(call == "Iallgatherv" for call, _ in calls) == (name in COUPLED)


@pytest.mark.parametrize("name", [*SUMMED, *COUPLED])
def test_uneven_and_empty_shares_take_the_same_steps(name):
    assert_same_steps(name, "numpy", [7, 2])


@pytest.mark.parametrize("name", ["statistics in a loop", "fixed point"])
def test_compiled_loops_meet_in_step(name):
    assert_same_steps(name, "native", [2])


def test_a_numpy_function_sees_all_rows_even_if_it_passes_for_elementwise():
    @ga.external()
    def less_mean(x):
        return x - x.mean(0)

    x = ga.input("x", ["batch", 2])
    graph = ga.Graph([less_mean(x).named("y")], dtype="float64")
    rows = Rows.of(graph, {"x": np.arange(10.0).reshape(5, 2)})

    def values(world):
        computation = computations.values(graph, None, ())
        return SharedJitted(world, graph, computation, {}, training=False, backend="numpy")(
            rows, 0, 0
        )

    for (found,), _ in results_on_ranks(2, values):
        np.testing.assert_array_equal(found, [[each] * 2 for each in (-4, -2, 0, 2, 4)])


@pytest.mark.parametrize("name", [*SUMMED, *COUPLED])
def test_batches_in_turn_give_the_loss_of_all_their_rows(name):
    model = ga.loads(HEAD + (SUMMED | COUPLED)[name], backend="numpy")
    rows, loss = batch_of(model, 12), model.graph.loss
    expected = model.run(rows.data(), loss)[loss]
    assert AllRows(model, [loss], 5, ALONE).values(rows)[loss] == pytest.approx(expected, rel=1e-9)


def test_a_batch_of_one_row():
    assert_same_steps("lstm", "numpy", [1, 3])


def test_gradients_travel_once_and_together_even_from_a_loop():
    text = HEAD + "dense(dense(lstm(x, 20)[:, -1], 50), 3)"
    arrays, calls = results_on_ranks(2, lambda world: stepped(text, "numpy", [6], world))[0]
    numbers = sum(array.size for array in arrays.values())
    # One each for the mean in the loss, for announcing the gradients, the update and the end.
    assert len(calls) <= 5
    assert 0.9 * numbers < max(size for _, size in calls) < 1.1 * numbers


def test_a_rank_reads_and_computes_only_its_share(monkeypatch):
    programs = []
    monkeypatch.setattr(NumPy, "compile", lambda _, p, **__: programs.append(p) or Reference(p))

    def parts_read(world):
        model = ga.loads(HEAD + SUMMED["layers"], backend="numpy")
        rows, read = batch_of(model, 55), []

        class Watched(Rows):
            def __getitem__(self, part):
                read.append(part)
                return super().__getitem__(part)

        trainer = SharedTrainer(world, model, ga.optim.sgd(lr=0.1))
        trainer.step(Watched(rows.arrays, rows.axes, rows.indices))
        return read

    assert results_on_ranks(5, parts_read) == [[slice(i, i + 11)] for i in range(0, 55, 11)]
    nodes = [
        node for program in programs for node in program.function.nodes if not is_broadcast(node)
    ]
    whole = {node.prim.name for node in nodes if any(size % 55 == 0 for size in node.shape)}
    assert whole == {"iota"}  # dropout's counter, which takes no memory in native code
