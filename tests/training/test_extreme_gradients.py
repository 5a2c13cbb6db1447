"""Gradients whose squares a dtype cannot hold, and what may be set on a trainer."""

import pickle
import warnings

import numpy as np
import pytest
import torch

import graphad as ga
from graphad import optim

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])
SQUARING = ["adam", "adamw", "amsgrad", "nadam", "radam", "adabelief", "rmsprop", "adagrad"]
SQUARING += ["adadelta"]


def trainer_of(optimizer, backend, dtype="float32"):
    """Its gradient is the input `g`."""
    loss = ga.sum(ga.param("w", value=[0.0, 0.0]) * ga.input("g", [2]))
    return ga.Trainer(ga.Model(ga.Graph(loss=loss, dtype=dtype), backend=backend), optimizer)


def after(trainer, *gradients):
    for each in gradients:
        trainer.step({"g": each})
    return trainer.model.params["w"].copy()


@pytest.mark.parametrize(("dtype", "spike"), [("float32", 1e21), ("float64", 1e200)])
@pytest.mark.parametrize("name", SQUARING)
def test_a_step_that_would_spoil_the_state_is_skipped(name, dtype, spike, backend):
    spiked, calm = (trainer_of(getattr(optim, name)(), backend, dtype) for _ in range(2))
    with pytest.warns(ga.GraphadWarning, match=r"(?s)skipped; it starts at 'w'.*clip_norm"):
        found = after(spiked, [1, 2], [spike, 1], [1, 2], [3, 1])
    np.testing.assert_array_equal(found, after(calm, [1, 2], [1, 2], [3, 1]))


def test_a_run_stops_there(backend, tmp_path):
    model = trainer_of(optim.adam(), backend).model
    with pytest.raises(ga.GraphadError, match=r"(?s)an update is not finite.*'w'.*clip_norm"):
        ga.train(model, {"g": [1e21, 1]}, out=tmp_path, plot=False)


@pytest.mark.parametrize(
    ("dtype", "size", "limit"),
    [("float32", 1e21, 1), ("float32", 5e37, 1e-6), ("float64", 1e300, 2), ("float32", 1e-7, 1e-8)],
)
def test_any_norm_is_clipped_to_the_limit(dtype, size, limit, backend):
    trainer = trainer_of(optim.sgd(lr=1, clip_norm=limit), backend, dtype)
    found = after(trainer, [3 * size, 4 * size])
    np.testing.assert_allclose(found, [-0.6 * limit, -0.8 * limit], 1e-4)


@pytest.mark.parametrize("eps", [0, 1e-30])
@pytest.mark.parametrize("name", ["Adam", "NAdam", "RMSprop", "Adagrad", "Adamax"])
def test_tiny_gradients_keep_their_squares(name, eps, backend):
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    theirs = getattr(torch.optim, name)([weight], eps=eps)
    for size in (1e-25, 3e-25):
        weight.grad = torch.tensor([size], dtype=torch.float64)
        theirs.step()
    with warnings.catch_warnings(action="error"):
        trainer = trainer_of(getattr(optim, name.lower())(eps=eps), backend)
        found = after(trainer, [1e-25, 0], [3e-25, 0])
    np.testing.assert_allclose(found, [weight.item(), 0], 1e-5)


def test_a_new_rate_holds_from_the_next_step(backend):
    trainer = trainer_of(optim.sgd(lr=1, momentum=0.5), backend)
    seen = [after(trainer, [1, 0])[0]]
    for rate in (0, 2, optim.step_decay(8, every=1, factor=0.5)):
        trainer.lr = rate
        trainer = pickle.loads(pickle.dumps(trainer)) if rate == 2 else trainer
        seen.append(after(trainer, [1, 0])[0])
    assert seen == [-1, -1, -1 - 2 * 1.75, -4.5 - 1.875]


def test_what_would_be_ignored_is_refused(backend):
    trainer = trainer_of(optim.adam(groups=[optim.group("w", lr=1)]), backend)
    subjects = trainer, trainer.optimizer, optim.cosine(1), optim.group("w"), ga.hooks.record()
    for subject in subjects:
        for name in ("lr", "learning_rate", "total_steps", "optimizer", "every"):
            with pytest.raises(ga.GraphadError, match=r"cannot be set|a group has its own"):
                setattr(subject, name, 0)
    with pytest.raises(ga.GraphadError, match="needs a number"):
        trainer_of(optim.adam(), backend).lr = -1
