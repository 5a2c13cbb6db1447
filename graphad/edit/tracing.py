"""How an op maps channels, read from the primitives that it is made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.channels import Axis, Opaque, Use
from graphad.graph.site import Site
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import full, placeholder
from graphad.ir.node import Node, ancestors, tracing
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.marks import pick
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import Shape, Size, product

# None is an axis along which a node only repeats, and which so fits whatever it meets.
Axes = list[Axis | None]


class TracedUse(Use):
    def traced(self) -> Any:
        if OPS.get(self.vertex.op) is not self.vertex.definition:
            raise Opaque  # a user's op may do anything
        try:
            return self._traced(stretch=True)
        except (GraphadError, Opaque):
            return self._traced(stretch=False)

    def _traced(self, *, stretch: bool) -> Any:
        """Primitives forget axes of size 1, so those that may grow get a second, spare position."""
        known: dict[Node, Axes] = {}
        spare: list[int] = []

        def stretched(axis: Axis) -> Axis:
            if axis.is_fixed or len(axis) != 1:
                return axis
            if not stretch:
                self.pin(axis)
                return self.fixed(1)
            rows = np.concatenate([axis.rows, self.free(1).rows])
            spare.append(rows[1, 0])
            return Axis(rows, weight=axis.weight)

        def stand_in(type: Type, given: Any) -> Any:
            if type.parts:
                return tuple(map(stand_in, type.parts, given))
            axes = list(map(stretched, given))
            shape = tuple(len(axis) or n for axis, n in zip(axes, type.shape, strict=True))
            node = placeholder(shape, type.dtype)
            known[node] = list(axes)
            return node

        def convert(atom: Any) -> Any:
            return stand_in(atom.type, self.ties.axes[atom]) if isinstance(atom, Vertex) else atom

        with tracing(FLOAT, site=Site()):
            result = self.vertex.definition.apply(self.vertex.arguments, convert)
        results = result if isinstance(result, tuple) else (result,)
        nodes = ancestors(results, lambda node: node.args[:1] if node.prim.is_mark else node.args)
        operands = self.vertex.operands
        if not (len(operands) == 1 and operands[0].type.parts):  # picking a part leaves the rest
            for unread in known.keys() - set(nodes):
                self.pin(*_present(known[unread]))
        for node in nodes:
            if node not in known:
                args = [known.get(arg) for arg in node.args]
                known[node] = CHANNELS[node.prim](self, node, *args)
        types = self.vertex.type.parts or [self.vertex.type]
        parts = [
            self._settled(known[node], type.shape, spare)
            for node, type in zip(results, types, strict=True)
        ]
        return tuple(parts) if self.vertex.type.parts else parts[0]

    def _settled(self, axes: Axes, shape: Shape, spare: Sequence[int]) -> list[Axis]:
        settled = []
        for axis, size in zip(axes, shape, strict=True):
            if axis is None or axis.is_fixed:
                axis = axis if axis is not None and len(axis) == size else self.fixed(size)
            elif spare:
                axis = Axis(axis.rows[~np.isin(axis.rows[:, 0], spare)], weight=axis.weight)
            if not axis.is_fixed and len(axis) != size:
                raise Opaque
            settled.append(axis)
        return settled

    def joined(self, axes: Sequence[Axis | None]) -> Axis | None:
        present = _present(axes)
        return self.join(*present) if present else None

    def whole_walks(self, node: Node, view: Shape, base: Shape) -> dict[int, int]:
        """For each axis of a view that is all of an axis of its base, in order: that axis."""
        walks, starts = node.attrs["walks"], node.attrs["starts"]
        walked = [walk[0] for walk in walks if walk]
        return {
            axis: walk[0]
            for axis, walk in enumerate(walks)
            if walk and walk[1] == 1 and walked.count(walk[0]) == 1
            if starts[walk[0]] == 0 and view[axis] == base[walk[0]]
        }

    def chained(self, parts: Sequence[Axis | None], node: Node) -> Axis:
        along = node.attrs["axis"]
        axes = [
            self.fixed(arg.shape[along]) if part is None else part
            for part, arg in zip(parts, node.args, strict=True)
        ]
        if isinstance(node.shape[along], Size):
            self.pin(*axes)
            return self.fixed(node.shape[along])
        return Axis(np.concatenate([a.rows for a in axes]), all(a.is_fixed for a in axes))

    def reshaped(self, before: Shape, axes: Axes, after: Shape) -> Iterator[Axis | None]:
        """A merged or split axis is a product of factors, of which the first that can may vary."""
        for old, new in _factor_groups(before, after):
            given, sizes = [axes[i] for i in old], [after[i] for i in new]
            long = [i for i in old if before[i] != 1]
            if len(long) == 1 and before[long[0]] in sizes:
                yield from (axes[long[0]] if size != 1 else None for size in sizes)
                continue
            free = [axis for axis in _present(given) if not axis.is_fixed]
            counts = [n for n in (before[i] for i in old) if isinstance(n, int)]
            if not free or len(counts) < len(old) or not all(type(n) is int for n in sizes):
                self.pin(*free)
                yield from map(self.fixed, sizes)
                continue
            self.pin(*free[1:])
            place = given.index(free[0])
            whole = free[0].repeated(math.prod(counts[place + 1 :]))
            whole = whole.tiled(math.prod(counts[:place]))
            first = next(i for i, size in enumerate(sizes) if size != 1)
            if sizes[first] != len(whole):
                outer = self.free(sizes[first])
                self.join(whole, outer.repeated(len(whole) // len(outer)))
                whole = outer
            yield from (whole if i == first else self.fixed(n) for i, n in enumerate(sizes))


def _pinned(use: TracedUse, node: Node, *args: Axes) -> Axes:
    use.pin(*(axis for each in args for axis in _present(each)))
    return list(map(use.fixed, node.shape))


# (use, node, the axes of each argument) -> the node's axes
CHANNELS: Rules[Callable[..., Axes]] = Rules(
    "channels", _pinned, "edits cannot change the widths that pass through it"
)
CHANNELS.declines(Family.SOURCE, Family.MATRIX, Family.LOOP, Family.COMPOSITE, Family.OPAQUE)
CHANNELS.declines(Family.IDENTITY, Family.CUSTOM, pick, scatter, cumsum, cumprod, argsort, convolve)
CHANNELS.register(Family.MARK, in_range)(lambda use, node, x, *_: x)
CHANNELS.register(full)(lambda use, node: [None] * node.ndim)


@CHANNELS.register(Family.POINTWISE)
def _pointwise(use: TracedUse, node: Node, *args: Axes) -> Axes:
    return [use.joined(column) for column in zip(*args, strict=True)]


@CHANNELS.register(views.view)
def _view(use: TracedUse, node: Node, base: Axes) -> Axes:
    whole = use.whole_walks(node, node.shape, node.args[0].shape)
    use.pin(*_present([axis for i, axis in enumerate(base) if i not in whole.values()]))
    return [
        base[whole[axis]] if axis in whole else use.fixed(size) if walk else None
        for axis, (size, walk) in enumerate(zip(node.shape, node.attrs["walks"], strict=True))
    ]


@CHANNELS.register(views.scatter_view)
def _scatter_view(use: TracedUse, node: Node, inner: Axes) -> Axes:
    whole = use.whole_walks(node, node.args[0].shape, node.shape)
    use.pin(*_present([axis for i, axis in enumerate(inner) if i not in whole]))
    kept = {outer: use.joined([inner[axis]]) for axis, outer in whole.items()}
    return [kept[i] if i in kept else use.fixed(size) for i, size in enumerate(node.shape)]


@CHANNELS.register(views.reshape)
def _reshape(use: TracedUse, node: Node, x: Axes) -> Axes:
    return list(use.reshaped(node.args[0].shape, x, node.shape))


@CHANNELS.register(views.concat)
def _concat(use: TracedUse, node: Node, *args: Axes) -> Axes:
    axis, columns = node.attrs["axis"], list(zip(*args, strict=True))
    chain = use.chained(columns[axis], node)
    return [chain if i == axis else use.joined(each) for i, each in enumerate(columns)]


@CHANNELS.register(reduce)
def _reduce(use: TracedUse, node: Node, x: Axes) -> Axes:
    for summed in _present([x[axis] for axis in node.attrs["axes"]]):
        use.sums(summed)
    return [axis for i, axis in enumerate(x) if i not in node.attrs["axes"]]


@CHANNELS.register(contract)
def _contract(use: TracedUse, node: Node, a: Axes, b: Axes) -> Axes:
    batch, inner = node.attrs["batch"], node.attrs["inner"]
    for pair in zip(a[len(a) - inner :], b[batch : batch + inner], strict=True):
        if present := _present(pair):
            use.join(*present)
            use.sums(present[0], present[-1])
    shared = [use.joined(pair) for pair in zip(a[:batch], b[:batch], strict=True)]
    return [*shared, *a[batch : len(a) - inner], *b[batch + inner :]]


@CHANNELS.register(gather)
def _gather(use: TracedUse, node: Node, table: Axes, indices: Axes) -> Axes:
    use.pin(*_present(table[:1]), reason="indexes it")
    return [*(use.joined([axis]) for axis in indices), *table[1:]]


def _present(axes: Sequence[Axis | None]) -> list[Axis]:
    return [axis for axis in axes if axis is not None]


def _factor_groups(before: Shape, after: Shape) -> Iterator[tuple[range, range]]:
    """The shortest runs of axes on each side that hold the same elements."""
    ends = {product(after[:end]): end for end in range(len(after) + 1)}
    cuts = {ends[n]: end for end in range(len(before) + 1) if (n := product(before[:end])) in ends}
    start = first = 0
    for end, last in sorted((cuts | {len(after): len(before)}).items()):
        yield range(first, last), range(start, end)
        start, first = end, last
