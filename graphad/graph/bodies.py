"""The ways in which a form can run the body that it was given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from graphad.errors import OpError
from graphad.graph.values import Body, Region
from graphad.ir.autodiff import push_forward
from graphad.ir.dtypes import BOOL, INT64
from graphad.ir.function import Function, bodies_of, closed_since
from graphad.ir.leaves import as_node, iota, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Node, apart, current, next_serial, substitute
from graphad.ir.primitives.assertions import require
from graphad.ir.primitives.fixed_points import Stopping, fixed_point, solved
from graphad.ir.primitives.loops import gate_kind, loop, only_if, scan
from graphad.ir.primitives.marks import after, custom_jvp, remat
from graphad.ir.primitives.pointwise import cast
from graphad.ir.primitives.views import reshape
from graphad.ir.sizes import Dim
from graphad.ir.transforms.batching import batched
from graphad.ir.transforms.masking import linear_nodes


@dataclass
class Frame:
    """A body that is being lowered, and what must cross its border besides its arguments."""

    is_repeated: bool = False  # so that hooks can only observe it, once it has finished
    length: Dim | None = None  # of a scan
    iteration: Node | None = None
    items: dict[Node, Node] = field(default_factory=dict)  # placeholder -> sequence
    outer: set[Node] = field(default_factory=set)  # made meanwhile, but not part of the body
    exports: dict[Any, Node] = field(default_factory=dict)
    effects: list[Node] = field(default_factory=list)


class Enclosing(Protocol):
    """The lowering that a body is a part of."""

    frames: list[Frame]

    def enter(self, body: Body, args: Sequence[Node], frame: Frame | None) -> list[Node]: ...
    def receive(self, inner: Frame, exported: Sequence[Node]) -> None: ...
    def is_watched(self, region: Region) -> bool: ...


class BodyCall:
    def __init__(self, lowering: Enclosing, body: Body) -> None:
        self.lowering, self.body = lowering, body

    def looped(self, carries: Sequence[Node], sequences: Sequence[Node], length: Dim) -> list[Node]:
        """Every new carry, stacked."""
        states = {placeholder_like(carry): carry for carry in carries}
        items, frame = _over(sequences, length)
        results = self._following(list(states), items, frame)
        outputs = loop(states, frame.items, [*results, *results, *frame.exports.values()], length)
        self.lowering.receive(frame, outputs[2 * len(results) :])
        return outputs[len(results) : 2 * len(results)]

    def mapped(self, sequences: Sequence[Node], length: Dim) -> list[Node]:
        """Its results for each item, stacked."""
        items, frame = _over(sequences, length)
        results = self.lowering.enter(self.body, items, frame)
        wanted = [*results, *frame.exports.values()]
        if any(map(_decides_its_steps, linear_nodes(wanted, frame.items))):
            outputs = loop({}, frame.items, wanted, length)
        else:
            outputs = batched(wanted, frame.items, length)
        self.lowering.receive(frame, outputs[len(results) :])
        return outputs[: len(results)]

    def looped_while(
        self,
        test: BodyCall,
        carries: Sequence[Node],
        max_steps: int,
        explain: Callable[[], OpError],
    ) -> list[Node]:
        """The first carry of which the test is false. What is watched is from the last step."""

        def holds(args: Sequence[Node], frame: Frame) -> Node:
            (answer,) = self.lowering.enter(test.body, args, frame)
            return cast(reshape(answer, shape=()), dtype=BOOL)

        first = holds(carries, Frame(is_repeated=True))
        gate, steps = placeholder((), BOOL), placeholder((), INT64)
        states = {placeholder_like(carry): carry for carry in carries}
        frame = Frame(is_repeated=True, iteration=steps)
        results = self._following(list(states), [], frame)
        goes_on = holds(results, frame)
        if any(key[-1] == "momentum" for key in frame.exports):
            hint = "Use layernorm there, or a scan with a fixed number of steps."
            raise OpError("cannot keep the running statistics of a batchnorm in a while_loop", hint)
        # On the gate, which every derivative of the loop keeps.
        check = require(cast(goes_on & (steps >= max_steps - 1), dtype=INT64), explain=explain)
        kept = {placeholder_like(each): zeros_like(each) for each in frame.exports.values()}
        outputs = loop(
            {gate: first, steps: as_node(0)} | states | kept,
            {},
            [after(goes_on, check), steps + 1, *results, *frame.exports.values()],
            max_steps,
            gate=gate,
        )[2:]
        self.lowering.receive(frame, outputs[len(results) :])
        return outputs[: len(results)]

    def solved(self, starts: Sequence[Node], stopping: Stopping) -> list[Node]:
        """The arguments that it gives back unchanged. What is watched is watched there."""
        guesses = {placeholder_like(start): start for start in starts}
        frame = Frame(is_repeated=True)
        found = solved(guesses, self._following(list(guesses), [], frame), stopping)
        solution = dict(zip(guesses, found, strict=True))
        self.lowering.receive(frame, substitute(list(frame.exports.values()), solution))
        return found

    def opened(
        self, args: Sequence[Node]
    ) -> tuple[list[Node], Callable[[Mapping[Node, Node]], None]]:
        """Its results, for a solver, and a function that sets the state at which it is watched."""
        frame = Frame(is_repeated=True)
        results = self.lowering.enter(self.body, args, frame)
        return results, lambda at: self.lowering.receive(
            frame, substitute(list(frame.exports.values()), at)
        )

    def _following(self, states: list[Node], items: list[Node], frame: Frame) -> list[Node]:
        results = self.lowering.enter(self.body, [*states, *items], frame)
        for result, state in zip(results, states, strict=True):
            if result.shape != state.shape:
                raise OpError(f"has a carry of shape {state.shape} that becomes {result.shape}")
        return [cast(r, dtype=state.dtype) for r, state in zip(results, states, strict=True)]

    def only_if(self, condition: Node, args: Sequence[Node]) -> list[Node]:
        """Its results, or else zeros for which nothing has run."""
        frame = Frame()
        with apart() as start:
            results = self.lowering.enter(self.body, args, frame)
            function, outer = closed_since(start, [*results, *frame.exports.values()], frame.outer)
        outputs = only_if(condition, function, outer)
        self.lowering.receive(frame, outputs[len(results) :])
        self.lowering.frames[-1].effects += outputs[:1] if frame.effects else []
        return outputs[: len(results)]

    def recomputed(self, args: Sequence[Node]) -> list[Node]:
        """Its results, whose reverse pass runs it again. What is watched inside is stored."""
        start = next_serial()
        results = self.lowering.enter(self.body, args, None)
        if self.lowering.is_watched(self.body.region):
            return results
        function, outer = closed_since(start, results)
        rules = (functools.partial(_recomputing, function, i) for i in range(len(results)))
        return [custom_jvp(y, *outer, rule=rule) for y, rule in zip(results, rules, strict=True)]


def _over(sequences: Sequence[Node], length: Dim) -> tuple[list[Node], Frame]:
    """A placeholder for the items of each sequence, and the frame of a body that takes them."""
    items = {placeholder(each.shape[1:], each.dtype): each for each in sequences}
    iteration = placeholder((), INT64)
    return list(items), Frame(True, length, iteration, items | {iteration: iota(length=length)})


def _decides_its_steps(node: Node) -> bool:
    """Then each item must take its own."""
    if node.prim is fixed_point or (node.prim is scan and gate_kind(node) == "carry"):
        return True
    return any(_decides_its_steps(each) for body in bodies_of(node) for each in body.nodes)


def _recomputing(function: Function, index: int, result: Node, *rest: Any) -> Node | None:
    count = len(function.params)
    args = [remat(arg, key=(function, i)) for i, arg in enumerate(rest[:count])]
    seeds = {arg: tangent for arg, tangent in zip(args, rest[count:], strict=True) if tangent}
    return push_forward([function.inline(args, current().phase)[index]], seeds)[0]
