"""The functions of `ga.optim`, which make optimisers, parameter groups and schedules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from graphad.optim import rules, schedules
from graphad.optim.optimizer import Group, Optimizer, Options
from graphad.optim.schedules import Schedule


def sgd(
    lr: float | Schedule = 1e-3,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
    dampening: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Stochastic gradient descent, with momentum or Nesterov's momentum."""
    return Optimizer.of("sgd", locals(), rules.decay, rules.momentum)


def adam(
    lr: float | Schedule = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    amsgrad: bool = False,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam (Kingma and Ba, 2015). Weight decay is added to the gradient."""
    return Optimizer.of("adam", locals(), rules.decay, rules.adam)


def adamw(
    lr: float | Schedule = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    amsgrad: bool = False,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""
    return Optimizer.of("adamw", locals(), rules.adam, rules.decay)


def amsgrad(
    lr: float | Schedule = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam that divides by the greatest mean square so far (Reddi, Kale and Kumar, 2018)."""
    return adam(lr, betas, eps, weight_decay, amsgrad=True, **options)


def nadam(
    lr: float | Schedule = 2e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    momentum_decay: float = 4e-3,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam with Nesterov's momentum (Dozat, 2016)."""
    return Optimizer.of("nadam", locals(), rules.decay, rules.nadam)


def radam(
    lr: float | Schedule = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Rectified Adam, which needs no warm-up (Liu and others, 2020)."""
    return Optimizer.of("radam", locals(), rules.decay, rules.radam)


def adamax(
    lr: float | Schedule = 2e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam with the infinity norm (Kingma and Ba, 2015)."""
    return Optimizer.of("adamax", locals(), rules.decay, rules.adamax)


def adabelief(
    lr: float | Schedule = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Adam with the gradient's variance (Zhuang and others, 2020), and decoupled weight decay."""
    return Optimizer.of("adabelief", locals(), rules.adabelief, rules.decay)


def rmsprop(
    lr: float | Schedule = 1e-2,
    alpha: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    momentum: float = 0.0,
    centered: bool = False,
    **options: Unpack[Options],
) -> Optimizer:
    """Divides by a running root mean square (Tieleman and Hinton, 2012)."""
    return Optimizer.of("rmsprop", locals(), rules.decay, rules.rmsprop, rules.momentum)


def adagrad(
    lr: float | Schedule = 1e-2,
    lr_decay: float = 0.0,
    weight_decay: float = 0.0,
    initial_accumulator_value: float = 0.0,
    eps: float = 1e-10,
    **options: Unpack[Options],
) -> Optimizer:
    """Divides by the root of all squares so far (Duchi, Hazan and Singer, 2011)."""
    return Optimizer.of("adagrad", locals(), rules.decay, rules.adagrad)


def adadelta(
    lr: float | Schedule = 1.0,
    rho: float = 0.9,
    eps: float = 1e-6,
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Scales by the ratio of recent steps to recent gradients (Zeiler, 2012)."""
    return Optimizer.of("adadelta", locals(), rules.decay, rules.adadelta)


def rprop(
    lr: float = 1e-2,
    etas: tuple[float, float] = (0.5, 1.2),
    step_sizes: tuple[float, float] = (1e-6, 50),
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Resilient backpropagation, for full-batch training (Riedmiller and Braun, 1993)."""
    return Optimizer.of("rprop", locals(), rules.decay, rules.rprop)


def lion(
    lr: float | Schedule = 1e-4,
    betas: tuple[float, float] = (0.9, 0.99),
    weight_decay: float = 0.0,
    **options: Unpack[Options],
) -> Optimizer:
    """Lion: the sign of the momentum, with decoupled weight decay (Chen and others, 2023)."""
    return Optimizer.of("lion", locals(), rules.lion, rules.decay)


def group(match: str | Sequence[str], **settings: Any) -> Group:
    """Overrides settings, such as `lr`, for matching parameters. The last match wins."""
    return Group("group", {"match": match, **settings})


def cosine(lr: float, steps: int | None = None, end: float = 0.0) -> Schedule:
    """Decays from `lr` to `end` along half a cosine.

    `steps` is the number of updates, and defaults to the rest of the run.
    """
    return schedules.Decay("cosine", locals())


def linear(lr: float, steps: int | None = None, end: float = 0.0) -> Schedule:
    """As `cosine`, but along a straight line."""
    return schedules.Decay("linear", locals())


def plateau(
    lr: float, factor: float = 0.1, patience: int = 10, threshold: float = 1e-4, end: float = 0.0
) -> Schedule:
    """`lr`, multiplied by `factor` whenever more than `patience` scores in a row are no better.

    A score is better if it beats the best by the share `threshold`. The rate stops at `end`. Scores
    come from `ga.train` after each epoch, or from `Trainer.observe`.
    """
    return schedules.Plateau("plateau", locals())


def step_decay(lr: float, every: int, factor: float = 0.1) -> Schedule:
    """`lr`, multiplied by `factor` after each `every` updates."""
    return schedules.StepDecay("step_decay", locals())


def warmup(lr: float | Schedule, steps: int) -> Schedule:
    """Rises linearly for `steps` updates, and then follows `lr`, which may be a schedule."""
    return schedules.Warmup("warmup", locals())
