"""Twenty steps of each optimiser against PyTorch's, or against the paper's formulas."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import graphad as ga
from graphad import optim
from graphad.optim.config import from_config

SPEC = """
dtype: float64
inputs: {x: [batch, 3]}
vertices:
  h: tanh(dense(x, 4))
  error: mse(h @ h.weight, x)
loss: error
"""
BATCHES = np.random.default_rng(0).normal(size=(20, 5, 3))
GRAPH = ga.loads(SPEC).graph
START = dict(ga.Model(GRAPH).params)


def ours(optimizer, backend="numpy", **options):
    trainer = ga.Trainer(ga.Model(GRAPH, backend=backend), optimizer, **options)
    for x in BATCHES:
        trainer.step({"x": x})
    return np.concatenate([trainer.model.params[path].ravel() for path in START])


def theirs(make, before=lambda params: None, schedule=None, every=1):
    """The weight is tied: it is used twice, and steps once."""
    weight, bias = params = [torch.tensor(each, requires_grad=True) for each in START.values()]
    optimizer = make(params)
    scheduler = schedule and schedule(optimizer)
    for count, x in enumerate(torch.tensor(BATCHES), 1):
        (((torch.tanh(x @ weight.T + bias) @ weight - x) ** 2).mean() / every).backward()
        if count % every == 0:
            before(params)
            optimizer.step()
            optimizer.zero_grad()
            scheduler and scheduler.step()
    return torch.cat([each.detach().ravel() for each in params]).numpy()


def agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.fixture(autouse=True)
def pytorch_counts_in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


ADAMS = ["Adam", "AdamW", "NAdam", "RAdam", "Adamax"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ["SGD", *ADAMS, "RMSprop", "Adagrad", "Adadelta", "Rprop"]),
        *((n, {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}) for n in ADAMS),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("AdamW", {"lr": 0.1, "betas": (0.5, 0.5), "amsgrad": True}),
        ("NAdam", {"momentum_decay": 0.5}),
        ("RAdam", {"betas": (0.9, 0.6)}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
        ("Adadelta", {"lr": 0.5, "rho": 0.5, "weight_decay": 0.1}),
        ("Rprop", {"etas": (0.3, 2), "step_sizes": (5e-3, 0.03)}),
    ],
)
def test_steps_match_pytorch(name, settings):
    expected = theirs(lambda params: getattr(torch.optim, name)(params, **settings))
    agree(ours(getattr(optim, name.lower())(**settings)), expected)


def test_amsgrad_is_adam_with_its_flag():
    expected = theirs(lambda params: torch.optim.Adam(params, betas=(0.5, 0.5), amsgrad=True))
    agree(ours(optim.amsgrad(betas=(0.5, 0.5))), expected)


class Paper(torch.optim.Optimizer):
    def __init__(self, params, rule):
        super().__init__(params, {})
        self.rule, self.t = rule, 0

    @torch.no_grad()
    def step(self):
        self.t += 1
        for p in self.param_groups[0]["params"]:
            direction, self.state[p] = self.rule(p.grad, self.t, *self.state.get(p, (0, 0)))
            p -= 0.01 * (direction + 0.2 * p)


def lion(g, t, m, _):
    return torch.sign(0.9 * m + 0.1 * g), (0.99 * m + 0.01 * g, 0)


def adabelief(g, t, m, s):
    m = 0.9 * m + 0.1 * g
    s = 0.999 * s + 0.001 * (g - m) ** 2 + 1e-8
    return m / (1 - 0.9**t) / ((s / (1 - 0.999**t)).sqrt() + 1e-8), (m, s)


@pytest.mark.parametrize("rule", [lion, adabelief])
def test_steps_follow_the_paper(rule):
    found = ours(getattr(optim, rule.__name__)(lr=0.01, weight_decay=0.2))
    agree(found, theirs(lambda params: Paper(params, rule)))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_everything_at_once_from_a_spec(backend):
    text = """train:
      optimizer: >
        adamw(lr=warmup(cosine(0.1, end=0.01), steps=3), clip_value=0.3, clip_norm=0.5,
              accumulate=2, groups=[group("*.bias", weight_decay=0, betas=(0.5, 0.9))])
    """
    graph = ga.loads(ga.loads(SPEC + text).graph.to_yaml()).graph
    optimizer = from_config(graph.settings["train"]["optimizer"])

    def clip(params):
        torch.nn.utils.clip_grad_value_(params, 0.3)
        torch.nn.utils.clip_grad_norm_(params, 0.5)

    def share(n):
        return (n + 1) / 3 if n < 3 else 0.1 + 0.45 * (1 + np.cos(np.pi * (n - 3) / 7))

    def make(params):
        special = {"params": params[1:], "weight_decay": 0, "betas": (0.5, 0.9)}
        return torch.optim.AdamW([{"params": params[:1]}, special], lr=0.1)

    expected = theirs(make, clip, lambda o: torch.optim.lr_scheduler.LambdaLR(o, share), every=2)
    agree(ours(optimizer, backend, total_steps=20), expected)


@pytest.mark.parametrize(
    ("rate", "schedule"),
    [
        (optim.cosine(0.1, 20), lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 20)),
        (optim.step_decay(0.1, 6, 0.5), lambda o: torch.optim.lr_scheduler.StepLR(o, 6, 0.5)),
        (optim.warmup(0.1, 5), lambda o: torch.optim.lr_scheduler.LinearLR(o, 0.2, 1, 4)),
    ],
)
def test_schedules_match_pytorch(rate, schedule):
    agree(ours(optim.sgd(rate)), theirs(lambda p: torch.optim.SGD(p, 0.1), schedule=schedule))


def test_frozen_parameters_neither_move_nor_count_in_the_norm():
    def clip(params):
        torch.nn.utils.clip_grad_norm_(params[1:], 0.01)

    expected = theirs(lambda params: torch.optim.AdamW(params[1:]), clip)
    agree(ours(optim.adamw(freeze="*.weight", clip_norm=0.01)), expected)


def test_freezing_holds_running_statistics_and_bounds_hold_parameters():
    gain = ga.param("gain", 1.0, bounds=[0.5, 2])
    loss = gain * ga.mean(ga.batchnorm(ga.input("x", ["batch", 3]), name="norm") ** 2)
    model = ga.Model(ga.Graph(loss=loss), backend="numpy")
    before = copy.deepcopy(dict(model.params))
    ga.Trainer(model, optim.sgd(lr=10, freeze="norm.*")).step({"x": BATCHES[0]})
    np.testing.assert_equal(dict(model.params), before | {"gain": 0.5})


def test_a_pickled_trainer_goes_on_alike():
    trainer = ga.Trainer(ga.Model(GRAPH, backend="numpy"), optim.nadam(optim.cosine(0.1, 9)))
    trainer.step({"x": BATCHES[0]})
    twin = pickle.loads(pickle.dumps(trainer))
    for x in BATCHES[1:4]:
        assert trainer.step({"x": x}) == twin.step({"x": x})


def test_steps_leave_nothing_behind():
    trainer = ga.Trainer(ga.Model(GRAPH, backend="native"), optim.adam())
    trainer.step({"x": BATCHES[0]})
    tracemalloc.start()
    for count in range(5000):
        trainer.step({"x": BATCHES[count % 20].copy()})
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("adam(clip=1)", "no argument 'clip'"),
        ("adam(betas=0.9)", "two numbers from 0 to below 1 for 'betas'"),
        ("sgd(nesterov=True)", "needs a momentum"),
        ("adam(accumulate=0)", "whole number"),
        ("adam(lr=cosine(-1))", "cosine needs a number"),
        ("adam(lr=cosine(1))", "how many steps"),
        ("rprop(lr=cosine(1))", "takes no schedule"),
        ("adam(groups=[group('*', momentum=0.5)])", "a group of adam has no argument 'momentum'"),
        ("adam(groups=[group('g.*', lr=1)])", "no trainable parameter matches 'g.*'"),
        ("adam(freeze='h.wieght')", "Did you mean 'h.weight'"),
        ("adam(freeze='*')", "not frozen"),
        ("cosine(1)", "optimiser"),
    ],
)
def test_python_and_specs_refuse_alike(call, message):
    def step(optimizer):
        ga.Trainer(ga.Model(GRAPH, backend="numpy"), optimizer).step({"x": BATCHES[0]})

    with pytest.raises(ga.GraphadError, match=message):
        step(eval(call, vars(optim).copy()))
    with pytest.raises(ga.GraphadError, match=message):
        settings = ga.loads(f"{SPEC}train:\n  optimizer: {call}").graph.settings
        step(from_config(settings["train"]["optimizer"]))


def test_a_frozen_batch_norm_trains_its_readers_on_what_inference_gives():
    x = ga.input("x", [4, 1])
    loss = ga.mean(ga.param("gain", 1.0) * ga.batchnorm(x, eps=0, name="base"))
    trainer = ga.Trainer(ga.Model(ga.Graph(loss=loss)), ga.optim.sgd(lr=1, freeze="base.*"))
    assert trainer.step({"x": [[4], [5], [5], [6]]}) == 5
    assert trainer.model.params["gain"] == -4


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("batch_of", [lambda w: w, lambda w: w[:]])
def test_a_batch_may_be_a_parameter_that_the_step_changes(batch_of, backend):
    start = np.arange(9.0).reshape(3, 3)
    loss = ga.sum(ga.param("w", value=start) * ga.transpose(ga.input("x", [3, 3])))
    model = ga.Model(ga.Graph(loss=loss), backend=backend)
    ga.Trainer(model, optim.sgd(lr=1)).step({"x": batch_of(model.params["w"])})
    np.testing.assert_array_equal(model.params["w"], start - start.T)
