"""From the program of a whole batch to that of one rank, which gives the same results."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.distributed.collectives import all_gather, all_reduce
from graphad.distributed.messages import ROOM
from graphad.distributed.placement import Placement, Task, Value
from graphad.distributed.world import World
from graphad.ir.analysis.sharding import SUM, Form
from graphad.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphad.ir.function import Function
from graphad.ir.leaves import full, leaf, placeholder, zeros_like
from graphad.ir.node import Node, current, shape_of, size_of, tracing
from graphad.ir.primitives import views
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.loops import scan
from graphad.ir.primitives.marks import after, callback, pick, results_of
from graphad.ir.primitives.products import convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.program import Program

_BUFFER_ELEMENTS = 1 << 23  # beyond which gradients start another flat buffer


class Share(NamedTuple):
    """One rank's rows of a batch."""

    rows: int
    rank: int
    ranks: int

    @property
    def counts(self) -> list[int]:
        ends = [self.rows * rank // self.ranks for rank in range(self.ranks + 1)]
        return [end - start for start, end in itertools.pairwise(ends)]

    @property
    def is_empty(self) -> bool:
        return not self.counts[self.rank]

    @property
    def part(self) -> slice:
        """An empty share borrows a row, which it adds to nothing, so that no array is empty."""
        start = self.rows * self.rank // self.ranks
        return slice(start, start + max(self.counts[self.rank], 1))

    def shape(self, node: Node, form: Form) -> tuple[int, ...]:
        shape = list(shape_of(node))
        if isinstance(form, int):
            shape[form] = shape[form] // self.rows * (self.part.stop - self.part.start)
        return tuple(shape)


def partitioned(program: Program, axes: Mapping[Any, int], share: Share, world: World) -> Program:
    """It takes this rank's rows of the inputs in `axes`, and gives whole results.

    No update is made until every rank has passed all its tests.
    """
    function = program.function
    given = [axes.get(key) if share.rows > 1 else None for key in program.keys]
    with tracing(FLOAT32):  # every node brings its own dtype
        params = [
            param if form is None else leaf(**{**param.attrs, "shape": share.shape(param, form)})
            for param, form in zip(function.params, given, strict=True)
        ]
        start = full(value=0, shape=(), dtype=INT64)
        builder = Builder(Placement(function, given, share.rows), params, start, share, world)
        first, *rest = builder.built([None] * len(function.results), votes=bool(program.updated))
        results = [after(first, builder.token), *rest]
    return program._replace(function=Function(params, results))


class Builder:
    """Carries out the tasks. Sums wait, with all that can wait for them, to travel together."""

    def __init__(
        self, placed: Placement, args: Sequence[Node], token: Node, share: Share, world: World
    ) -> None:
        self.placed, self.token, self.share, self.world = placed, token, share, world
        given = zip(placed.function.params, placed.given, strict=True)
        self.values: dict[Value, Any] = dict(zip(given, args, strict=True))
        self.waiting: dict[Value, Task] = {}

    def built(self, wanted: Sequence[Form], *, votes: bool = False) -> list[Node]:
        for task in self.placed.tasks(wanted):
            is_late = task.node.phase == "update" or any(map(self.waiting.get, task.sources))
            if _is_sum(task) or (is_late and _can_wait(task)):
                self.waiting[task.node, task.form] = task
            else:
                self._catch_up(task.sources)
                self.carry_out(task)
        self._catch_up([value for value, task in self.waiting.items() if not _is_update(task)])
        if votes:
            self._met(all_reduce, full(value=0, shape=(1,), dtype=FLOAT64))
        self._catch_up(list(self.waiting))
        return [
            self.values[each] for each in zip(self.placed.function.results, wanted, strict=True)
        ]

    def _catch_up(self, values: Iterable[Value]) -> None:
        """Carries out the waiting tasks that these values need."""
        needed, stack = set(), list(values)
        while stack:
            if (value := stack.pop()) in self.waiting and value not in needed:
                needed.add(value)
                stack += self.waiting[value].sources
        if not needed:
            return
        tasks = [self.waiting.pop(value) for value in list(self.waiting) if value in needed]
        if sums := list(filter(_is_sum, tasks)):
            room = ROOM - sum(size_of(task.node) for task in sums)
            for value, task in list(self.waiting.items()):  # what fits in the message rides along
                is_alike = _is_sum(task) and task.node.dtype == sums[0].node.dtype
                if is_alike and size_of(task.node) <= room:
                    room -= size_of(task.node)
                    sums.append(self.waiting.pop(value))
            for buffer in _buffers([task.node for task in sums]):
                self._add_up(buffer)
        for task in itertools.filterfalse(_is_sum, tasks):
            self.carry_out(task)

    def _add_up(self, nodes: Sequence[Node]) -> None:
        _stamp(nodes[0])
        parts = [views.reshape(self.values[node, SUM], shape=(size_of(node),)) for node in nodes]
        flat = views.concat(*parts, axis=0)
        total, start = self._met(all_reduce, zeros_like(flat) if self.share.is_empty else flat), 0
        for node in nodes:
            part = views.narrow(total, 0, start, size_of(node))
            self.values[node, None] = views.reshape(part, shape=node.shape)
            start += size_of(node)

    def _met(self, collective: Any, x: Node, **attrs: Any) -> Node:
        current().phase = "backward"  # as others let a back end move it
        self.token, result = results_of(collective(self.token, x, **attrs, world=self.world))
        return result

    def carry_out(self, task: Task) -> None:
        _stamp(task.node)
        args = [self.values[source] for source in task.sources]
        make = self._converted if task.converts else self._computed
        self.values[task.node, task.form] = make(task, *args)

    def _converted(self, task: Task, x: Node) -> Node:
        node, form = task.sources[0]
        if isinstance(task.form, int):
            start = shape_of(node)[task.form] // self.share.rows * self.share.part.start
            return views.narrow(x, task.form, start, self.share.shape(node, task.form)[task.form])
        if isinstance(form, int):
            unit = shape_of(node)[form] // self.share.rows
            counts = tuple(unit * count for count in self.share.counts)
            rows = self._met(all_gather, views.move_axis(x, form, 0), counts=counts)
            return views.move_axis(rows, 0, form)
        # MPI's own maximum may drop a NaN.
        return reduce(self._stacked(x, self.share.counts), kind=str(form), axes=(0,))

    def _stacked(self, x: Node, chosen: Iterable[object]) -> Node:
        """`x` from each of the chosen ranks."""
        counts = tuple(int(bool(each)) for each in chosen)
        return self._met(all_gather, views.reshape(x, shape=(1, *x.shape)), counts=counts)

    def _computed(self, task: Task, *args: Any) -> Any:
        node, attrs = task.node, dict(task.node.attrs)
        if node.prim is scan:
            return self._loop(node, args)
        if node.prim is pick:
            return args[0][attrs["index"]]
        if node.prim is callback:  # hooks run on the first rank alone
            x = callback(*args, **attrs) if self.world.is_first else args[0]
            answer = self._stacked(x, (rank == 0 for rank in range(self.share.ranks)))
            return views.reshape(answer, shape=node.shape)
        if "shape" in attrs:
            attrs["shape"] = self.share.shape(node, task.form)
        elif node.prim is convolve and task.form is not None:
            cut = args[1] if task.sources[0][1] is None else args[0]
            rows = cut.shape[0]
            attrs["form"] = attrs["form"]._replace(image=(rows, *attrs["form"].image[1:]))
        made = node.prim(*args, **attrs)
        return results_of(made) if node.is_tuple else made

    def _loop(self, node: Node, args: Sequence[Node]) -> list[Node]:
        placed, attrs = self.placed.bodies[node], dict(node.attrs)
        given = zip(placed.function.params, placed.given, strict=True)
        params = [placeholder(self.share.shape(x, form), x.dtype) for x, form in given]
        token, count = placeholder((), INT64), attrs["carries"]
        inner = Builder(placed, params, token, self.share, self.world)
        results = inner.built([*placed.given[:count], *placed.results[count:]])
        _stamp(node)
        if inner.token is token:
            attrs["body"] = Function(params, results)
            return results_of(scan(*args, **attrs))
        attrs["body"] = Function([token, *params], [inner.token, *results])
        attrs["carries"] = count + 1
        attrs["gate"] = None if attrs["gate"] is None else attrs["gate"] + 1
        self.token, *found = results_of(scan(self.token, *args, **attrs))
        return found


def _stamp(node: Node) -> None:
    current().origin, current().phase = node.origin, node.phase


def _is_sum(task: Task) -> bool:
    return task.converts and task.sources[0][1] == SUM


def _is_update(task: Task) -> bool:
    return task.node.phase == "update" and task.node.prim is not tested


def _can_wait(task: Task) -> bool:
    """Work on rows would keep large arrays alive, and hooks must keep their order."""
    forms = (task.form, *(form for _, form in task.sources))
    return all(form is None for form in forms) and task.node.prim is not callback


def _buffers(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    for dtype in dict.fromkeys(node.dtype for node in nodes):
        buffer: list[Node] = []
        size = 0
        for node in (node for node in nodes if node.dtype == dtype):
            if buffer and size + size_of(node) > _BUFFER_ELEMENTS:
                yield buffer
                buffer, size = [], 0
            buffer.append(node)
            size += size_of(node)
        yield buffer
