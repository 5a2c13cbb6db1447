"""Which form each node of a function takes. Nothing here depends on the rank, so all agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphad.ir.analysis.sharding import SUM, Form, Sharding, is_broadcast, keeps_sums, shardings
from graphad.ir.function import Function
from graphad.ir.leaves import full, is_number
from graphad.ir.node import Node, size_of
from graphad.ir.primitives.loops import groups, scan
from graphad.ir.primitives.marks import after, pick
from graphad.ir.primitives.pointwise import add

Value: TypeAlias = tuple[Node, Form]


class Task(NamedTuple):
    """Makes one form of a node: from its arguments, or else from another form of itself."""

    node: Node
    form: Form
    sources: tuple[Value, ...]

    @property
    def converts(self) -> bool:
        return bool(self.sources) and self.sources[0][0] is self.node


def needs_others(task: Task) -> bool:
    """Whether it takes other ranks' parts, or this rank's place among them."""
    return task.converts and task.node.prim is not full


class Placement:
    """Follows the forms of a function's parameters through to its results.

    Unless `loops_meet`, a loop in which ranks would need each other takes whole arguments.
    """

    def __init__(
        self, function: Function, given: Sequence[Form], rows: int, *, loops_meet: bool = True
    ) -> None:
        self._loops_meet = loops_meet
        self.function, self.given, self._rows = function, given, rows
        self.forms: dict[Node, Form] = dict(zip(function.params, given, strict=True))
        self.bodies: dict[Node, Placement] = {}
        self._shardings: dict[Node, Sharding] = {}
        for node in function.nodes:
            self._shardings[node] = self._chosen(node, [self.forms[arg] for arg in node.args])
            self.forms[node] = self._shardings[node].result

    @property
    def results(self) -> list[Form]:
        return [self.forms[result] for result in self.function.results]

    def _chosen(self, node: Node, forms: Sequence[Form]) -> Sharding:
        if node.prim is scan:
            return self._loop(node, forms)
        if node.prim in (pick, after):
            first = forms[0]
            return Sharding(
                tuple(forms), first[node.attrs["index"]] if type(first) is tuple else first
            )
        whole = Sharding((None,) * len(forms), None)
        if SUM in forms and keeps_sums(node):
            pairs = zip(node.args, forms, strict=True)
            if all(form == SUM or is_number(arg, 0) for arg, form in pairs):
                return Sharding(tuple(forms), SUM)
        if not any(isinstance(form, int) for form in forms):
            return whole

        def unmoved(sharding: Sharding) -> int:
            each = zip(node.args, forms, sharding.args, strict=True)
            return sum(size_of(x) for x, has, needs in each if type(has) is int and has == needs)

        return max([whole, *shardings(node, self._rows)], key=unmoved)

    def _loop(self, node: Node, forms: Sequence[Form]) -> Sharding:
        """A carry that starts whole takes the form in which the body gives it back."""
        body: Function = node.attrs["body"]
        starts, items, invariants = groups(node, [f if type(f) is int else None for f in forms])
        items = [axis or None for axis in items]  # a loop over the rows needs them all
        fixed = [*(None if axis is None else axis - 1 for axis in items), *invariants]
        totals = _running_totals(node)
        carries: list[Form] = [SUM if i in totals else start for i, start in enumerate(starts)]
        while True:
            inner = Placement(body, [*carries, *fixed], self._rows, loops_meet=self._loops_meet)
            settled = list(map(_settled, carries, inner.results))
            if settled == carries:
                break
            carries = settled
        wanted = [*carries, *inner.results[len(carries) :]]
        if not self._loops_meet and (meetings := list(filter(needs_others, inner.tasks(wanted)))):
            # An argument that the body cuts, such as a broadcast bias, can be cut outside.
            cuts = {task.node: task.form for task in meetings if type(task.form) is int}
            _, moving, still = groups(node, [cuts.get(param) for param in body.params])
            asked = [*starts, *(axis if axis is None else axis + 1 for axis in moving), *still]
            more = [b if type(a) is not int else a for a, b in zip(forms, asked, strict=True)]
            is_new = any(type(b) is int and a != b for a, b in zip(forms, more, strict=True))
            return self._loop(node, more if is_new else [None] * len(forms))
        self.bodies[node] = inner
        stacks = [f + 1 if type(f) is int else f for f in inner.results[len(carries) :]]
        firsts = [None if carry == SUM else carry for carry in carries]  # zeros are partial sums
        return Sharding((*firsts, *items, *invariants), (*carries, *stacks))

    def tasks(self, wanted: Sequence[Form]) -> list[Task]:
        """What gives the results in these forms, in order."""
        asked: dict[Node, dict[Form, None]] = {}
        for result, form in zip(self.function.results, wanted, strict=True):
            asked.setdefault(result, {})[form] = None
        tasks: list[Task] = []
        for node in reversed([*self.function.params, *self.function.nodes]):
            for task in self._tasks_for(node, list(asked.get(node, ()))):
                tasks.append(task)
                for source, form in task.sources:
                    asked.setdefault(source, {})[form] = None
        return tasks[::-1]

    def _tasks_for(self, node: Node, asked: list[Form]) -> list[Task]:
        """Last first. What is whole, but is only wanted in part, is computed only in part."""
        own = self.forms[node]

        def computed(sharding: Sharding) -> Task:
            return Task(node, sharding.result, tuple(zip(node.args, sharding.args, strict=True)))

        others: dict[Form, Sharding] = {}
        is_free = is_broadcast(node)
        if node in self._shardings and (is_free or (own is None and None not in asked)):
            others = {sharding.result: sharding for sharding in shardings(node, self._rows)}
        tasks = [
            computed(others[form]) if form in others else Task(node, form, ((node, None),))
            for form in asked
            if form is not None and form != own
        ]
        if own is not None and (None in asked or any(task.converts for task in tasks)):
            tasks += [
                computed(Sharding((None,), None)) if is_free else Task(node, None, ((node, own),))
            ]
        is_needed = own in asked or any((node, own) in task.sources for task in tasks)
        return tasks + (
            [computed(self._shardings[node])] if is_needed and node in self._shardings else []
        )


def _settled(carry: Form, result: Form) -> Form:
    if carry == SUM:
        return SUM if result == SUM else None
    return result if carry is None and type(result) is int else carry


def _running_totals(node: Node) -> set[int]:
    """The carries that start at zero and are only added to, as a weight's gradient is."""
    body: Function = node.attrs["body"]
    uses = Counter([*(arg for each in body.nodes for arg in each.args), *body.results])
    carries = zip(groups(node, body.params)[0], node.args, body.results, strict=False)
    return {
        index
        for index, (carry, start, result) in enumerate(carries)
        if is_number(start, 0) and result.prim is add and carry in result.args
        if uses[carry] == uses[result] == 1
    }
