"""One computation for many directions at once, along a new first axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.ir.analysis.cost import size_of
from graphad.ir.node import Node, stamped
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.leaves import iota, placeholder, placeholder_like
from graphad.ir.primitives.loops import loop, opened
from graphad.ir.primitives.marks import after, pick, remat, results_of
from graphad.ir.primitives.products import as_contraction, contract
from graphad.ir.transforms.masking import linear_nodes

_MOST_ELEMENTS = 1 << 26  # in all the arrays of one batch of directions


def for_each_unit(outputs: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
    """The outputs, stacked for each way to put a single 1 among zeros in the placeholders."""
    count = sum(map(size_of, seeds))
    each = sum(map(size_of, linear_nodes(outputs, dict.fromkeys(seeds))))
    rounds = max(min(-(-count * each // _MOST_ELEMENTS), count), 1)
    size = -(-count // rounds)

    def for_units(units: Node) -> list[Node]:
        given, start = {}, 0
        for seed in seeds:
            shape = (size, size_of(seed))
            is_one = p.equal(views.spread(units, shape, [0]), iota(length=shape[1]) + start)
            given[seed] = views.reshape(p.cast(is_one, dtype=seed.dtype), shape=(size, *seed.shape))
            start += size_of(seed)
        return batched(outputs, given, size)

    if rounds == 1:
        return for_units(iota(length=size))
    units = placeholder((size,), "int64")
    all_units = views.reshape(iota(length=rounds * size), shape=(rounds, size))
    stacks = loop({}, {units: all_units}, for_units(units), rounds)
    joined = (views.reshape(x, shape=(rounds * size, *x.shape[2:])) for x in stacks)
    return [views.narrow(x, 0, 0, count) for x in joined]


def batched(outputs: Sequence[Node], seeds: Mapping[Node, Node], size: int) -> list[Node]:
    """The outputs with a first axis of this size, when the keys of `seeds` have one."""
    batch = _Batch(dict(seeds), size)
    with stamped() as trace:
        for node in linear_nodes(outputs, seeds):
            if node not in seeds:
                trace.origin, trace.phase = node.origin, node.phase
                batch.new[node] = batch.rule(node)(node, *node.args)
    return [batch.lifted(output) for output in outputs]


class _Batch:
    """The rules. What they give is not differentiated again, so marks are dropped."""

    def __init__(self, new: dict[Node, Any], size: int) -> None:
        self.new, self.size = new, size

    def lifted(self, node: Node) -> Node:
        return self.new.get(node) or views.broadcast(node, (self.size, *node.shape))

    def rule(self, node: Node) -> Callable[..., Any]:
        if node.prim.is_erased or node.prim in (after, remat):
            return lambda node, x, *_: self.lifted(x)
        if p.is_pointwise(node) or node.prim is tested:
            return self._alike
        if node.prim is pick:
            return lambda node, results: self.new[results][node.attrs["index"]]
        if "body" in node.attrs:
            return self._body
        shifts = {"axis", "axes"} & node.attrs.keys()
        return getattr(self, f"_{node.prim.name}", self._alike if shifts else self._one_by_one)

    def _alike(self, node: Node, *args: Node) -> Node:
        attrs = dict(node.attrs)
        if "axis" in attrs:
            attrs["axis"] += 1
        if "axes" in attrs:
            attrs["axes"] = tuple(axis + 1 for axis in attrs["axes"])
        return node.prim(*map(self.lifted, args), **attrs)

    def _view(self, node: Node, x: Node) -> Node:
        walks = ((0, 1), *(walk and (walk[0] + 1, walk[1]) for walk in node.attrs["walks"]))
        starts, shape = (0, *node.attrs["starts"]), (self.size, *node.shape)
        attrs = {**node.attrs, "shape": shape, "walks": walks, "starts": starts}
        return node.prim(self.lifted(x), **attrs)

    _scatter_view = _view

    def _reshape(self, node: Node, x: Node) -> Node:
        return views.reshape(self.lifted(x), shape=(self.size, *node.shape))

    def _contract(self, node: Node, a: Node, b: Node) -> Node:
        batch, inner = node.attrs["batch"], node.attrs["inner"]
        if b not in self.new:
            rows = views.move_axis(self.lifted(a), 0, batch)
            return views.move_axis(contract(rows, b, **node.attrs), batch, 0)
        if a not in self.new:
            columns = views.move_axis(self.lifted(b), 0, batch + inner)
            return views.move_axis(contract(a, columns, **node.attrs), a.ndim - inner, 0)
        return contract(self.lifted(a), self.lifted(b), batch=batch + 1, inner=inner)

    def _convolve(self, node: Node, a: Node, b: Node) -> Node:
        stand_ins = [placeholder_like(x) if x in self.new else x for x in (a, b)]
        seeds = {x: self.new[arg] for x, arg in zip(stand_ins, (a, b), strict=True) if x is not arg}
        return batched([as_contraction(*stand_ins, **node.attrs)], seeds, self.size)[0]

    def _gather(self, node: Node, x: Node, indices: Node) -> Node:
        if indices in self.new:
            return self._one_by_one(node, x, indices)  # type: ignore[no-any-return]
        last = views.move_axis(self.lifted(x), 0, -1)
        return views.move_axis(node.prim(last, indices, **node.attrs), -1, 0)

    _scatter = _gather

    def _solve(self, node: Node, a: Node, b: Node) -> Node:
        if a in self.new:
            return node.prim(self.lifted(a), self.lifted(b), **node.attrs)
        columns: Any = views.move_axis(self.lifted(b), 0, -1)  # so that `a` is factorised once
        wide = views.reshape(columns, shape=(*b.shape[:-1], b.shape[-1] * self.size))
        found = views.reshape(node.prim(a, wide, **node.attrs), shape=columns.shape)
        return views.move_axis(found, -1, 0)

    def _body(self, node: Node, *args: Node) -> list[Node]:
        body = opened(node)
        moving = [*body.carries, *(param for param, arg in body.items.items() if arg in self.new)]
        wide = {param: placeholder((self.size, *param.shape), param.dtype) for param in moving}
        carries = {wide[param]: self.lifted(arg) for param, arg in body.carries.items()}
        items = {
            wide.get(param, param): views.move_axis(self.new[arg], 0, 1) if param in wide else arg
            for param, arg in body.items.items()
        }
        seeds = wide | {arg: self.new[arg] for arg in body.invariants if arg in self.new}
        found = body.close(carries, items, batched(body.results, seeds, self.size))
        return [x if i < len(carries) else views.move_axis(x, 1, 0) for i, x in enumerate(found)]

    def _one_by_one(self, node: Node, *args: Node) -> Any:
        """For what is opaque, such as a user's NumPy rule."""
        stand_ins = {arg: placeholder_like(arg) for arg in args if arg in self.new}
        one = node.rebuilt([stand_ins.get(arg, arg) for arg in args])
        items = {stand_in: self.new[arg] for arg, stand_in in stand_ins.items()}
        if node.dtype == "tuple":
            return loop({}, items, results_of(one), self.size)
        return loop({}, items, [one], self.size)[0]
