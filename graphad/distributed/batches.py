"""A program for all the rows, run a batch at a time.

The batches stand in for ranks, and take turns. Where ranks would exchange partial results, a pass
over the batches ends, and the next one starts from what it gathered: a mean takes one pass, and a
deviation about that mean takes two. Only what is gathered is ever held for all the rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.backends.base import Runner
from graphad.distributed.partition import Builder, Share
from graphad.distributed.placement import Placement, Task, Value, needs_others
from graphad.distributed.world import ALONE, World
from graphad.errors import GraphadError
from graphad.ir.analysis.sharding import SUM, Form
from graphad.ir.dtypes import FLOAT32, INT64
from graphad.ir.leaves import full, leaf
from graphad.ir.node import Array, shape_of, tracing
from graphad.ir.program import Program, finish

_SAME = "same"  # the form of a whole value that comes with the work on any batch
_COMBINED: dict[Form, Callable[[Array, Array], Array]] = {
    SUM: np.add,
    "max": np.maximum,
    "min": np.minimum,
    _SAME: lambda first, _: first,
}


class InTurns:
    """`axes` has the axis of the `rows` for the inputs that have one. Ranks divide the batches."""

    def __init__(
        self,
        program: Program,
        axes: Mapping[Any, int],
        rows: int,
        batch: int,
        runner_for: Callable[[Program], Runner],
        world: World,
    ) -> None:
        self._program, self._rows, self._world = program, rows, world
        self._runner_for, self._turns = runner_for, min(-(-rows // batch) * world.size, rows)
        given = list(map(axes.get, program.keys))
        self._placed = Placement(program.function, given, rows, loops_meet=False)
        self._results: list[Value] = [(result, None) for result in program.function.results]
        self._tasks: dict[Value, Task] = {}
        self._cut: set[Value] = {
            (x, axis) for x, axis in self._placed.forms.items() if type(axis) is int
        }
        self._passes: dict[Value, int] = {}  # how many must come before each value
        for task in self._placed.tasks([None] * len(self._results)):
            is_cut = not self._cut.isdisjoint(task.sources)
            if is_cut and task.form is None and not task.converts:
                self._add(task._replace(form=_SAME))
                task = task._replace(sources=((task.node, _SAME),))
            self._add(task)
        self._stages: dict[object, tuple[Runner, list[Value]]] = {}

    def _add(self, task: Task) -> None:
        value = task.node, task.form
        self._tasks[value] = task
        before = max((self._passes.get(source, 0) for source in task.sources), default=0)
        self._passes[value] = before + _gathers(task)
        is_cut = isinstance(task.form, int | str) or not self._cut.isdisjoint(task.sources)
        if is_cut and not _gathers(task):
            self._cut.add(value)

    def __call__(
        self, arguments: Sequence[Array], read: Callable[[slice], Mapping[Any, Array]]
    ) -> list[Array]:
        """`read` gives some rows of the inputs that have rows, whose `arguments` are not used."""
        params = zip(self._program.function.params, self._placed.given, arguments, strict=True)
        known: dict[Value, Array] = {(x, None): a for x, axis, a in params if axis is None}
        gathered = [task for task in self._tasks.values() if _gathers(task)]
        for number in range(max(self._passes.values(), default=0)):
            parts = [t.sources[0] for t in gathered if self._passes[t.node, None] == number + 1]
            wholes = self._pass(parts, known, read)
            known |= {(node, None): x for (node, _), x in zip(parts, wholes, strict=True)}
        return self._whole(self._results, known)

    def _whole(self, wanted: Sequence[Value], known: Mapping[Value, Array]) -> list[Array]:
        if not wanted:
            return []
        run, given = self._stage(wanted, Share(self._rows, 0, 1))
        return run([known[value] for value in given])

    def _pass(
        self,
        parts: Sequence[Value],
        known: Mapping[Value, Array],
        read: Callable[[slice], Mapping[Any, Array]],
    ) -> list[Array]:
        world, found = self._world, list[list[Array]]([] for _ in parts)
        given, missing = self._split(parts, is_whole=False)[1], self._tasks.keys() - known
        sources: list[Value] = [(x, None) for x, form in given if (x, form) in missing]
        with world.together():
            wholes = {**known, **dict(zip(sources, self._whole(sources, known), strict=True))}
            own = Share(self._turns, world.rank, world.size)
            for turn in () if own.is_empty else range(self._turns)[own.part]:
                share = Share(self._rows, turn, self._turns)
                run, given = self._stage(parts, share)
                rows = read(share.part)
                try:
                    results = run([_argument(value, wholes, rows, share) for value in given])
                except GraphadError as error:
                    if start := share.part.start:
                        error.remedy += f" Rows count from the batch's first, which is row {start}."
                    raise
                for (_, form), arrays, array in zip(parts, found, results, strict=True):
                    _gather(arrays, array, form)
        joined = []
        for (node, form), *each in zip(parts, *world.from_all(found), strict=True):
            arrays = []
            for array in (array for of_rank in each for array in of_rank):
                _gather(arrays, array, form)
            whole = np.concatenate(arrays, form) if isinstance(form, int) else arrays[0]
            with np.errstate(over="ignore"):
                joined.append(np.array(whole, node.dtype, order="C"))
        return joined

    def _split(self, wanted: Iterable[Value], *, is_whole: bool) -> tuple[list[Task], list[Value]]:
        """The tasks of a stage, in order, and the values that it is given."""
        inside, given, stack = set(), dict[Value, None](), list(wanted)
        while stack:
            task = self._tasks.get(value := stack.pop())
            # What follows from an earlier pass is worked out once, and not for each batch.
            is_ready = not is_whole and value[1] is None and self._passes.get(value, 0) > 0
            if task is None or needs_others(task) or is_ready:
                given[value] = None
            elif value not in inside:
                inside.add(value)
                stack += task.sources
        return [task for value, task in self._tasks.items() if value in inside], list(given)

    def _stage(self, wanted: Sequence[Value], share: Share) -> tuple[Runner, list[Value]]:
        key = tuple(wanted), share.part.stop - share.part.start
        if key not in self._stages:
            tasks, given = self._split(wanted, is_whole=self._cut.isdisjoint(wanted))
            with tracing(FLOAT32):  # every node brings its own dtype
                token = full(value=0, shape=(), dtype=INT64)
                builder = Builder(self._placed, self._placed.function.params, token, share, ALONE)
                for node, form in given:
                    shape = share.shape(node, form)
                    builder.values[node, form] = leaf(
                        key=(node, form), shape=shape, dtype=node.dtype
                    )
                for task in tasks:
                    builder.carry_out(task)
                program = finish([builder.values[value] for value in wanted])
            program = program._replace(is_masked=self._program.is_masked)
            self._stages[key] = self._runner_for(program), program.keys
        return self._stages[key]


def _gathers(task: Task) -> bool:
    return task.converts and task.form is None


def _argument(
    value: Value, wholes: Mapping[Any, Array], rows: Mapping[Any, Array], share: Share
) -> Array:
    node, axis = value
    if not isinstance(axis, int):
        return wholes[value]
    if (node, None) not in wholes:
        return rows[node.attrs["key"]]
    unit = shape_of(node)[axis] // share.rows
    places = np.arange(unit * share.part.start, unit * share.part.stop)
    return np.ascontiguousarray(wholes[node, None].take(places, axis))


def _gather(arrays: list[Array], array: Array, form: Form) -> None:
    """Adds a batch's rows to the list, or its partial result to the list's one entry."""
    if isinstance(form, int):
        arrays.append(array)
        return
    arrays.append(array.astype("float64") if array.dtype.kind == "f" else array)
    with np.errstate(all="ignore"):
        arrays[:] = [functools.reduce(_COMBINED[form], arrays)]
