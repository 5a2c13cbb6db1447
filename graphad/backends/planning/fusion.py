"""Which pointwise nodes get memory, and which are computed inside the loops that use them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.backends.planning.buffers import Ref
from graphad.backends.planning.in_place import add_to_view
from graphad.backends.planning.steps import Instruction, LoopNest, Step, Store
from graphad.ir.function import Function
from graphad.ir.leaves import full
from graphad.ir.node import Node, shape_of, typical_size
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.pointwise import cost_of
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import Walks, concat, scatter_view, through, view
from graphad.ir.sizes import typical

_REPEATED_COST, _REPEATED_READS = 10, 2  # what a shared node may take and still be recomputed
_MOST_COST, _MOST_READS = 64, 8  # of one expression, which bounds compile time and registers
_MOST_OPERANDS, _MOST_INSTRUCTIONS = 16, 96  # of a merged loop nest
_LEAST_UNROLLED = 1 << 14  # elements, for which a kernel of its own is worth compiling
COMBINING = {"sum": "add", "max": "maximum", "min": "minimum"}
_MOST_UNROLLED_READS = 18
_MOST_TESTS = 5  # in a loop nest that does nothing else: each count is another kernel
_LOOK_BACK = 12  # steps among which a loop nest looks for one to join


def fused_nodes(function: Function, is_fusible: Callable[[Node], bool]) -> set[Node]:
    """The pointwise nodes that need no memory, and the views of them."""
    uses: defaultdict[Node, float] = defaultdict(float)  # how often each element is read
    stored = set(function.results)
    waiting: set[Node] = set()  # to recompute one in the reverse pass, all its leaves are kept
    for node in reversed(function.nodes):
        if node.prim is view:
            uses[node.args[0]] += uses[node] * typical_size(node) / typical_size(node.args[0])
            if node in stored or typical_size(node) > typical_size(node.args[0]):
                stored.add(node.args[0])
        elif is_fusible(node) or node.prim in (reduce, scatter_view, concat):
            for arg in set(node.args):
                uses[arg] += 1
                if arg.phase == "forward" and node.phase == "backward":
                    waiting.add(arg)
        elif node.prim is add_to_view:
            stored.add(node.args[0])
            uses[node.args[1]] += 1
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
            if uses[node] > 1.1:
                is_worth = cost <= _REPEATED_COST and sum(map(_is_large, leaves)) <= _REPEATED_READS
            elif node in waiting:
                is_worth = cost <= _MOST_COST and sum(map(_is_large, leaves)) <= 1
            else:
                is_worth = cost <= _MOST_COST
            if is_worth and len(leaves) <= _MOST_READS:
                fused[node] = parts
    return set(fused)


def _is_large(leaf: Node) -> bool:
    return leaf.prim is not view or typical_size(leaf.args[0]) >= typical_size(leaf)


def window_axes(nest: LoopNest, order: Sequence[int], reduced: Sequence[int]) -> list[int]:
    """The short axes of a reduction that lie amid others, and are better spelt out than looped."""
    moving = [axis for axis in order if nest.shape[axis] != 1]
    kept = [place for place, axis in enumerate(moving) if axis not in reduced] or [0]
    reads = sum(any(ref.strides[axis] for axis in reduced) for ref in nest.sources())
    room = min(_MOST_INSTRUCTIONS // len(nest.instructions), _MOST_UNROLLED_READS // max(reads, 1))
    window: list[int] = []
    for axis in reversed(moving[kept[0] : kept[-1]]):
        count = math.prod(nest.shape[a] for a in (*window, axis))
        if axis in reduced and isinstance(count, int) and count <= room:
            window.append(axis)
    return window if typical(math.prod(nest.shape)) >= _LEAST_UNROLLED else []


class _Expression:
    """A recursive closure would form a cycle, and keep the loop nest until the collector runs."""

    def __init__(self, nest: LoopNest, refs: Mapping[Node, Ref]) -> None:
        self._nest, self._refs = nest, refs
        self._known: dict[object, int] = {}

    def value(self, node: Node, walks: Walks, starts: Any) -> int:
        """An expression is at most `_MOST_COST` deep, so this recursion is bounded."""
        nest, key = self._nest, (node, walks, starts)
        if (found := self._known.get(key)) is not None:
            return found
        if node.prim is full:
            found = nest.number(node.attrs["value"], node.dtype)
        elif node in self._refs:
            found = nest.load(self._refs[node].viewed(nest.shape, walks, starts))
        elif node.prim is view:
            found = self.value(node.args[0], *through(node, walks, starts))
        elif node.prim is tested:
            nest.tests.append(found := self.value(node.args[0], walks, starts))
        else:
            args = tuple([self.value(arg, walks, starts) for arg in node.args])
            found = nest.add(Instruction(node.prim.name, node.dtype, args))
        self._known[key] = found
        return found


def express(
    root: Node, refs: Mapping[Node, Ref], window: Sequence[int] = (), kind: str = ""
) -> tuple[LoopNest, int]:
    """A nest over the root's shape that computes it from nodes that have memory, and its value.

    Along the axes in `window` it has length 1, and the value is the reduction of that kind.
    """
    shape: Any = tuple(1 if axis in window else size for axis, size in enumerate(root.shape))
    nest = LoopNest(root, shape)
    expression = _Expression(nest, refs)

    def combined(a: int, b: int) -> int:
        return nest.add(Instruction(COMBINING[kind], root.dtype, (a, b)))

    walks = tuple((axis, 1) for axis in range(root.ndim))
    places = (range(n if axis in window else 1) for axis, n in enumerate(shape_of(root)))
    terms = (expression.value(root, walks, starts) for starts in itertools.product(*places))
    return nest, functools.reduce(combined, terms)


def reordered(nest: LoopNest, order: Sequence[int]) -> LoopNest:
    """The loop nest with its loops in this order, and without those of length 1."""
    axes = [axis for axis in order if nest.shape[axis] != 1]
    result = LoopNest(nest.node, tuple([nest.shape[axis] for axis in axes]), before=nest.before)
    result.serial_axes = {i for i, axis in enumerate(axes) if axis in nest.serial_axes}
    result.instructions = {
        Instruction("load", each.dtype, (), each.source.along(axes))
        if each.op == "load"
        else each: i
        for each, i in nest.instructions.items()
    }
    result.stores = [Store(ref.along(axes), value, combine) for ref, value, combine in nest.stores]
    result.tests = nest.tests.copy()
    return result


def reshaped(nest: LoopNest, shape: tuple[int, ...]) -> LoopNest | None:
    """The same work in other loops, if strides can describe each array in that shape."""
    refs: dict[Ref, Any] = {ref: ref.reshaped(shape) for ref in (*nest.sources(), *nest.targets())}
    if not all(refs.values()):
        return None
    _replay(nest, result := LoopNest(nest.node, shape), refs.__getitem__)
    return result


def interleaved(nest: LoopNest, ways: int) -> LoopNest:
    """The loop nest with its outermost loop cut into equal stretches, which advance together."""
    length = nest.shape[0] // ways
    result = LoopNest(nest.node, (length, *nest.shape[1:]))
    stretches: dict[Ref, list[Store]] = {}
    for start in range(0, nest.shape[0], length):
        _replay(nest, result, functools.partial(Ref.narrowed, axis=0, start=start, size=length))
        while result.stores:
            store = result.stores.pop()
            stretches.setdefault(store.ref, []).append(store)
    for ref, ((_, value, combine), *others) in stretches.items():
        for other in others:  # of a reduction along that loop
            value = result.add(
                Instruction(COMBINING[combine], ref.buffer.dtype, (value, other.value))
            )
        result.stores.append(Store(ref, value, combine))
    return result


def without_stores(nest: LoopNest, kept: Sequence[Store]) -> LoopNest:
    """The loop nest with only these stores, and only what they need."""
    result = LoopNest(nest.node, nest.shape, before=nest.before, serial_axes=nest.serial_axes)
    _replay(LoopNest(None, nest.shape, nest.instructions, list(kept), tests=nest.tests), result)
    return result


def _replay(nest: LoopNest, into: LoopNest, move: Callable[[Ref], Ref] = lambda ref: ref) -> None:
    """Adds a loop nest's work to another, which passes on in registers what it has stored."""
    needed = {*(store.value for store in nest.stores), *nest.tests}
    for instruction, index in reversed(nest.instructions.items()):
        needed.update(instruction.args if index in needed else ())
    written = {store.ref: store.value for store in into.stores}
    moved: dict[int, int] = {}
    for instruction, index in nest.instructions.items():
        if index not in needed:
            continue
        if instruction.op == "load":
            ref = move(instruction.source)
            moved[index] = written[ref] if ref in written else into.load(ref)
        else:
            op, dtype, args, source = instruction
            moved[index] = into.add(Instruction(op, dtype, tuple([moved[x] for x in args]), source))
    into.stores += [Store(move(ref), moved[value], combine) for ref, value, combine in nest.stores]
    into.tests += [moved[value] for value in nest.tests]


