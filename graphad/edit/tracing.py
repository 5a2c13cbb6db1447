"""How an op maps channels, read from the primitives that it is made of."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.channels import Axis, Opaque, Use
from graphad.graph.site import Site, active
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.node import Node, ancestors, tracing
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range
from graphad.ir.primitives.leaves import full, placeholder
from graphad.ir.primitives.pointwise import is_pointwise
from graphad.ir.primitives.products import contract
from graphad.ir.primitives.reductions import reduce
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

        token = active.set(Site())
        try:
            with tracing("float"):
                result = self.vertex.definition.apply(self.vertex.arguments, convert)
        finally:
            active.reset(token)
        results = result if isinstance(result, tuple) else (result,)
        nodes = ancestors(results, lambda node: node.args[:1] if node.prim.is_erased else node.args)
        operands = self.vertex.operands
        if not (len(operands) == 1 and operands[0].type.parts):  # picking a part leaves the rest
            for unread in known.keys() - set(nodes):
                self.pin(*_present(known[unread]))
        for node in nodes:
            if node not in known:
                known[node] = self._through(node, known)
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

    def _through(self, node: Node, known: dict[Node, Axes]) -> Axes:
        prim, attrs = node.prim, node.attrs
        if prim.is_erased or prim is in_range:
            return known[node.args[0]]
        args = [known[arg] for arg in node.args]
        if prim is full:
            return [None] * node.ndim
        if is_pointwise(node):
            return [self._joined(column) for column in zip(*args, strict=True)]
        if prim is views.view:
            return self._viewed(node, args[0])
        if prim is views.scatter_view:
            return self._padded(node, args[0])
        if prim is views.reshape:
            return list(self._reshaped(node.args[0].shape, args[0], node.shape))
        if prim is views.concat:
            axis, columns = attrs["axis"], list(zip(*args, strict=True))
            chain = self._chained(columns[axis], node)
            return [chain if i == axis else self._joined(each) for i, each in enumerate(columns)]
        if prim is reduce:
            for summed in _present([args[0][axis] for axis in attrs["axes"]]):
                self.sums(summed)
            return [axis for i, axis in enumerate(args[0]) if i not in attrs["axes"]]
        if prim is contract:
            return self._contracted(args[0], args[1], attrs["batch"], attrs["inner"])
        if prim is gather:
            self.pin(*_present(args[0][:1]), reason="indexes it")
            return [*(self._joined([axis]) for axis in args[1]), *args[0][1:]]
        self.pin(*(axis for each in args for axis in _present(each)))
        return list(map(self.fixed, node.shape))

    def _joined(self, axes: Sequence[Axis | None]) -> Axis | None:
        present = _present(axes)
        return self.join(*present) if present else None

    def _whole_walks(self, node: Node, view: Shape, base: Shape) -> dict[int, int]:
        """For each axis of a view that is all of an axis of its base, in order: that axis."""
        walks, starts = node.attrs["walks"], node.attrs["starts"]
        walked = [walk[0] for walk in walks if walk]
        return {
            axis: walk[0]
            for axis, walk in enumerate(walks)
            if walk and walk[1] == 1 and walked.count(walk[0]) == 1
            if starts[walk[0]] == 0 and view[axis] == base[walk[0]]
        }

    def _viewed(self, node: Node, base: Axes) -> Axes:
        whole = self._whole_walks(node, node.shape, node.args[0].shape)
        self.pin(*_present([axis for i, axis in enumerate(base) if i not in whole.values()]))
        return [
            base[whole[axis]] if axis in whole else self.fixed(size) if walk else None
            for axis, (size, walk) in enumerate(zip(node.shape, node.attrs["walks"], strict=True))
        ]

    def _padded(self, node: Node, inner: Axes) -> Axes:
        whole = self._whole_walks(node, node.args[0].shape, node.shape)
        self.pin(*_present([axis for i, axis in enumerate(inner) if i not in whole]))
        kept = {outer: self._joined([inner[axis]]) for axis, outer in whole.items()}
        return [kept[i] if i in kept else self.fixed(size) for i, size in enumerate(node.shape)]

    def _chained(self, parts: Sequence[Axis | None], node: Node) -> Axis:
        along = node.attrs["axis"]
        axes = [
            self.fixed(arg.shape[along]) if part is None else part
            for part, arg in zip(parts, node.args, strict=True)
        ]
        if isinstance(node.shape[along], Size):
            self.pin(*axes)
            return self.fixed(node.shape[along])
        return Axis(np.concatenate([a.rows for a in axes]), all(a.is_fixed for a in axes))

    def _contracted(self, a: Axes, b: Axes, batch: int, inner: int) -> Axes:
        for pair in zip(a[len(a) - inner :], b[batch : batch + inner], strict=True):
            if present := _present(pair):
                self.join(*present)
                self.sums(present[0], present[-1])
        shared = [self._joined(pair) for pair in zip(a[:batch], b[:batch], strict=True)]
        return [*shared, *a[batch : len(a) - inner], *b[batch + inner :]]

    def _reshaped(self, before: Shape, axes: Axes, after: Shape) -> Iterator[Axis | None]:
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
