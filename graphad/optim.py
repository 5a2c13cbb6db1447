"""Optimisers. Each is a chain of small rules, which a `Trainer` compiles into its step."""

from __future__ import annotations

from graphad.training import rules
from graphad.training.rules import Optimizer

__all__ = ["Optimizer", "adam", "adamw", "sgd"]


def sgd(
    lr: float = 1e-3, momentum: float = 0.0, nesterov: bool = False, weight_decay: float = 0.0
) -> Optimizer:
    """Stochastic gradient descent, as in PyTorch."""
    settings = rules.checked("sgd", lr=lr, momentum=momentum, weight_decay=weight_decay)
    chain = rules.Decay(weight_decay), rules.Momentum(momentum, nesterov)
    return Optimizer("sgd", settings | {"nesterov": nesterov}, chain)


def adam(
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> Optimizer:
    """Adam (Kingma and Ba, 2015). Weight decay is added to the gradient, as in PyTorch."""
    settings = rules.checked("adam", lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
    return Optimizer("adam", settings, (rules.Decay(weight_decay), rules.Adam(*betas, eps)))


def adamw(
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> Optimizer:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""
    settings = rules.checked("adamw", lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
    return Optimizer("adamw", settings, (rules.Adam(*betas, eps), rules.Decay(weight_decay)))
