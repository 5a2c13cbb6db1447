"""A scan over a few numbers, as one function whose carries stay in registers.

A large array stays in memory, where the loop may only read parts of it and add to parts of it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphad.backends.planning.buffers import Ref, allocate
from graphad.backends.planning.in_place import LEAST_SIZE, add_to_rows, add_to_view, may_overwrite
from graphad.backends.planning.machine import Iteration, Machine, array, flat
from graphad.backends.planning.scalars import UNROLLING
from graphad.graph.values import atoms
from graphad.ir.dtypes import INT64, DType
from graphad.ir.function import Function, every_node
from graphad.ir.node import Array, Node, ancestors, dependents, result_types, shape_of, size_of
from graphad.ir.primitives.indexing import gather, scatter
from graphad.ir.primitives.loops import gate_kind, groups, scan
from graphad.ir.primitives.marks import after, pick, remat
from graphad.ir.primitives.pointwise import DEAR, cost_of, is_pointwise, where
from graphad.ir.primitives.views import reshape, view
from graphad.ir.sizes import Size, current_guards

# In additions. A kernel for each node is faster if it has more to do, and quicker to compile.
_LEAST_COST, _COST_PER_NODE, _MOST_COST = 1500, 24, 6000
_LANES = 4  # that share the work of a dear function


class NotTiny(Exception):
    pass


class InMemory(NamedTuple):
    place: Any
    ref: Ref  # for its dtype, shape and strides from that place

    def offsets(self) -> list[int]:
        if math.prod(self.ref.shape) >= LEAST_SIZE:
            raise NotTiny
        return [
            self.ref.offset + int(np.dot(i, self.ref.strides)) for i in np.ndindex(self.ref.shape)
        ]


Value: TypeAlias = Array | InMemory


def survey(node: Node, fuses: Callable[[Node], bool]) -> Survey | None:
    """What writing the scan takes, or None unless it is better as one function."""
    nodes = list(every_node(node.attrs["body"]))
    if not all(map(fuses, filter(is_pointwise, nodes))):
        return None
    if current_guards() and not all(map(_has_numbers, [*node.attrs["body"].params, *nodes])):
        return None
    counter = Survey(min(max(_LEAST_COST, _COST_PER_NODE * len(nodes)), _MOST_COST))
    places = [None] * len(node.args), [None] * len(node.attrs["body"].results)
    try:
        _Writer(counter, counter.begin).kernel(node, *places, None)
    except NotTiny:
        return None
    return counter


def _has_numbers(node: Node) -> bool:
    """For all its sizes, which become a part of the code."""
    return not any(isinstance(x, Size) for x in atoms((node.shape, *node.attrs.values())))


def is_independent(node: Node) -> bool:
    """Whether a scan's iterations may run in any order."""
    return not node.attrs["carries"] and gate_kind(node) in ("", "item")


def write(
    code: Machine, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], length: Any
) -> None:
    """The scan, from and to contiguous arrays at these places."""
    _Writer(code).kernel(node, inputs, outputs, length)


