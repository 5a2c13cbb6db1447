"""Walks a function's nodes in order, giving each a place in memory and a step that fills it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple, Protocol

from graphad.backends.planning import fusion, products, winograd
from graphad.backends.planning.buffers import Buffer, Ref, allocate, memory_order
from graphad.backends.planning.delivery import copy_of, deliver, filled, reduction_of
from graphad.backends.planning.steps import (
    CallOut,
    Check,
    Cursor,
    Kernel,
    LoopNest,
    Product,
    Repeat,
    Step,
    Store,
)
from graphad.ir.analysis.cost import result_types, shape_of, size_of
from graphad.ir.function import Function, evaluator
from graphad.ir.node import Node
from graphad.ir.primitives import loops
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.leaves import full
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import given_roles
from graphad.ir.primitives.views import Walks, inverse_walks, overlapping_axes, reshape, view
from graphad.ir.program import Program, rewritten


class Abilities(Protocol):
    """What a back end has code for."""

    has_winograd: bool = False
    splits_products: bool = True  # into parts along their depth, for threads to share

    def fuses(self, node: Node) -> bool:
        """Whether it is a pointwise node that a loop nest can compute."""

    def has_kernel(self, node: Node) -> bool:
        """Whether one kernel computes it from contiguous arrays."""


class Plan(NamedTuple):
    steps: list[Step]
    inputs: list[Ref]
    outputs: list[Ref]


def plan(program: Program, abilities: Abilities) -> Plan:
    function = program.function
    uses_winograd = abilities.has_winograd and not program.is_masked
    if any(node.prim.is_bilinear or node.dtype == "tuple" for node in function.nodes):
        function = rewritten(function, functools.partial(products.expand, uses_winograd))
    inputs = {node: _fresh(node, "input") for node in function.params}
    outputs = [_fresh(node, "output") for node in function.results]
    outputs = outputs[: len(outputs) - len(program.updated)]
    targets = [*outputs, *(inputs[leaf] for leaf in program.updated)]
    steps = _Planner(function, list(inputs.values()), abilities).steps_into(targets)
    return Plan(steps, list(inputs.values()), outputs)


def _fresh(node: Node, kind: str = "arena", order: Sequence[int] | None = None) -> Ref:
    return allocate(shape_of(node), node.dtype, order, kind)


class _Planner:
    def __init__(self, function: Function, args: Sequence[Ref], abilities: Abilities) -> None:
        self.function, self.abilities = function, abilities
        self.refs: dict[Node, Any] = dict(zip(function.params, args, strict=True))
        self.steps: list[Step] = []
        self.products: dict[Buffer, Product] = {}  # by what they write
        self.already_tested: set[Buffer] = set()
        self.wishes = _wished_orders(function)

    def steps_into(self, targets: Sequence[Ref]) -> list[Step]:
        fused = fusion.fused_nodes(self.function, self._fuses)
        for node in self.function.nodes:
            if node.prim is not full and node not in fused:
                self.refs[node] = self._rule(node)(node)
        results = [self._ref(result) for result in self.function.results]
        return deliver(self.steps, list(zip(results, targets, strict=True)))

    def _fuses(self, node: Node) -> bool:
        is_midway = node.prim is tested and node.phase == "forward"  # a gradient has memory anyway
        return self.abilities.fuses(node.args[0] if is_midway else node)

    def _rule(self, node: Node) -> Callable[[Node], Any]:
        if node.dtype != "tuple" and not size_of(node) and not node.prim.is_costly:
            return _fresh
        if self._fuses(node):
            return self._pointwise
        if self.abilities.has_kernel(node):
            return self._kernel
        rule: Callable[[Node], Any] = getattr(self, f"_{node.prim.name}", self._call_out)
        return rule

    def _ref(self, node: Node) -> Ref:
        """Where a node's value is. Only here does a number get memory."""
        if node.prim is not full:
            ref: Ref = self.refs[node]
            return ref if ref.buffer.kind != "index" else self._contiguous(ref, force=True)
        one = Buffer(1, node.dtype, "constant", node.attrs["value"])
        return Ref(one, shape_of(node), (0,) * node.ndim)

    def _contiguous(self, ref: Ref, *, force: bool = False) -> Ref:
        if ref.is_contiguous and not force:
            return ref
        copy = allocate(ref.shape, ref.buffer.dtype)
        self._sweep(copy_of(ref, copy), range(len(ref.shape)))
        return copy

    def _sweep(self, nest: LoopNest, order: Any) -> None:
        nest = fusion.reordered(nest, order)
        if not fusion.join_earlier(nest, self.steps):
            self.steps.append(nest)

    def _expression(self, node: Node) -> tuple[LoopNest, int, list[int]]:
        nest, value = fusion.express(node, self.refs)
        return nest, value, memory_order(nest.sources(), node.ndim)

    # One rule for each kind of node. It gives where the node's value is.

    def _pointwise(self, node: Node) -> Ref:
        nest, value, order = self._expression(node)
        order = self.wishes.get(node, order)
        result = _fresh(node, order=order)
        nest.stores.append(Store(result, value))
        self._sweep(nest, order)
        return result

    def _constant(self, node: Node) -> Ref:
        result = _fresh(node, "constant")
        result.buffer.content = evaluator(node)()
        return result

    def _iota(self, node: Node) -> Ref:
        return _fresh(node, "index")

    def _view(self, node: Node) -> Ref:
        base: Ref = self.refs[node.args[0]]
        return base.viewed(**node.attrs)

    def _reshape(self, node: Node) -> Ref | None:
        base: Ref = self.refs[node.args[0]]
        return base.reshaped(shape_of(node)) or self._contiguous(base).reshaped(shape_of(node))

    def _after(self, node: Node) -> Ref:
        return self._ref(node.args[0])

    _remat = _after

    def _tested(self, node: Node) -> Ref:
        """Tests the elements while they are still in registers, if it can."""
        ref = self._ref(node.args[0])
        if ref.buffer in self.products and ref.footprint == ref.buffer.size:
            self.products[ref.buffer].is_tested = True
        elif ref.buffer not in self.already_tested:
            nest = LoopNest(node, ref.shape)
            nest.tests.append(nest.load(ref))
            self._sweep(nest, memory_order([ref], node.ndim))
        return ref

    def _pick(self, node: Node) -> Any:
        return self.refs[node.args[0]][node.attrs["index"]]

    def _reduce(self, node: Node) -> Ref:
        nest, value, order = self._expression(node.args[0])
        axes, kind = node.attrs["axes"], node.attrs["kind"]
        if window := fusion.window_axes(nest, order, axes):
            nest, value = fusion.express(node.args[0], self.refs, window, kind)
        nest.node = node
        result = reduction_of(nest, value, order, axes, kind, node.dtype)
        self._sweep(nest, order)
        return result

    def _scatter_view(self, node: Node) -> Ref:
        nest, value, order = self._expression(node.args[0])
        walks: Walks = node.attrs["walks"]
        innermost = {walk[0]: place for place, axis in enumerate(order) if (walk := walks[axis])}
        layout = sorted(range(node.ndim), key=lambda axis: innermost.get(axis, -1))
        result = _fresh(node, order=layout)
        inside = result.viewed(nest.shape, walks, node.attrs["starts"])
        nest.node, nest.serial_axes = node, set(overlapping_axes(nest.shape, walks))
        nest.stores.append(Store(inside, value, "sum" if nest.serial_axes else ""))
        for part in _uncovered(result, node):
            nest.before.append(fusion.reordered(filled(node, part, node.attrs["fill"]), layout))
        self._sweep(nest, order)
        return result

    def _concat(self, node: Node) -> Ref:
        axis, start = node.attrs["axis"], 0
        parts = [self._expression(part) for part in node.args]
        layout = self.wishes.get(node) or max(parts, key=lambda part: part[0].shape[axis])[2]
        result = _fresh(node, order=layout)
        for nest, value, _ in parts:
            nest.node = node
            nest.stores.append(Store(result.narrowed(axis, start, nest.shape[axis]), value))
            self._sweep(nest, layout)
            start += nest.shape[axis]
        return result

    def _contract(self, node: Node) -> Ref:
        a, b = map(self._ref, node.args)
        wish, may_split = self.wishes.get(node), self.abilities.splits_products
        step, parts, wanted = products.plan_product(node, a, b, wish, may_split)
        self.steps.append(step)
        if parts.shape[0] == 1:
            self.products[parts.buffer] = step
            found = parts.along(range(1, len(parts.shape)))
        else:
            nest, order = LoopNest(node, parts.shape), memory_order([parts], len(parts.shape))
            found = reduction_of(nest, nest.load(parts), order, [0], "sum", node.dtype)
            self._sweep(nest, order)
        result = _fresh(node, order=wanted)
        if result.strides == found.strides:
            return found
        copy = copy_of(found, result)
        copy.node = node
        self._sweep(copy, wanted)
        return result

    def _convolve(self, node: Node) -> Ref:
        roles = given_roles(node.attrs["gives"])
        a, b = (
            ref if role == "weight" or ref.strides[-1] == 1 else self._contiguous(ref)
            for role, ref in zip(roles, map(self._ref, node.args), strict=True)
        )

        def planned(function: Function, target: Ref, gate: Ref | None) -> Step:
            function = rewritten(function, functools.partial(products.expand, False))
            body = _Planner(function, [a, b], self.abilities).steps_into([target])
            return Repeat(node, 1, False, [], [replace(step, node=node) for step in body], gate)

        steps, result = winograd.steps_for(node, a, b, planned)
        self.steps += steps
        self.already_tested.add(result.buffer)
        return result

    def _in_range(self, node: Node) -> Ref:
        inputs = [self._contiguous(self._ref(arg)) for arg in node.args]
        self.steps.append(Check(node, inputs, []))
        return inputs[0]

    _require = _in_range

    def _kernel(self, node: Node) -> Any:
        return self._step_for(Kernel, node, [self._contiguous(self._ref(arg)) for arg in node.args])

    def _call_out(self, node: Node) -> Any:
        return self._step_for(CallOut, node, [self._ref(arg) for arg in node.args])

    def _step_for(self, kind: type[Kernel], node: Node, inputs: Sequence[Ref]) -> Any:
        outputs = [allocate(shape, dtype) for shape, dtype in result_types(node)]
        self.steps.append(kind(node, inputs, outputs))
        return outputs if node.dtype == "tuple" else outputs[0]

    def _scan(self, node: Node) -> list[Ref]:
        starts, sequences, invariants = loops.groups(node, [self._ref(arg) for arg in node.args])
        results = [allocate(shape, dtype) for shape, dtype in result_types(node)]
        carries = results[: len(starts)]
        for start, carry in zip(starts, carries, strict=True):
            self._sweep(copy_of(start, carry), range(len(carry.shape)))
        cursors: list[Cursor] = []

        def item_of(sequence: Ref, *, is_written: bool) -> Ref:
            item = Buffer(math.prod(sequence.shape[1:]), sequence.buffer.dtype, "cursor")
            cursors.append(Cursor(item, sequence, is_written))
            return Ref(item, sequence.shape[1:], sequence.strides[1:])

        args = [*carries, *(item_of(each, is_written=False) for each in sequences), *invariants]
        targets = [*carries, *(item_of(each, is_written=True) for each in results[len(starts) :])]
        body = _Planner(node.attrs["body"], args, self.abilities).steps_into(targets)
        gate = loops.gate_of(node, args)
        if gate:
            self.steps += [filled(node, stack, 0) for stack in results[len(starts) :]]
        course = node.attrs["length"], node.attrs["reverse"]
        self.steps.append(Repeat(node, *course, cursors, body, gate))
        return results


