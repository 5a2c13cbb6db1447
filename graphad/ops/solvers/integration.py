"""The loop that solves a differential equation, with its control of errors, events and jumps.

Each iteration may make a jump or try a step, and then may give one of the results. There is one
such loop for each method, and the stiff one goes on from where the other gives up.

Derivatives are those of the steps that were accepted, with their lengths held fixed. The state
alone may show no error where its derivatives have one, as at an equilibrium. So a derivative comes
from a second solution, whose steps also follow two probes: the tangents along irregular directions.
One is in proportion to each argument, and the other is not, so that it sees the small ones too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphad.errors import OpError
from graphad.ir.autodiff import push_forward
from graphad.ir.dtypes import BOOL, FLOAT64
from graphad.ir.function import Function
from graphad.ir.leaves import as_node, full, iota, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Array, Node, current, stamped
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.assertions import require
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.marks import after, custom_jvp, remat, stop_gradient
from graphad.ir.primitives.reductions import reduce, total
from graphad.ops.solvers import tableaux
from graphad.ops.solvers.events import Sighting, Watcher
from graphad.ops.solvers.roots import spelt
from graphad.ops.solvers.steps import curve_from, step_function, within
from graphad.ops.solvers.switches import has_moving_switch
from graphad.ops.solvers.vectors import (
    count,
    finite_or,
    irregular,
    largest,
    number,
    pushed,
    when,
)

# Shares of the whole span of time.
_FIRST_STEP, _LONGEST_STEP, _AFTER_A_BREAK = 1e-6, 0.1, 1e-3
_LEAST_ROUGH_STEP, _CHATTER = 1e-6, 1e-11
_STIFF_STEPS = 15  # in a row that look stiff, after which `auto` changes over
_TOO_MANY, _NOT_FINITE, _TOO_SHORT, _CHATTERS, _SWITCHES = range(1, 6)


@dataclass(frozen=True)
class Equation:
    """Its functions take `(y, t, *others)`, but `jump` takes the jump's place in time for `t`.

    Time runs forwards. The first of the others is the sign by which it was turned to do so.
    """

    functions: Mapping[str, Function]  # f, and any of event, reset and jump
    methods: Sequence[str]
    rtol: float
    atol: float
    max_steps: int


class _State(NamedTuple):
    is_running: Node
    iterations: Node
    steps: Node
    given: Node  # results so far
    jumped: Node
    stiffness: Node
    t: Node
    y: Node
    h: Node
    probes: Node
    last_event: Node
    # The last step, from which the results before `t` come.
    start: Node
    length: Node
    curve: Node
    results: Node


def solution(
    equation: Equation, y0: Node, times: Node, jumps: Node, others: Sequence[Node]
) -> Node:
    """The states at the times. The sorted `jumps` end with infinity."""

    def tangent(_: Node, *rest: Any) -> Node | None:
        args, tangents = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        own = list(map(placeholder_like, args))
        probed = _Solver(equation, own, [each is not None for each in tangents]).solved()
        return Function(own, [probed]).jvp(args, tangents)[0]

    args = [y0, times, jumps, *others]
    return custom_jvp(_Solver(equation, args, None).solved(), *args, rule=tangent)


class _Solver:
    def __init__(
        self, equation: Equation, args: Sequence[Node], moving: Sequence[bool] | None
    ) -> None:
        """`moving` says which arguments have tangents, if a derivative is wanted."""
        self.equation, self.functions, self.moving = equation, equation.functions, moving
        self.y0, self.times, self.jumps, *self.others = args
        self.count = self.times.shape[0]
        self.first, self.end = (views.select(self.times, 0, i) for i in (0, self.count - 1))
        self.span = stop_gradient(self.end - self.first)
        self.directions = [
            _probes(x, salt)
            if moving and moving[3 + salt] and x.is_float and 0 not in x.shape
            else None
            for salt, x in enumerate(self.others)
        ]

    def _call(self, name: str, y: Node, t: Node) -> Node:
        return self.functions[name].inline([y, t, *self.others])[0]

    def solved(self) -> Node:
        y, t, zero = self.y0, self.first, count(0)
        probes = _probes(y) if self.moving and self.moving[0] else zeros_like(_probes(y))
        results = full(value=0, shape=(self.count, *y.shape), dtype=FLOAT64)
        h = p.maximum(_FIRST_STEP * self.span, 10 * _shortest(t))
        start = t, y, h, probes, number(-math.inf), t, number(1), curve_from(y), results
        state = _State(as_node(True), zero, zero, zero, zero, zero, *start)
        length = self.equation.max_steps + self.count + self.jumps.shape[0]
        for method in self.equation.methods:
            state = state._replace(is_running=self._is_unfinished(state), iterations=zero)
            old = _State(*map(placeholder_like, state))
            new = self._iteration(old, method)
            state = _State(
                *loop(dict(zip(old, state, strict=True)), {}, new, length, gate=old.is_running)
            )
        # The last step ends at the last time, which may be given more than once.
        shape = results.shape
        is_last = views.spread(self.times >= self.end, shape, [0])
        last = state.y
        if self.moving and self.moving[1]:
            delay = placeholder((), FLOAT64)
            late = self._drifted(state.y, state.t, delay)
            (last,) = loop({}, {delay: self.times - state.t}, [late], self.count)
        return p.where(is_last, last, state.results)

    def _is_unfinished(self, state: _State) -> Node:
        is_due = gather(self.jumps, state.jumped) <= state.t
        return (gather(self.times, state.given) < self.end) | (state.t < self.end) | is_due

    def _iteration(self, old: _State, method: str) -> _State:
        has_result = gather(self.times, old.given) < old.t
        jump_time = gather(self.jumps, old.jumped)
        jumps = ~has_result & (jump_time <= old.t)
        new, failure = self._stepped(old, ~has_result & ~jumps, jump_time, method)
        if "jump" in self.functions:
            (y,) = when(jumps, lambda: [self._jumped(old, jump_time)])
            new = self._restarted(new, jumps, y, new.t)._replace(jumped=old.jumped + jumps)
        time = gather(self.times, new.given)
        gives = time < new.t
        result = p.where(
            gives, within(new.curve, p.where(gives, time - new.start, 0) / new.length), 0
        )
        results = new.results + scatter(result, new.given, rows=self.count)
        new = new._replace(results=results, given=new.given + gives, iterations=old.iterations + 1)
        goes_on = self._is_unfinished(new)
        failure = p.where(goes_on & (new.steps >= self.equation.max_steps), _TOO_MANY, failure)
        details = failure, new.t * self.others[0], new.y, new.h
        explain = functools.partial(_failure, self.equation.max_steps, self.equation.methods)
        check = require(failure, *map(stop_gradient, details), explain=explain)
        if method != self.equation.methods[-1]:
            goes_on &= new.stiffness < _STIFF_STEPS
        return new._replace(is_running=after(goes_on, check))

    def _jumped(self, old: _State, time: Node) -> Node:
        if not (self.moving and any(self.moving[1:3])):
            return self._call("jump", old.y, old.jumped)
        # The two times are equal, but a jump at the very time of the state may move apart from it.
        delay = time - old.t
        y = self._call("jump", self._drifted(old.y, old.t, delay), old.jumped)
        return self._drifted(y, time, -delay)

    def _drifted(self, y: Node, t: Node, delay: Node) -> Node:
        """To second order, for a delay that is 0 but has derivatives."""
        middle = y + delay / 2 * finite_or(self._call("f", y, t), 0)
        return y + delay * finite_or(self._call("f", middle, t + delay / 2), 0)

    def _restarted(self, state: _State, happens: Node, y: Node, t: Node) -> _State:
        probes = p.where(happens, _probes(y), state.probes) if self.moving else state.probes
        h = p.where(
            happens,
            p.minimum(state.h, p.maximum(_AFTER_A_BREAK * self.span, 10 * _shortest(t))),
            state.h,
        )
        return state._replace(
            y=p.where(happens, y, state.y), t=p.where(happens, t, state.t), h=h, probes=probes
        )

    def _stepped(
        self, old: _State, tries: Node, jump_time: Node, method: str
    ) -> tuple[_State, Node]:
        """The state after an attempt at a step, and the code of a failure or 0."""
        stop = p.where(jump_time < self.end, jump_time, self.end)
        arrives = old.t + 1.05 * old.h >= stop
        h = p.where(arrives, stop - old.t, stop_gradient((old.t + old.h) - old.t))
        step = step_function(self.functions["f"], tableaux.TABLEAUX[method])
        args = [h, old.y, old.t, *self.others]
        attempt = when(tries, lambda: self._attempt(old, step, args, method))
        rows, probes, error, is_stiff, switches, *seen = map(stop_gradient, attempt)
        accepted = tries & (error <= 1)
        if self.moving:
            rows = custom_jvp(rows, accepted, *args, rule=functools.partial(_step_tangent, step))
        rows = p.where(accepted, rows, 0)
        growth = p.minimum(p.maximum(0.9 * p.exp(-0.2 * p.log(error)), 0.2), 8)
        following = p.minimum(stop_gradient(h) * growth, _LONGEST_STEP * self.span)
        following = p.where(accepted & arrives, p.maximum(following, old.h), following)
        following = p.where(accepted, p.maximum(following, 2 * _shortest(old.t)), following)
        new = old._replace(
            steps=old.steps + tries,
            stiffness=p.where(
                accepted,
                p.where(is_stiff, old.stiffness + 1, p.maximum(old.stiffness - 2, 0)),
                old.stiffness,
            ),
            t=p.where(accepted, p.where(arrives, stop, old.t + h), old.t),
            y=old.y + views.select(rows, 0, tableaux.CHANGE),
            h=p.where(tries, following, old.h),
            probes=p.where(accepted, probes, old.probes),
            start=p.where(accepted, old.t, old.start),
            length=p.where(accepted, h, old.length),
            curve=p.where(accepted, curve_from(old.y, [rows]), old.curve),
        )
        is_stuck = tries & ~accepted & (following < _shortest(old.t))
        failure = p.where(is_stuck, p.where(error < math.inf, _TOO_SHORT, _NOT_FINITE), 0)
        failure = p.where(accepted & switches, _SWITCHES, failure)
        if not seen:
            return new, failure
        sighting = Sighting(*seen)

        def reset() -> list[Node]:
            share = Watcher(self.functions["event"], new.curve, old.t, h, self.others).located(
                sighting.place
            )
            t = old.t + share * h
            t = p.where(t > new.t, new.t, t)
            return [self._call("reset", within(new.curve, share), t), t]

        y, t = when(happens := accepted & sighting.falls, reset)
        # Events that only coincide do not rise in between.
        chatters = happens & sighting.rises & (t - old.last_event <= _CHATTER * self.span)
        new = new._replace(last_event=p.where(happens, stop_gradient(t), old.last_event))
        return self._restarted(new, happens, y, t), p.where(chatters, _CHATTERS, failure)

    def _attempt(
        self, old: _State, step: Function, args: Sequence[Node], method: str
    ) -> list[Node]:
        """The rows of its curve, the probes after it, its error, and what else it shows."""
        h, y, t = args[:3]
        (rows,) = step.inline(args)
        size = p.maximum(p.absolute(y), p.absolute(y + views.select(rows, 0, tableaux.CHANGE)))
        curve = views.narrow(rows, 0, 0, 4)
        whole, no = curve_from(y, [curve]), as_node(False)
        scaled, probes, switches = p.absolute(rows) / self._tolerance(size), old.probes, no
        if self.moving:
            probes, errors = self._probed(probes, step, args, size)
            scaled = p.maximum(scaled, p.where(h > 1000 * _shortest(t), errors, 0))
            way = [x and views.select(x, 0, 0) for x in (old.probes, *self.directions)]
            least = 100 * self._tolerance(size) / self.span
            switches = has_moving_switch(self.functions["f"], whole, t, h, self.others, way, least)

        def norm(row: int) -> Node:
            return largest(views.select(scaled, 0, row))

        error = p.where(p.is_finite(total(curve)), norm(tableaux.ERROR), math.inf)
        is_stiff, falls = no, no
        seen: Sequence[Node] = ()
        if "event" in self.functions:
            seen = Watcher(self.functions["event"], whole, t, h, self.others).sighting()
            is_rough, falls = seen.is_rough & (h > _LEAST_ROUGH_STEP * self.span), seen.falls
            error = p.where(is_rough, p.maximum(error, 20), error)
            error = p.where(seen.is_undefined, math.inf, error)
        if method == "stiff":  # whose error at the end of a step says little about the way there
            is_read = falls | (gather(self.times, old.given) < t + h * (1 - 1e-9))
            error = p.where(is_read, p.maximum(error, norm(tableaux.BEND + 2) / 64), error)
        else:
            remaining = (self.end - t) / h
            is_limited = norm(tableaux.SLOPE_GAP) > 0.8 * norm(tableaux.STATE_GAP)
            is_stiff = (is_limited & (remaining > 50 + 10 * y.shape[0])) | (
                remaining > self.equation.max_steps
            )
        return [curve, probes, finite_or(error, math.inf), is_stiff, switches, *seen]

    def _probed(
        self, probes: Node, step: Function, args: Sequence[Node], size: Node
    ) -> tuple[Node, Node]:
        """The probes after a step, and their rows as shares of the tolerance."""
        stacks = [probes, *self.directions]
        probe, *others = items = [x and placeholder_like(views.select(x, 0, 0)) for x in stacks]
        is_relative = placeholder((), BOOL)
        changes = finite_or(pushed(step, args, [None, probe, None, *others]), 0)
        assert probe
        new = probe + views.select(changes, 0, tableaux.CHANGE)
        own = p.maximum(p.absolute(new), p.absolute(probe))
        tolerance = self._tolerance(p.where(is_relative, size + own, largest(own)))
        results = [
            p.where(largest(p.absolute(new)) < 1e100, new, 0),
            finite_or(p.absolute(changes) / tolerance, 0),
        ]
        over = {item: x for item, x in zip(items, stacks, strict=True) if item and x}
        found, errors = loop({}, over | {is_relative: iota(length=2) < 1}, results, 2)
        return found, reduce(errors, kind="max", axes=(0,))

    def _tolerance(self, size: Node) -> Node:
        return max(self.equation.atol, 1e-300) + self.equation.rtol * size


def _probes(x: Node, salt: int = 0) -> Node:
    return stop_gradient(views.stack([irregular(x, salt), irregular(zeros_like(x), salt + 0.5)], 0))


def _shortest(t: Node) -> Node:
    return p.maximum(4 * FLOAT64.eps * p.absolute(stop_gradient(t)), 1e-200)


def _step_tangent(step: Function, _: Node, accepted: Node, *rest: Any) -> Node | None:
    """It runs the step again, so that only the state is stored, and only if it was accepted."""
    count = len(step.params)
    args = [remat(arg, key=(step, i)) for i, arg in enumerate(rest[:count])]
    with stamped(phase=current().phase):
        rows = when(accepted, lambda: [views.narrow(step.inline(args)[0], 0, 0, 4)])
    return push_forward(rows, {x: t for x, t in zip(args, rest[count + 1 :], strict=True) if t})[0]


def _failure(
    max_steps: int, methods: Sequence[str], code: int, t: float, y: Array, h: float
) -> OpError:
    stiff = "" if "stiff" in methods else " If it is stiff, use method=stiff."
    cause, remedy = {
        _TOO_MANY: (
            f"it has taken {max_steps:,} steps, now of {h:.2g} each",
            f"Raise max_steps, rtol or atol.{stiff} "
            "A slope that flips back and forth, like sign(y), needs smoothing.",
        ),
        _NOT_FINITE: (
            "the slope is not finite there or just beyond, or the event is NaN",
            "Look for a root or a logarithm of a negative number, or for a NaN in what f reads.",
        ),
        _TOO_SHORT: (
            "its steps have become too short for time to advance",
            "The solution may grow without bound there. If it does not, raise atol or rtol.",
        ),
        _SWITCHES: (
            "its slope jumps there, at a time that moves, so its derivatives would be wrong",
            "Keep what switches in the state, and change it with event and reset, or with jumps. "
            "Or smooth the step with sigmoid.",
        ),
        _CHATTERS: (
            "its events come ever faster",
            "End the times before this, or let reset bring the state to rest.",
        ),
    }[int(code)]
    return OpError(
        f"cannot solve its equation beyond t = {t:.8g}, where y = {spelt(y)}: {cause}", remedy
    )
