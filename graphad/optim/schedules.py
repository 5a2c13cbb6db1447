"""Learning rates that follow the count of updates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import ClassVar

from graphad.errors import GraphadError
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import leaf
from graphad.ir.node import Node
from graphad.ir.primitives.pointwise import cos, floor, maximum, minimum, power, where
from graphad.optim.calls import Call
from graphad.system.constraints import COUNT, Constraint, number, optional

RATE: Constraint = (
    "a number, 0 or more, or a schedule",
    lambda value: isinstance(value, Schedule) or number()(value),
)


class Schedule(Call):
    """A learning rate that changes. Made by `cosine`, `step_decay` and `warmup` of `ga.optim`."""

    _INTERNAL = (*Call._INTERNAL, "at")

    def at(self, done: Node, total: int | None) -> Node:
        """The rate after `done` updates, of the `total` in the run if that is known."""
        raise NotImplementedError


def rate_at(rate: Schedule | float, done: Node, total: int | None) -> Node | float:
    return rate.at(done, total) if isinstance(rate, Schedule) else float(rate)


class Given(Schedule):
    """A rate that comes with each step, so that a new one compiles nothing."""

    KEY = "<rate>"

    def at(self, done: Node, total: int | None) -> Node:
        return leaf(key=self.KEY, shape=(), dtype=FLOAT64)


class Cosine(Schedule):
    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {"steps": optional(COUNT)}

    def at(self, done: Node, total: int | None) -> Node:
        start, end = float(self.arguments["lr"]), float(self.arguments["end"])
        if (steps := self.arguments["steps"] or total) is None:
            raise GraphadError(
                "cosine cannot know how many steps this Trainer will take",
                "Give it as cosine(lr, steps=N), or as ga.Trainer(..., total_steps=N).",
            )
        return end + (start - end) / 2 * (1 + cos(minimum(done / steps, 1) * math.pi))


class StepDecay(Schedule):
    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {"every": COUNT}

    def at(self, done: Node, total: int | None) -> Node:
        falls = floor(done / self.arguments["every"])
        return float(self.arguments["lr"]) * power(float(self.arguments["factor"]), falls)


class Warmup(Schedule):
    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {"lr": RATE, "steps": COUNT}

    def at(self, done: Node, total: int | None) -> Node:
        steps = self.arguments["steps"]
        rate = rate_at(
            self.arguments["lr"], maximum(done - steps, 0), total and max(total - steps, 1)
        )
        return where(done < steps, (done + 1) / steps, 1) * rate
