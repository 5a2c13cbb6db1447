"""From gradients to updates: accumulation, clipping, and each parameter's chain of rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple, TypedDict

from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.ir.dtypes import FLOAT64
from graphad.ir.leaves import leaf
from graphad.ir.node import Node, Origin, add_terms, apart, current, stamped
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.reductions import reduce, total
from graphad.model.gradients import matching
from graphad.optim.calls import Call
from graphad.optim.rules import Rule, Step, state_of
from graphad.optim.schedules import RATE, Schedule, rate_at
from graphad.system import constraints
from graphad.system.constraints import COUNT, FLAG, POSITIVE, SHARE, Constraint

UPDATE = "the optimiser's update"  # in place of an op, where a fault begins
LAG = "average"  # the key of a state: the moving average less the parameter, so that 0 is no lag


class Options(TypedDict, total=False):
    """The keywords that every optimiser takes."""

    clip_value: float | None
    clip_norm: float | None
    accumulate: int
    average: float | None
    freeze: str | Sequence[str]
    groups: Group | Sequence[Group]


class Updates(NamedTuple):
    values: dict[Node, Node]  # by the leaves of parameters and state
    tests: list[Node]  # which must run too, and stop a step that would spoil the state


def _listed(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_pair(value: Any, each: Constraint) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(each[1], value))


_GLOBS: Constraint = (
    "a glob or a list of globs, in quotes,",
    lambda value: all(isinstance(each, str) for each in _listed(value)),
)
_CONSTRAINTS: dict[str, Constraint] = {
    "lr": RATE,
    "betas": ("two numbers from 0 to below 1", lambda v: _is_pair(v, SHARE)),
    "etas": ("a number below 1 and one above", lambda v: _is_pair(v, POSITIVE) and v[0] < 1 < v[1]),
    "step_sizes": (
        "the least and the greatest step",
        lambda v: _is_pair(v, POSITIVE) and v[0] <= v[1],
    ),
    **dict.fromkeys(["momentum", "dampening", "alpha", "rho"], SHARE),
    **dict.fromkeys(["nesterov", "amsgrad", "centered"], FLAG),
    **dict.fromkeys(["clip_value", "clip_norm"], constraints.optional(POSITIVE)),
    "accumulate": COUNT,
    "average": constraints.optional(SHARE),
    **dict.fromkeys(["freeze", "match"], _GLOBS),
    "groups": (
        'a list such as [group("*.bias", lr=0.1)]',
        lambda value: all(isinstance(each, Group) for each in _listed(value)),
    ),
}


class Group(Call):
    """Other settings for some parameters. Made by `ga.optim.group`."""

    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = _CONSTRAINTS


class Optimizer(Call):
    """Made by the functions of `ga.optim`. It holds no state; a `Trainer` does."""

    _CONSTRAINTS: ClassVar[Mapping[str, Constraint]] = _CONSTRAINTS
    _INTERNAL = (
        *Call._INTERNAL,
        "frozen",
        "of",
        "settings_for",
        "treats_alike",
        "updates",
        "with_arguments",
        "with_rate",
    )

    def __init__(self, name: str, arguments: Mapping[str, Any], rules: Sequence[Rule]) -> None:
        super().__init__(name, arguments)
        self._rules = rules

    @classmethod
    def of(cls, name: str, given: Mapping[str, Any], *rules: Rule) -> Optimizer:
        """`given` has the arguments of the factory, and the `Options` among them as `options`."""
        own = {key: value for key, value in given.items() if key != "options"}
        constraints.refuse_unknown(name, given["options"], [*own, *Options.__annotations__])
        made = cls(name, own | given["options"], rules)
        for group in made._groups:
            constraints.refuse_unknown(
                f"a group of {name}", group.arguments, ["match", *own, "clip_value"]
            )
        for settings in (made.arguments, *({**own, **group.arguments} for group in made._groups)):
            if settings.get("nesterov") and (not settings["momentum"] or settings["dampening"]):
                raise GraphadError("nesterov needs a momentum above 0, and no dampening")
            if "etas" in settings and isinstance(settings["lr"], Schedule):
                raise GraphadError("rprop takes no schedule, since 'lr' is only its first step")
        return made

    def with_arguments(self, arguments: Mapping[str, Any]) -> Optimizer:
        return Optimizer(self.name, arguments, self._rules)

    def with_rate(self, rate: Any) -> Optimizer:
        if "etas" in self.arguments:
            raise GraphadError("rprop's 'lr' cannot be changed, since it is only its first step")
        if any("lr" in group.arguments for group in self._groups):
            raise GraphadError(
                "the optimiser has no one 'lr' to change, since a group has its own",
                "Give each a schedule, or make a new Trainer.",
            )
        return self.with_arguments({**self.arguments, "lr": rate})

    @property
    def _groups(self) -> tuple[Group, ...]:
        return _listed(self.arguments.get("groups", ()))

    def frozen(self, graph: Graph) -> set[str]:
        """The paths that `freeze` matches, running statistics included."""
        for group in self._groups:
            for glob in _listed(group.arguments["match"]):
                matching(glob, graph.trainable, "trainable parameter")
        globs = _listed(self.arguments.get("freeze", ()))
        return {path for glob in globs for path in matching(glob, graph.params, "parameter")}

    def treats_alike(self, a: str, b: str) -> bool:
        """Whether the globs in `freeze` and in the groups give two paths the same training."""
        globs = _listed(self.arguments.get("freeze", ()))
        is_frozen = {any(fnmatchcase(path, glob) for glob in globs) for path in (a, b)}
        return len(is_frozen) == 1 and self.settings_for(a) == self.settings_for(b)

    def settings_for(self, path: str) -> dict[str, Any]:
        settings = dict(self.arguments)
        for group in self._groups:
            if any(fnmatchcase(path, glob) for glob in _listed(group.arguments["match"])):
                settings |= group.arguments
        return settings

    def updates(
        self,
        graph: Graph,
        gradients: Mapping[str, Node],
        taken: Node,
        joined: Mapping[str, Node],
        total_steps: int | None,
    ) -> Updates:
        """New values for the leaves of parameters and state, after `taken` earlier batches.

        The gradients are those of the whole batch: nothing here needs to know who computed them.
        `joined` has the batches that some parameters missed, which their rules do not count.
        """
        found = {leaf(key=k, shape=g.shape, dtype=g.dtype): g for k, g in gradients.items()}
        every = int(self.arguments.get("accumulate", 1))
        if every == 1:
            return self._stepped(graph, found, taken, joined, total_steps)
        is_due = p.remainder(taken, every) >= every - 1
        sums = {param: state_of(param, "gathered") + each for param, each in found.items()}
        means = {param: each / every for param, each in sums.items()}
        missed = {path: p.floor(count / every) for path, count in joined.items()}
        total_updates = total_steps and max(total_steps // every, 1)
        stepped, tests = self._stepped(graph, means, p.floor(taken / every), missed, total_updates)
        emptied = {state_of(k, "gathered"): p.where(is_due, 0, each) for k, each in sums.items()}
        due = {old: p.where(is_due, new, old) for old, new in stepped.items()}
        return Updates(due | emptied, tests)

    def _stepped(
        self,
        graph: Graph,
        gradients: Mapping[Node, Node],
        done: Node,
        missed: Mapping[str, Node],
        total_updates: int | None,
    ) -> Updates:
        settings = {param: self.settings_for(param.attrs["key"]) for param in gradients}
        directions = dict(gradients)
        for param, each in settings.items():
            if limit := each.get("clip_value"):
                directions[param] = _clipped(directions[param], -limit, limit)
        if (limit := self.arguments.get("clip_norm")) and directions:
            directions = _clip_by_global_norm(directions, limit)

        def step_for(param: Node) -> Step:
            vertex = graph[param.attrs["key"]]
            rate = rate_at(settings[param]["lr"], done, total_updates)
            step = Step(param, settings[param], done + 1 - missed.get(vertex.name, 0), rate)
            with stamped(origin=Origin(vertex.name, vertex.location, UPDATE)):
                direction = p.cast(directions[param], dtype=step.dtype)
                for rule in self._rules:
                    direction = rule(direction, step)
                rate = step.scalar(step.rate) if isinstance(step.rate, Node) else step.rate
                moved = p.cast(param - rate * direction, dtype=param.dtype)
                bounds = vertex.arguments.get("bounds", (-math.inf, math.inf))
                step.state[param] = moved = _clipped(moved, *bounds)
                if decay := self.arguments.get("average"):
                    # Without the bias towards the start, as in Adam.
                    kept = p.cast(
                        1 - (1 - decay) / (1 - p.power(decay, step.count)), dtype=param.dtype
                    )
                    lag = state_of(param, LAG)
                    step.state[lag] = kept * (lag + (param - moved))
            return step

        with apart():  # only what follows the last test can be computed in place
            tests = [test for param in directions for test in step_for(param).tests]
        values = {old: new for param in directions for old, new in step_for(param).state.items()}
        return Updates(values, tests)


def _clip_by_global_norm(gradients: Mapping[Node, Node], limit: float) -> dict[Node, Node]:
    """Scaled alike, so that the norm of them all is at most `limit`."""
    slack = min(1e-6, 1e-3 * limit)  # PyTorch's, unless it would rival the limit
    if not current().masking:
        share = p.minimum(
            limit / (p.sqrt(add_terms(map(squared_norm, gradients.values()))) + slack), 1
        )
        # The test fails if the squares overflow, or if float32 cannot hold the share.
        share = tested(p.where(share > 1e-30, share, math.nan))
        return {param: each * p.cast(share, dtype=param.dtype) for param, each in gradients.items()}
    wide = {param: p.cast(each, dtype=FLOAT64) for param, each in gradients.items()}
    sizes = (p.absolute(each) for each in wide.values() if 0 not in each.shape)
    peaks = (reduce(each, kind="max", axes=tuple(range(each.ndim))) for each in sizes)
    unit = functools.reduce(p.maximum, peaks, p.as_float(1.0))
    norm = p.sqrt(add_terms(squared_norm(each / unit) for each in wide.values()))
    size = p.minimum(limit / (norm + slack / unit), unit)
    return {param: p.cast(each / unit * size, dtype=param.dtype) for param, each in wide.items()}


def squared_norm(gradient: Node) -> Node:
    """The sum of squares, in float64 so that the gradients that need clipping do not overflow."""
    return total(p.square(p.cast(gradient, dtype=FLOAT64)))


def _clipped(x: Node, low: Any, high: Any) -> Node:
    x = x if low == -math.inf else p.maximum(x, low)
    return x if high == math.inf else p.minimum(x, high)
