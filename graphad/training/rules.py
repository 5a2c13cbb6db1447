"""The rules from which optimisers are chained. Each turns a direction into another."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

from graphad.errors import GraphadError
from graphad.ir.node import Node
from graphad.ir.pointwise import cast, power, sqrt, square


@dataclass
class Step:
    """One parameter's update, as its rules see it."""

    param: Node
    count: Node  # of steps, this one included, in float64
    recall: Callable[[str], Node]  # a named array of state, zero at first
    state: dict[Node, Node] = field(default_factory=dict)  # what replaces it

    def running(self, name: str, decay: float, term: Node) -> Node:
        """Keeps `decay * old + term` under a name."""
        old = self.recall(name)
        self.state[old] = decay * old + term
        return self.state[old]

    def scalar(self, value: Node) -> Node:
        return cast(value, dtype=self.param.dtype)


class Rule(Protocol):
    def __call__(self, direction: Node, step: Step) -> Node: ...


@dataclass(frozen=True)
class Decay:
    rate: float

    def __call__(self, direction: Node, step: Step) -> Node:
        return direction + self.rate * step.param if self.rate else direction


@dataclass(frozen=True)
class Momentum:
    decay: float
    nesterov: bool

    def __call__(self, direction: Node, step: Step) -> Node:
        if not self.decay:
            return direction
        velocity = step.running("velocity", self.decay, direction)
        return direction + self.decay * velocity if self.nesterov else velocity


@dataclass(frozen=True)
class Adam:
    beta1: float
    beta2: float
    eps: float

    def __call__(self, direction: Node, step: Step) -> Node:
        mean = step.running("mean", self.beta1, (1 - self.beta1) * direction)
        energy = step.running("square", self.beta2, (1 - self.beta2) * square(direction))
        first, second = (
            step.scalar(1 / (1 - power(float(beta), step.count)))
            for beta in (self.beta1, self.beta2)
        )
        return mean * first / (sqrt(energy * second) + self.eps)


@dataclass(frozen=True)
class Optimizer:
    """Made by the functions of `ga.optim`. It holds no state; a `Trainer` does."""

    name: str
    settings: Mapping[str, Any]
    rules: Sequence[Rule]

    def updated(self, gradient: Node, step: Step) -> Node:
        direction = gradient
        for rule in self.rules:
            direction = rule(direction, step)
        return step.param - float(self.settings["lr"]) * direction

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.settings.items())})"


def checked(optimizer: str, **settings: Any) -> dict[str, Any]:
    for name, value in settings.items():
        is_pair = name == "betas"
        numbers = value if is_pair and isinstance(value, Sequence) and len(value) == 2 else [value]
        limit = 1 if is_pair else math.inf
        if len(numbers) != 1 + is_pair or not all(
            _is_number(n) and 0 <= n < limit for n in numbers
        ):
            wanted = "two numbers from 0 to below 1" if is_pair else "a number, 0 or more"
            raise GraphadError(f"{optimizer} needs {wanted} for '{name}', not {value!r}")
    return settings


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