def join_earlier(nest: LoopNest, steps: Sequence[Step]) -> LoopNest | None:
    """Merges a loop nest into a recent one that passes over the same memory, and gives that."""
    reads = set(nest.reads())
    loads = {ref for ref in nest.sources() if all(ref.strides)}
    # An update can overwrite its parameter in place only after the last chance of stopping.
    is_update = nest.node is None or nest.node.phase == "update"
    for step in reversed(steps[-_LOOK_BACK:]):
        if is_update and step.may_stop:
            break
        if isinstance(step, LoopNest) and _can_join(nest, step, loads):
            _replay(nest, step)
            step.before += nest.before
            return step
        if not reads.isdisjoint(step.writes()):
            break
    return None


def _can_join(nest: LoopNest, host: LoopNest, loads: set[Ref]) -> bool:
    if host.shape != nest.shape or host.serial_axes or nest.serial_axes:
        return False
    passed_on = {store.ref for store in host.stores if not store.combine}
    written = set(host.writes())
    if any(ref.buffer in written and ref not in passed_on for ref in nest.sources()):
        return False
    is_only_testing = not (nest.stores or host.stores or len(host.tests) >= _MOST_TESTS)
    operands = {*host.sources(), *host.targets(), *nest.sources(), *nest.targets()}
    return (
        (is_only_testing or not loads.isdisjoint([*host.sources(), *passed_on]))
        and len(operands) <= _MOST_OPERANDS
        and len(host.instructions) + len(nest.instructions) <= _MOST_INSTRUCTIONS
    )
