"""Which pointwise nodes get memory, and which are computed inside the loops that use them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.steps import Instruction, Step, Store, Sweep
from graphad.ir.alarms import tested
from graphad.ir.cost import shape_of, size_of
from graphad.ir.function import Function
from graphad.ir.leaves import full
from graphad.ir.node import Node
from graphad.ir.reductions import reduce
from graphad.ir.views import Walks, concat, through, unview, view

# In additions. What is not listed is a polynomial or a library call.
_CHEAP = {"divide": 3, "sqrt": 4} | dict.fromkeys(
    [
        *("add", "subtract", "negative", "multiply", "square", "absolute", "sign", "cast"),
        *("floor", "ceil", "rint", "maximum", "minimum", "relu", "where"),
        *("equal", "less", "less_equal", "logical_and", "logical_or", "logical_not"),
        *("load", "number", "tested"),
    ],
    1,
)
_DEAR = 16
_REPEATED_COST, _REPEATED_READS = 10, 2  # what a shared node may take and still be recomputed
_MOST_COST, _MOST_READS = 64, 8  # of one expression, which bounds compile time and registers
_MOST_OPERANDS, _MOST_INSTRUCTIONS = 16, 96  # of a merged sweep
_LEAST_UNROLLED = 1 << 14  # elements, for which a kernel of its own is worth compiling
COMBINING = {"sum": "add", "max": "maximum", "min": "minimum"}
_MOST_UNROLLED_READS = 18
_MOST_TESTS = 5  # in a sweep that does nothing else: each count is another kernel
_LOOK_BACK = 12  # steps among which a sweep looks for one to join


def cost_of(op: str) -> int:
    return _CHEAP.get(op, _DEAR)


def fused_nodes(function: Function, is_fusible: Callable[[Node], bool]) -> set[Node]:
    """The pointwise nodes that need no memory, and the views of them."""
    uses: Counter[Node] = Counter()
    stored = set(function.results)
    for node in reversed(function.nodes):
        if node.prim is view:
            uses[node.args[0]] += uses[node]
            if node in stored or size_of(node) > size_of(node.args[0]):
                stored.add(node.args[0])
        elif is_fusible(node) or node.prim in (reduce, unview, concat):
            uses.update(set(node.args))
        else:
            stored.update(node.args)

    fused: dict[Node, frozenset[Node]] = {}  # with the nodes of its expression, leaves included
    for node in function.nodes:
        if node.prim is view and node.args[0] in fused:
            fused[node] = fused[node.args[0]]
        elif is_fusible(node) and node not in stored:
            parts = frozenset([node]).union(*(fused.get(arg, [arg]) for arg in node.args))
            leaves = [p for p in parts if p is not node and p not in fused and p.prim is not full]
            cost = sum(cost_of(p.prim.name) for p in parts if p is node or p in fused)
            if uses[node] > 1:
                large = sum(_is_large(leaf) for leaf in leaves)
                is_worth = cost <= _REPEATED_COST and large <= _REPEATED_READS
            else:
                is_worth = cost <= _MOST_COST
            if is_worth and len(leaves) <= _MOST_READS:
                fused[node] = parts
    return set(fused)


def _is_large(leaf: Node) -> bool:
    return leaf.prim is not view or size_of(leaf.args[0]) >= size_of(leaf)


def window_axes(sweep: Sweep, order: Sequence[int], reduced: Sequence[int]) -> list[int]:
    """The short axes of a reduction that lie amid others, and are better spelt out than looped."""
    moving = [axis for axis in order if sweep.shape[axis] > 1]
    kept = [place for place, axis in enumerate(moving) if axis not in reduced] or [0]
    reads = sum(any(ref.strides[axis] for axis in reduced) for ref in sweep.sources())
    room = min(_MOST_INSTRUCTIONS // len(sweep.instructions), _MOST_UNROLLED_READS // max(reads, 1))
    window: list[int] = []
    for axis in reversed(moving[kept[0] : kept[-1]]):
        if axis in reduced and math.prod(sweep.shape[a] for a in (*window, axis)) <= room:
            window.append(axis)
    return window if math.prod(sweep.shape) >= _LEAST_UNROLLED else []


def express(
    root: Node, refs: Mapping[Node, Ref], window: Sequence[int] = (), kind: str = ""
) -> tuple[Sweep, int]:
    """A sweep over the root's shape that computes it from nodes that have memory, and its value.

    Along the axes in `window` it has length 1, and the value is the reduction of that kind.
    """
    shape: Any = tuple(1 if axis in window else size for axis, size in enumerate(root.shape))
    sweep = Sweep(root, shape)
    known: dict[object, int] = {}

    # An expression is at most _MOST_COST deep, so this recursion is bounded.
    def value(node: Node, walks: Walks, starts: Any) -> int:
        key = (node, walks, starts)
        if key not in known:
            if node.prim is full:
                known[key] = sweep.number(node.attrs["value"], node.dtype)
            elif node in refs:
                known[key] = sweep.load(refs[node].viewed(shape, walks, starts))
            elif node.prim is view:
                known[key] = value(node.args[0], *through(node, walks, starts))
            elif node.prim is tested:
                known[key] = value(node.args[0], walks, starts)
                sweep.tests.append(known[key])
            else:
                args = tuple(value(arg, walks, starts) for arg in node.args)
                known[key] = sweep.add(Instruction(node.prim.name, node.dtype, args))
        return known[key]

    def combined(a: int, b: int) -> int:
        return sweep.add(Instruction(COMBINING[kind], root.dtype, (a, b)))

    walks = tuple((axis, 1) for axis in range(root.ndim))
    places = (range(n if axis in window else 1) for axis, n in enumerate(shape_of(root)))
    terms = (value(root, walks, starts) for starts in itertools.product(*places))
    return sweep, functools.reduce(combined, terms)


def reordered(sweep: Sweep, order: Sequence[int]) -> Sweep:
    """The sweep with its loops in this order, and without those of length 1."""
    axes = [axis for axis in order if sweep.shape[axis] != 1]
    result = Sweep(sweep.node, tuple(sweep.shape[axis] for axis in axes), before=sweep.before)
    result.serial_axes = {i for i, axis in enumerate(axes) if axis in sweep.serial_axes}
    _replay(sweep, result, lambda ref: ref.along(axes))
    return result


def without_stores(sweep: Sweep, kept: Sequence[Store]) -> Sweep:
    """The sweep with only these stores, and only what they need."""
    result = Sweep(sweep.node, sweep.shape, before=sweep.before, serial_axes=sweep.serial_axes)
    _replay(Sweep(None, sweep.shape, sweep.instructions, list(kept), tests=sweep.tests), result)
    return result


def _replay(sweep: Sweep, into: Sweep, move: Callable[[Ref], Ref] = lambda ref: ref) -> None:
    """Adds a sweep's work to another, which passes on in registers what it has stored."""
    needed = {*(store.value for store in sweep.stores), *sweep.tests}
    for instruction, index in reversed(sweep.instructions.items()):
        needed.update(instruction.args if index in needed else ())
    written = {store.ref: store.value for store in into.stores}
    moved: dict[int, int] = {}
    for instruction, index in sweep.instructions.items():
        if index not in needed:
            continue
        if instruction.op == "load":
            ref = move(instruction.source)
            moved[index] = written[ref] if ref in written else into.load(ref)
        else:
            args = tuple(moved[arg] for arg in instruction.args)
            moved[index] = into.add(instruction._replace(args=args))
    into.stores += [Store(move(ref), moved[value], combine) for ref, value, combine in sweep.stores]
    into.tests += [moved[value] for value in sweep.tests]