class _Writer:
    def __init__(self, code: Machine, begin: Callable[[Node], None] = lambda node: None) -> None:
        self.code, self._begin = code, begin

    def kernel(
        self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], length: Any
    ) -> None:
        types = [(shape_of(arg), arg.dtype) for arg in node.args]
        args = [InMemory(x, allocate(*type)) for x, type in zip(inputs, types, strict=True)]
        targets = [
            InMemory(x, allocate(*t)) for x, t in zip(outputs, result_types(node), strict=True)
        ]
        for i, start in enumerate(args[: node.attrs["carries"]]):
            if _is_large(node.args[i]):
                args[i] = self._copied(start, targets[i])
        for result, target in zip(self._scan(node, args, targets, length), targets, strict=True):
            if result is not target:
                self._store(target, self._registers(result))

    def _registers(self, value: Value) -> Array:
        if not isinstance(value, InMemory):
            return value
        dtype = value.ref.buffer.dtype
        return array(
            [self.code.load(value.place, at, dtype) for at in value.offsets()], value.ref.shape
        )

    def _memory(self, value: Value, dtype: DType) -> InMemory:
        if isinstance(value, InMemory):
            return value
        spilled = InMemory(self.code.scratch(value.size, dtype), allocate(value.shape, dtype))
        self._store(spilled, value)
        return spilled

    def _store(self, target: InMemory, values: Array) -> None:
        for offset, value in zip(target.offsets(), values.flat, strict=True):
            self.code.store(target.place, offset, value)

    def _item(self, whole: InMemory, index: Any) -> InMemory:
        ref = whole.ref
        place = self.code.moved(whole.place, index, ref.strides[0], ref.buffer.dtype)
        return InMemory(place, ref.along(range(1, len(ref.shape))))

    def _copied(self, source: InMemory, target: InMemory) -> InMemory:
        size, dtype = target.ref.buffer.size, target.ref.buffer.dtype
        start, end = (InMemory(each.place, allocate([size], dtype)) for each in (source, target))

        def one(index: Any, state: list[Any]) -> list[Any]:
            self._store(self._item(end, index), self._registers(self._item(start, index)))
            return state

        self.code.loop(self.code.number(size, INT64), [], one)
        return target

    def _scan(
        self, node: Node, args: Sequence[Value], targets: Sequence[InMemory | None], length: Any
    ) -> list[Value]:
        """A large carry must be at its target already, and so stays out of the state."""
        code, body, count = self.code, node.attrs["body"], node.attrs["carries"]
        kind, gate = gate_kind(node), node.attrs["gate"]
        starts, sequences, invariants = groups(node, list(zip(args, node.args, strict=True)))
        stacks = [each for each in targets[count:] if each]
        items = [self._memory(x, like.dtype) for x, like in sequences]
        small = [i for i in range(count) if starts[i][0] is not targets[i]]
        one = code.number(1, INT64)
        if kind == "count":
            length = code.apply("minimum", INT64, [length, self._registers(args[gate]).item()])

        def carries(state: Sequence[Any]) -> list[Value]:
            remaining, found = iter(state), [x for x, _ in starts]
            for i in small:
                like = node.args[i]
                found[i] = array([next(remaining) for _ in range(size_of(like))], shape_of(like))
            return found

        def iteration(time: Any, state: list[Any]) -> list[Any]:
            if node.attrs["reverse"] and not is_independent(node):
                time = code.apply(
                    "subtract", INT64, [code.apply("subtract", INT64, [length, one]), time]
                )
            given = [self._item(each, time) for each in items]
            places = [self._item(each, time) for each in stacks]

            def run(_: Any, state: list[Any]) -> list[Any]:
                results = self._body(
                    body, [*carries(state), *given, *(x for x, _ in invariants)], targets[:count]
                )
                for place, result in zip(places, results[count:], strict=True):
                    self._store(place, self._registers(result))
                if any(not _is_at(results[i], targets[i]) for i in range(count) if i not in small):
                    raise NotTiny
                return flat([self._registers(results[i]) for i in small])

            if kind != "item":
                return run(time, state)
            for place in places:
                zero = code.number(0, place.ref.buffer.dtype)
                self._store(place, array([zero] * len(place.offsets()), place.ref.shape))
            is_open = self._registers(given[gate - count]).item()
            return code.loop(code.apply("cast", INT64, [is_open]), state, run)

        first = flat([self._registers(starts[i][0]) for i in small])
        ends = sum(size_of(node.args[i]) for i in small if i < gate) if kind == "carry" else None
        return [*carries(code.loop(length, first, iteration, ends)), *stacks]

    def _body(
        self, body: Function, args: Sequence[Value], writable: Sequence[InMemory | None]
    ) -> list[Value]:
        values: dict[Node, Any] = dict(zip(body.params, args, strict=True))
        loaded: dict[Node, Array] = {}
        free = may_overwrite(body, lambda node: False)
        own = [each.ref.buffer for each in writable if each]
        branches = _branches(body, len(writable))

        def registers(node: Node) -> Array:
            if node not in loaded:
                loaded[node] = self._registers(values[node])
            return loaded[node]

        for node in body.nodes:
            self._begin(node)
            base = values[node.args[0]] if node.args else None
            if node.prim is scan:
                values[node] = self._nested(node, [values[arg] for arg in node.args])
            elif node.prim is pick:
                values[node] = values[node.args[0]][node.attrs["index"]]
            elif node.prim in (add_to_rows, add_to_view) and _is_large(node):
                if node not in free or not isinstance(base, InMemory) or base.ref.buffer not in own:
                    raise NotTiny
                values[node] = self._add(node, base, *map(registers, node.args[1:]))
            elif node.prim is scatter and not _is_large(node):
                zeros = array([self.code.number(0, node.dtype)] * size_of(node), shape_of(node))
                table = self._memory(zeros, node.dtype)
                values[node] = self._add(node, table, *map(registers, node.args))
            elif node.prim is gather and not _is_large(node):
                table = self._memory(values[node.args[0]], node.dtype)
                rows = [self._registers(self._item(table, i)) for i in registers(node.args[1]).flat]
                values[node] = array(flat(rows), shape_of(node))
            elif node.prim in _MOVES and (isinstance(base, InMemory) or _is_large(node)):
                values[node] = _moved(node, self._memory(values[node.args[0]], node.dtype))
            elif node in branches:
                columns = list(zip(*(registers(arg).flat for arg in node.args), strict=True))
                values[node] = array(self.code.choose(node.dtype, columns), shape_of(node))
            else:
                values[node] = self._unrolled(node, list(map(registers, node.args)))
        return [values[result] for result in body.results]

    def _unrolled(self, node: Node, args: Sequence[Array]) -> Any:
        rule, types = UNROLLING[node.prim], result_types(node)
        sizes = [*(math.prod(shape) for shape, _ in types), *(each.size for each in args)]
        if rule is None or not all(0 < size < LEAST_SIZE for size in sizes):
            raise NotTiny
        found = rule(self.code, node, *args)
        if not node.is_tuple:
            return array(found, shape_of(node))
        return [array(items, shape) for items, (shape, _) in zip(found, types, strict=True)]

    def _nested(self, node: Node, args: Sequence[Value]) -> list[Value]:
        count = node.attrs["carries"]
        stacks = [
            InMemory(self.code.scratch(math.prod(shape), dtype), allocate(shape, dtype))
            for shape, dtype in result_types(node)[count:]
        ]
        length = self.code.number(node.attrs["length"], INT64)
        return self._scan(node, args, [*[None] * count, *stacks], length)

    def _add(
        self, node: Node, table: InMemory, values: Array, indices: Array | None = None
    ) -> InMemory:
        if indices is None:
            parts = [(table._replace(ref=table.ref.viewed(values.shape, **node.attrs)), values)]
        else:
            rows = values.reshape(indices.size, -1)
            parts = [(self._item(table, i), row) for i, row in zip(indices.flat, rows, strict=True)]
        for part, terms in parts:
            pairs = zip(self._registers(part).flat, terms.flat, strict=True)
            self._store(part, array([self.code.apply("add", node.dtype, p) for p in pairs], (-1,)))
        return table


