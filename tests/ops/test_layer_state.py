"""What layers have besides values and gradients: starting values, statistics and masks."""

import numpy as np
import pytest
import scipy.stats
import torch
from torch import nn

import graphad as ga

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


def image(channels):
    return ga.input("x", ["batch", channels, 5, 5])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: ga.dense(ga.input("x", [7]), 900), lambda: nn.Linear(7, 900)),
        (lambda: ga.conv1d(ga.input("x", [1, 2, 9]), 900, 5), lambda: nn.Conv1d(2, 900, 5)),
        (lambda: ga.conv2d(image(6), 900, groups=3), lambda: nn.Conv2d(6, 900, 3, groups=3)),
        (lambda: ga.conv_transpose2d(image(2), 900), lambda: nn.ConvTranspose2d(2, 900, 3)),
        (lambda: ga.embedding(ga.input("x", [], "int"), 90, 20), lambda: nn.Embedding(90, 20)),
        (lambda: ga.batchnorm(image(40)), lambda: nn.BatchNorm2d(40)),
        (lambda: ga.groupnorm(image(40), 2), lambda: nn.GroupNorm(2, 40)),
        (lambda: ga.layernorm(ga.input("x", [40])), lambda: nn.LayerNorm(40)),
        (lambda: ga.rmsnorm(ga.input("x", [40])), lambda: nn.RMSNorm(40)),
    ],
)
def test_starting_values_are_distributed_as_in_pytorch(ours, theirs):
    torch.manual_seed(0)
    module = nn.ModuleDict({"layer": theirs()})
    state = {k: v for k, v in module.state_dict().items() if "num_batches" not in k}
    model = ga.Model(ga.Graph([ours().named("layer")]))
    assert set(model.params) == set(state)
    assert set(model.graph.trainable) == set(dict(module.named_parameters()))
    for path, values in model.params.items():
        assert values.shape == state[path].shape
        assert scipy.stats.ks_2samp(values.ravel(), state[path].ravel()).pvalue > 1e-4, path


@backends
@pytest.mark.parametrize("momentum", [0.1, 0.75])
def test_running_statistics_follow_pytorch(backend, momentum):
    norm = ga.batchnorm(image(3), momentum=momentum, name="norm")
    model = ga.Model(ga.Graph(loss=ga.mean(norm**3), dtype="float64"), backend=backend)
    trainer = ga.Trainer(model, ga.optim.adam(0.01))
    module = nn.BatchNorm2d(3, momentum=momentum).double()
    for batch in np.random.default_rng(0).normal(2, 3, (3, 2, 3, 5, 5)):
        trainer.step({"x": batch})
        module(torch.tensor(batch))
    for name in ("running_mean", "running_var"):
        np.testing.assert_allclose(model.params[f"norm.{name}"], getattr(module, name), rtol=1e-12)


def dropped(backend="numpy", dtype="float32", *, rows=200, seed=0, step=0):
    x = ga.input("x", ["batch", 101])
    outputs = [ga.dropout(x, 0.25, name="first"), ga.dropout(x, 0.25, name="second")]
    model = ga.Model(ga.Graph(outputs, dtype=dtype), seed=seed, backend=backend)
    return model.run({"x": np.ones((rows, 101))}, training=True, step=step)


def assert_share(events, expected):
    assert scipy.stats.binomtest(int(events.sum()), events.size, expected).pvalue > 1e-4


@backends
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropout_has_one_mask_everywhere_and_keeps_the_mean(backend, dtype):
    values = dropped(backend, dtype)["first"]
    np.testing.assert_allclose(np.unique(values), [0, 4 / 3], rtol=1e-7)
    assert_share(values == 0, 0.25)
    fewer_rows = dropped(rows=7)["first"]
    np.testing.assert_array_equal(values[:7] == 0, fewer_rows == 0)


def test_dropout_masks_are_independent():
    mask = dropped()["first"] == 0
    others = [dropped()["second"], dropped(seed=1)["first"], dropped(step=1)["first"]]
    for other in [*(values == 0 for values in others), np.roll(mask, 1, 0), np.roll(mask, 1, 1)]:
        assert_share(mask & other, 0.25**2)
