"""Arithmetic on many short rows, such as points in space, as one loop over the rows.

A loop nest runs its vectors along a row, where three numbers waste them. As a tiny loop, the rows
stay in registers, and each lane of a vector takes its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from graphad.backends.planning.in_place import LEAST_SIZE, add_to_view
from graphad.backends.planning.scalars import UNROLLING
from graphad.ir.analysis.sharding import SHARDING, Form
from graphad.ir.dtypes import FLOAT32
from graphad.ir.function import Function
from graphad.ir.leaves import full, placeholder
from graphad.ir.node import Node, ancestors, shape_of, stamped, tracing
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.indexing import gather
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.views import reshape, scatter_view, view
from graphad.ir.rules import Family
from graphad.ir.sizes import typical

Forms: TypeAlias = dict[Node, tuple[Form, ...]]
_LEAST_ROWS = 1024  # for which a kernel of its own is worth compiling
_SHORT = 8  # elements, below which an innermost loop wastes its vectors
_SHORT_LOOP_COST = 4  # in elements that are moved singly between memory and a lane
_FAMILIES = (Family.POINTWISE, Family.MOVE, Family.PRODUCT)
_FREE = (view, reshape)  # which need no memory, so a loop never stores them


def looped(function: Function, has_kernel: Callable[[Node], bool]) -> Function:
    """The function, with a scan in place of each group of nodes that is faster so."""
    forms = {node: found for node in function.nodes if (found := _forms(node))}
    if not any(map(_short_loops, forms)):
        return function
    stages = _stages(function.nodes, forms)
    groups = [_Group(members, forms, function) for members in _connected(forms, stages)]
    with tracing(FLOAT32):
        chosen = {node: each for each in groups if each.pays(has_kernel) for node in each.stored}
    if not chosen:
        return function

    def needs(node: Node) -> Sequence[Node]:
        return () if node in new else chosen[node].inputs if node in chosen else node.args

    new = {param: param for param in function.params}
    used = set(ancestors(function.results, needs))
    with tracing(FLOAT32), stamped():
        for root in (node for node in function.nodes if node in used):
            # A group runs when its first result is due, so it brings forward all that it reads.
            due = ancestors([root], needs)
            for node in sorted(due, key=lambda each: (stages.get(each, 0), each in chosen)):
                if node in chosen and node not in new:
                    group = chosen[node]
                    new |= zip(group.stored, group.loop(new.__getitem__), strict=True)
                elif node not in new:
                    new[node] = node.rebuilt([new[arg] for arg in node.args])
    return Function(function.params, [new[result] for result in function.results])


def _has_short_rows(node: Node) -> bool:
    shape = shape_of(node)
    if not shape or typical(shape[0]) < _LEAST_ROWS:
        return False
    return isinstance(size := math.prod(shape[1:]), int) and 0 < size < LEAST_SIZE


def _forms(node: Node) -> tuple[Form, ...] | None:
    """If each row comes from the same row of some arguments: 0 for those, and None for the rest."""
    if not _has_short_rows(node):
        return None
    if node.prim is add_to_view:
        return (
            (0, 0) if node.attrs["walks"][:1] == ((0, 1),) and _is_alike(node, *node.args) else None
        )
    is_known = node.prim is tested or node.prim.family in _FAMILIES
    if not is_known or not (UNROLLING[node.prim] or node.prim is gather):
        return None
    for forms, result in SHARDING[node.prim](node):
        cut = [arg for arg, form in zip(node.args, forms, strict=True) if form is not None]
        if result == 0 and {*forms} <= {0, None} and _is_alike(node, *cut):
            return forms
    return None


def _is_alike(node: Node, *others: Node) -> bool:
    return all(_has_short_rows(each) and each.shape[0] == node.shape[0] for each in others)


def _with_forms(node: Node, forms: Forms) -> Iterator[tuple[Node, Form]]:
    return zip(node.args, forms.get(node) or [None] * len(node.args), strict=True)


def _by_row(node: Node, forms: Forms) -> list[Node]:
    """The arguments that it reads row by row."""
    return [arg for arg, form in _with_forms(node, forms) if form == 0]


def _stages(nodes: Sequence[Node], forms: Forms) -> dict[Node, int]:
    """How often all the rows must be finished before each node can begin."""
    stages: dict[Node, int] = {}
    for node in nodes:
        pairs = _with_forms(node, forms)
        waits = (stages.get(arg, 0) + (arg in forms and form is None) for arg, form in pairs)
        stages[node] = max(waits, default=0)
    # What only rows read waits for them, so that it need not be stored.
    latest: dict[Node, int] = {}
    for node in reversed(nodes):
        stages[node] = latest.get(node, stages[node]) if node in forms else stages[node]
        for arg, form in _with_forms(node, forms):
            due = stages[node] if form == 0 else stages.get(arg, 0)
            latest[arg] = min(latest.get(arg, due), due)
    return stages


def _connected(forms: Forms, stages: dict[Node, int]) -> list[list[Node]]:
    links: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in forms:
        for arg in _by_row(node, forms):
            if arg in forms and stages[arg] == stages[node]:
                links[node].append(arg)
                links[arg].append(node)
    groups, seen = [], set()
    for node in forms:
        if node not in seen:
            groups.append(ancestors([node], links.__getitem__))
            seen.update(groups[-1])
    return groups


def _short_loops(node: Node) -> int:
    """How many innermost loops that are too short it costs for each row, outside a tiny loop."""
    if node.prim.family in (Family.POINTWISE, Family.IDENTITY) or node.prim is reshape:
        return 0
    shape = shape_of(max([node, *filter(_has_short_rows, node.args)], key=_row_size))[1:]
    lengths = [size for size in shape if size > 1]
    return math.prod(lengths[:-1]) if lengths and lengths[-1] < _SHORT else 0


def _row_size(node: Node) -> int:
    return math.prod(shape_of(node)[1:])


class _Group:
    """Nodes of one stage, with copies of the views that they read."""

    def __init__(self, members: Sequence[Node], forms: Forms, function: Function) -> None:
        self._forms, own = forms, set(members)

        def is_inside(node: Node) -> bool:
            return node in own or (node in forms and node.prim in _FREE) or node.prim is full

        reached = ancestors(members, lambda node: _by_row(node, forms) if is_inside(node) else ())
        self._nodes = list(filter(is_inside, reached))
        self._items = [node for node in reached if not is_inside(node)]
        whole = (
            arg for node in self._nodes for arg, form in _with_forms(node, forms) if form is None
        )
        self.inputs = list(dict.fromkeys([*self._items, *whole]))
        self._own, self._function = own, function
        self.stored: list[Node] = []

    def pays(self, has_kernel: Callable[[Node], bool]) -> bool:
        saved = _SHORT_LOOP_COST * sum(
            map(_short_loops, filter(self._own.__contains__, self._nodes))
        )
        if saved < sum(map(_row_size, self._items)) or not saved:
            return False
        others = (node for node in self._function.nodes if node not in self._own)
        read = [*self._function.results, *(arg for node in others for arg in node.args)]
        seen = ancestors(self._own.intersection(read), self._through)
        self.stored = [node for node in seen if node in self._own and node.prim not in _FREE]
        is_worth = len(self._own) > 1 and saved > sum(map(_row_size, self._items + self.stored))
        return is_worth and bool(self.stored) and has_kernel(_scan_of(self.loop(lambda x: x)[0]))

    def _through(self, node: Node) -> Sequence[Node]:
        return node.args if node in self._own and node.prim in _FREE else ()

    def loop(self, outer: Callable[[Node], Node]) -> list[Node]:
        count = self.stored[0].shape[0]
        rows = {x: placeholder((1, *x.shape[1:]), x.dtype) for x in self._items}
        items = {row: reshape(outer(x), shape=(count, *row.shape)) for x, row in rows.items()}
        for node in self._nodes:
            pairs = _with_forms(node, self._forms)
            rows[node] = _one_row(node, [rows[x] if form == 0 else outer(x) for x, form in pairs])
        stacks = loop({}, items, [rows[node] for node in self.stored], count)
        return [reshape(x, shape=node.shape) for x, node in zip(stacks, self.stored, strict=True)]


def _scan_of(result: Node) -> Node:
    return result if result.is_tuple else _scan_of(result.args[0])


def _one_row(node: Node, args: Sequence[Node]) -> Node:
    shape = (1, *node.shape[1:])
    with stamped(origin=node.origin, phase=node.phase):
        if node.prim is add_to_view:
            return args[0] + scatter_view(args[1], shape=shape, **node.attrs)
        return node.prim(*args, **node.attrs | ({"shape": shape} if "shape" in node.attrs else {}))