def join_earlier(sweep: Sweep, steps: Sequence[Step]) -> bool:
    """Merges a sweep into a recent one that passes over the same memory, if there is one."""
    reads = set(sweep.reads())
    loads = {ref for ref in sweep.sources() if all(ref.strides)}
    # An update can overwrite its parameter in place only after the last chance of stopping.
    is_update = sweep.node is None or sweep.node.phase == "update"
    for step in reversed(steps[-_LOOK_BACK:]):
        if is_update and step.may_stop:
            break
        if isinstance(step, Sweep) and _can_join(sweep, step, loads):
            _replay(sweep, step)
            step.before += sweep.before
            return True
        if not reads.isdisjoint(step.writes()):
            break
    return False


def _can_join(sweep: Sweep, host: Sweep, loads: set[Ref]) -> bool:
    if host.shape != sweep.shape or host.serial_axes or sweep.serial_axes:
        return False
    passed_on = {store.ref for store in host.stores if not store.combine}
    written = set(host.writes())
    if any(ref.buffer in written and ref not in passed_on for ref in sweep.sources()):
        return False
    is_only_testing = not (sweep.stores or host.stores or len(host.tests) >= _MOST_TESTS)
    operands = {*host.sources(), *host.targets(), *sweep.sources(), *sweep.targets()}
    return (
        (is_only_testing or not loads.isdisjoint([*host.sources(), *passed_on]))
        and len(operands) <= _MOST_OPERANDS
        and len(host.instructions) + len(sweep.instructions) <= _MOST_INSTRUCTIONS
    )