def _uncovered(whole: Ref, node: Node) -> list[Ref]:
    """The parts of an `scatter_view` that need its fill: only the margins, if it merely pads."""
    inner, walks = shape_of(node.args[0]), node.attrs["walks"]
    lengths = {walk[0]: size for size, walk in zip(inner, walks, strict=True) if walk}
    if len(lengths) < sum(map(bool, walks)) or any(walk and walk[1] != 1 for walk in walks):
        return [whole]
    margins = []
    for axis, (start, size) in enumerate(zip(node.attrs["starts"], whole.shape, strict=True)):
        end = start + lengths.get(axis, 1)
        margins += [whole.narrowed(axis, 0, start), whole.narrowed(axis, end, size - end)]
        whole = whole.narrowed(axis, start, end - start)
    return [margin for margin in margins if 0 not in margin.shape]


def _wished_orders(function: Function) -> Mapping[Node, list[int]]:
    """The orders of axes that would save a copy: results and reshapes want the plain one."""
    joined = [node.args[0] for node in function.nodes if node.prim is reshape and _joins(node)]
    wishes = {node: list(range(node.ndim)) for node in (*function.results, *joined)}
    for node in reversed(function.nodes):
        if node.prim.name in ("after", "tested") and node in wishes:
            wishes[node.args[0]] = wishes[node]
        elif node.phase == "update" and is_pointwise(node) and node in wishes:
            wishes.update(dict.fromkeys(node.args, wishes[node]))  # gradients lie like parameters
        elif node.prim is view and node in wishes:
            base, walks = node.args[0], node.attrs["walks"]
            if inverse_walks(node.shape, base.shape, walks) is not None:
                moving = [walks[axis][0] for axis in wishes[node] if walks[axis]]
                wishes[base] = [axis for axis in range(base.ndim) if axis not in moving] + moving
    return wishes


def _joins(node: Node) -> bool:
    """Whether a reshape joins axes. Splitting them needs no particular layout."""
    before, after = (set(accumulate(shape_of(each), mul)) for each in (node.args[0], node))
    return not before - {1} <= after
