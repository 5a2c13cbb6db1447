"""Learning rates that follow the count of updates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from graphad.errors import GraphadError
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import leaf
from graphad.ir.node import Array, Node
from graphad.ir.primitives.pointwise import cos, floor, maximum, minimum, power, where
from graphad.ir.primitives.views import select
from graphad.optim.calls import Call
from graphad.system.constraints import COUNT, SHARE, Constraint, number, optional

RATE: Constraint = (
    "a number, 0 or more, or a schedule",
    lambda value: isinstance(value, Schedule) or number()(value),
)


class Schedule(Call):
    """A learning rate that changes. Made by functions of `ga.optim`, such as `cosine`."""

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


class Decay(Schedule):
    """Along a line or half a cosine."""

    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {"steps": optional(COUNT)}

    def at(self, done: Node, total: int | None) -> Node:
        start, end = float(self.arguments["lr"]), float(self.arguments["end"])
        if (steps := self.arguments["steps"] or total) is None:
            raise GraphadError(
                f"{self.name} cannot know how many steps this Trainer will take",
                f"Give it as {self.name}(lr, steps=N), or as ga.Trainer(..., total_steps=N).",
            )
        if self.name == "linear":
            return start + (end - start) * minimum(done / steps, 1)
        return end + (start - end) / 2 * (1 + cos(minimum(done / steps, 1) * math.pi))


class Plateau(Schedule):
    """Its state is the count of its falls, the best score, and the scores since that."""

    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = {"factor": SHARE}
    START = 0.0, math.inf, 0.0

    @property
    def key(self) -> tuple[str, str]:
        return "", "plateau {patience} {threshold}".format(**self.arguments)

    def at(self, done: Node, total: int | None) -> Node:
        falls = select(leaf(key=self.key, shape=(3,), dtype=FLOAT64), 0, 0)
        rate = float(self.arguments["lr"]) * power(float(self.arguments["factor"]), falls)
        return maximum(rate, float(self.arguments["end"]))

    def after(self, state: Array, score: float) -> tuple[float, ...]:
        falls, best, waited = state
        margin = self.arguments["threshold"] * abs(best) if math.isfinite(best) else 0
        best, waited = (score, 0) if score < best - margin else (best, waited + 1)
        return (
            (falls + 1, best, 0) if waited > self.arguments["patience"] else (falls, best, waited)
        )


def plateaus_in(value: Any) -> dict[tuple[str, str], Plateau]:
    """Among the arguments of an optimiser, by the keys of their state."""
    if isinstance(value, Plateau):
        return {value.key: value}
    inner = tuple(value.arguments.values()) if isinstance(value, Call) else value
    parts = map(plateaus_in, inner) if isinstance(inner, tuple) else ()
    return {key: each for part in parts for key, each in part.items()}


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
