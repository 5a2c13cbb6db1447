"""Batching: one computation for many values of some nodes, along a new first axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphad.ir.leaves import iota, placeholder, placeholder_like
from graphad.ir.node import Node, stamped, substitute
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import gather, in_range, scatter
from graphad.ir.primitives.linalg import solve
from graphad.ir.primitives.loops import gate_kind, gate_of, loop, opened, scan
from graphad.ir.primitives.marks import after, custom_jvp, pick, results_of
from graphad.ir.primitives.ordered import argsort, cumprod, cumsum
from graphad.ir.primitives.products import as_contraction, contract, convolve
from graphad.ir.primitives.reductions import reduce
from graphad.ir.rules import Family, Rules
from graphad.ir.sizes import Dim
from graphad.ir.transforms.custom_rules import custom_transpose, missing
from graphad.ir.transforms.masking import linear_nodes


def batched(outputs: Sequence[Node], seeds: Mapping[Node, Node], size: Dim) -> list[Node]:
    """The outputs with a first axis of this size, when the keys of `seeds` have one.

    They have the derivatives of the original, marks and users' rules included.
    """
    batch = Batch(dict(seeds), size)
    with stamped() as trace:
        for node in linear_nodes(outputs, seeds):
            if node not in seeds:
                trace.origin, trace.phase = node.origin, node.phase
                batch.new[node] = BATCHING[node.prim](batch, node, *node.args)
    return [batch.lifted(output) for output in outputs]


class Batch:
    def __init__(self, new: dict[Node, Any], size: Dim) -> None:
        self.new, self.size = new, size  # the batched form of each node that has one

    def lifted(self, node: Node) -> Node:
        """With the new axis, along which it repeats if it is not batched."""
        return self.new.get(node) or views.broadcast(node, (self.size, *node.shape))

    def given(self, node: Node) -> Node:
        """With the new axis only if it is batched."""
        return self.new.get(node) or node


def _in_a_loop(batch: Batch, node: Node, *args: Node) -> Any:
    stand_ins = {arg: placeholder_like(arg) for arg in args if arg in batch.new}
    one = node.rebuilt([stand_ins.get(arg, arg) for arg in args])
    items = {stand_in: batch.new[arg] for arg, stand_in in stand_ins.items()}
    if node.is_tuple:
        return loop({}, items, results_of(one), batch.size)
    return loop({}, items, [one], batch.size)[0]


# (batch, node, *its arguments) -> the node with a new first axis, or a list of such results
BATCHING: Rules[Callable[..., Any]] = Rules("batching", _in_a_loop, "a batch of it runs as a loop")
BATCHING.declines(Family.SOURCE, Family.OPAQUE)


@BATCHING.register(Family.POINTWISE, Family.MATRIX, Family.IDENTITY, Family.MARK, in_range)
def _alike(batch: Batch, node: Node, /, *args: Node, **changes: Any) -> Any:
    found = node.prim(*map(batch.lifted, args), **node.attrs | changes)
    return results_of(found) if node.is_tuple else found


@BATCHING.register(views.concat, cumsum, cumprod, argsort)
def _along_one_axis(batch: Batch, node: Node, *args: Node) -> Any:
    return _alike(batch, node, *args, axis=node.attrs["axis"] + 1)


@BATCHING.register(reduce)
def _reduce(batch: Batch, node: Node, x: Node) -> Any:
    return _alike(batch, node, x, axes=tuple(axis + 1 for axis in node.attrs["axes"]))


@BATCHING.register(views.reshape, missing)
def _reshape(batch: Batch, node: Node, *args: Node) -> Any:
    return _alike(batch, node, *args, shape=(batch.size, *node.shape))


@BATCHING.register(views.view, views.scatter_view)
def _view(batch: Batch, node: Node, x: Node) -> Any:
    walks = ((0, 1), *(walk and (walk[0] + 1, walk[1]) for walk in node.attrs["walks"]))
    starts, shape = (0, *node.attrs["starts"]), (batch.size, *node.shape)
    return _alike(batch, node, x, shape=shape, walks=walks, starts=starts)


@BATCHING.register(pick)
def _pick(batch: Batch, node: Node, results: Node) -> Any:
    return batch.new[results][node.attrs["index"]]


@BATCHING.register(after)
def _after(batch: Batch, node: Node, x: Node, *effects: Node) -> Node:
    return after(batch.lifted(x), *map(batch.given, effects))


@BATCHING.register(contract)
def _contract(batch: Batch, node: Node, a: Node, b: Node) -> Any:
    shared, inner = node.attrs["batch"], node.attrs["inner"]
    if b not in batch.new:
        rows = views.move_axis(batch.lifted(a), 0, shared)
        return views.move_axis(contract(rows, b, **node.attrs), shared, 0)
    if a not in batch.new:
        columns = views.move_axis(batch.lifted(b), 0, shared + inner)
        return views.move_axis(contract(a, columns, **node.attrs), a.ndim - inner, 0)
    return _alike(batch, node, a, b, batch=shared + 1)


@BATCHING.register(gather, scatter)
def _indexed(batch: Batch, node: Node, x: Node, indices: Node) -> Node:
    if indices not in batch.new:
        last = views.move_axis(batch.lifted(x), 0, -1)
        return views.move_axis(node.prim(last, indices, **node.attrs), -1, 0)
    if node.prim is gather and x not in batch.new:
        return gather(x, batch.new[indices])
    # The tables of the batch become one, in which each has its own stretch of rows.
    rows, *rest = (x if node.prim is gather else node).shape
    own = batch.new[indices]
    places = own + views.spread(iota(length=batch.size) * rows, own.shape, [0])
    if node.prim is gather:
        return gather(views.reshape(batch.new[x], shape=(batch.size * rows, *rest)), places)
    joined = scatter(batch.lifted(x), places, rows=batch.size * rows)
    return views.reshape(joined, shape=(batch.size, *node.shape))


@BATCHING.register(solve)
def _solve(batch: Batch, node: Node, a: Node, b: Node) -> Any:
    if a in batch.new:
        return _alike(batch, node, a, b)
    columns: Any = views.move_axis(batch.lifted(b), 0, -1)  # so that `a` is factorised once
    wide = views.reshape(columns, shape=(*b.shape[:-1], b.shape[-1] * batch.size))
    found = views.reshape(solve(a, wide, **node.attrs), shape=columns.shape)
    return views.move_axis(found, -1, 0)


@BATCHING.register(Family.LOOP)
def _loop(batch: Batch, node: Node, *args: Node) -> Any:
    gate = gate_of(node, args) if node.prim is scan else None
    if gate and (gate in batch.new or gate_kind(node) == "carry"):
        return _in_a_loop(batch, node, *args)  # each takes its own branch, and its own steps
    body = opened(node)
    moving = [*body.carries, *(param for param, arg in body.items.items() if arg in batch.new)]
    wide = {param: placeholder((batch.size, *param.shape), param.dtype) for param in moving}
    carries = {wide[param]: batch.lifted(arg) for param, arg in body.carries.items()}
    items = {
        wide.get(param, param): views.move_axis(batch.new[arg], 0, 1) if param in wide else arg
        for param, arg in body.items.items()
    }
    seeds = wide | {arg: batch.new[arg] for arg in body.invariants if arg in batch.new}
    found = body.close(carries, items, batched(body.results, seeds, batch.size))
    return [x if i < len(carries) else views.move_axis(x, 1, 0) for i, x in enumerate(found)]


def _mapped(
    function: Callable[..., Sequence[Node | None]],
    args: Sequence[Node | None],
    are_batched: Sequence[bool],
    size: Dim,
) -> list[Any]:
    """A function of single nodes, on arguments of which some are batched. None stays None."""
    single = [
        arg and placeholder(arg.shape[is_batched:], arg.dtype)
        for arg, is_batched in zip(args, are_batched, strict=True)
    ]
    each = [
        (x, arg, flag) for x, arg, flag in zip(single, args, are_batched, strict=True) if x and arg
    ]
    results = function(*single)
    found = batched(list(filter(None, results)), {x: arg for x, arg, flag in each if flag}, size)
    remaining = iter(substitute(found, {x: arg for x, arg, flag in each if not flag}))
    return [result and next(remaining) for result in results]


def _expanded(batch: Batch, node: Node, expansion: Callable[..., list[Node]]) -> list[Any]:
    are_batched = [arg in batch.new for arg in node.args]
    return _mapped(expansion, list(map(batch.given, node.args)), are_batched, batch.size)


@BATCHING.register(convolve)
def _convolve(batch: Batch, node: Node, *_: Node) -> Any:
    return _expanded(batch, node, lambda a, b: [as_contraction(a, b, **node.attrs)])[0]


@BATCHING.register(Family.COMPOSITE)
def _composite(batch: Batch, node: Node, *_: Node) -> Any:
    return _expanded(batch, node, lambda *args: node.attrs["fallback"].inline(args))


@BATCHING.register(custom_jvp)
def _custom_jvp(batch: Batch, node: Node, value: Node, *args: Node) -> Node:
    single, size, are_batched = node.attrs["rule"], batch.size, [x in batch.new for x in args]

    def rule(*nodes: Node | None) -> Any:
        return _mapped(lambda *xs: [single(*xs)], nodes, [True, *are_batched * 2], size)[0]

    attrs: dict[str, Any] = node.attrs | {"rule": rule}
    return custom_jvp(batch.lifted(value), *map(batch.given, args), **attrs)


@BATCHING.register(custom_transpose)
def _custom_transpose(batch: Batch, node: Node, *args: Node) -> Node:
    single, size = node.attrs["rule"], batch.size

    def rule(ct: Node, linear: Sequence[bool], *nodes: Node) -> list[Node | None]:
        given = [ct, *nodes]
        return _mapped(lambda ct, *xs: single(ct, linear, *xs), given, [True] * len(given), size)

    return custom_transpose(*map(batch.lifted, args), rule=rule)