_LONG_WAIT = 4  # nodes between the carries and a condition
_MOVES = (view, reshape, after, remat)


def _branches(body: Function, carries: int) -> set[Node]:
    """The carries that one condition keeps or replaces together, as in a step that is rejected.

    As selects, they would make each iteration wait for that condition. A short wait is better than
    a branch that may be mispredicted.
    """
    by_condition = defaultdict(set)
    for node in body.results[:carries]:
        if node.prim is not where or not 0 < size_of(node) < LEAST_SIZE:
            continue
        condition = node.args[0].args[0] if node.args[0].prim is view else node.args[0]
        if size_of(condition) == 1:
            by_condition[condition].add(node)

    def wait(condition: Node) -> int:
        return len(dependents(ancestors([condition]), body.params[:carries])) - carries

    chosen = (
        group for x, group in by_condition.items() if len(group) > 1 and wait(x) >= _LONG_WAIT
    )
    return set().union(*chosen)


def _moved(node: Node, base: InMemory) -> InMemory:
    ref: Ref | None = base.ref
    if node.prim is view:
        ref = base.ref.viewed(**node.attrs)
    elif node.prim is reshape:
        ref = base.ref.reshaped(shape_of(node)) if size_of(node) else None
    if ref is None:
        raise NotTiny
    return base._replace(ref=ref)


def _is_large(node: Node) -> bool:
    return size_of(node) >= LEAST_SIZE


def _is_at(value: Value, target: InMemory | None) -> bool:
    return isinstance(value, InMemory) and target is not None and value.ref == target.ref


class Survey(Machine):
    """A machine that only counts, and gives up beyond a limit."""

    def __init__(self, limit: int) -> None:
        self.costs: Counter[Node] = Counter()  # what each node adds to an iteration
        self.may_fail, self.scratches, self.loops = False, 0, 0
        self._room, self._node = limit, None

    @property
    def is_straight(self) -> bool:
        """Whether every iteration runs the same instructions, on no memory of its own."""
        return self.loops == 1 and not self.scratches

    def begin(self, node: Any) -> None:
        self._node = node

    def _spend(self, cost: int) -> object:
        if self._node:
            self.costs[self._node] += cost
        self._room -= cost
        if self._room < 0:
            raise NotTiny
        return object()

    def apply(self, op: str, dtype: DType, args: Sequence[Any]) -> object:
        return self._spend(cost_of(op))

    def apply_each(self, op: str, dtype: DType, columns: Sequence[Sequence[Any]]) -> list[Any]:
        self._spend(
            (cost_of(op) - 1)
            * (-(-len(columns) // _LANES) if cost_of(op) == DEAR else len(columns))
        )
        return [self._spend(1) for _ in columns]

    def load(self, *_: Any) -> Any:
        return self._spend(1)

    def moved(self, *_: Any) -> Any:
        return self._spend(1)

    def store(self, *_: Any) -> None:
        self._spend(1)

    def test(self, value: Any) -> None:
        self._spend(1)

    def fail_if(
        self, condition: Any, check: Node | None = None, args: Sequence[Array] = ()
    ) -> None:
        self.may_fail = True
        self.scratches += len(args)
        self._spend(1)

    def number(self, *_: Any) -> object:
        return object()

    def scratch(self, *_: Any) -> object:
        self.scratches += 1
        return object()

    def loop(
        self, count: Any, state: list[Any], iteration: Iteration, gate: Any = None
    ) -> list[Any]:
        self.loops += 1
        return iteration(count, state)
