"""Whole Jacobians, from one direction that is batched."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.errors import GraphadError
from graphad.ir.dtypes import INT64
from graphad.ir.leaves import full, iota, placeholder, placeholder_like, zeros_like
from graphad.ir.node import Node, current, shape_of, size_of, substitute
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives import views
from graphad.ir.primitives.loops import loop
from graphad.ir.transforms import modes
from graphad.ir.transforms.batching import batched
from graphad.ir.transforms.custom_rules import lacks_a_rule
from graphad.ir.transforms.masking import linear_nodes
from graphad.ir.transforms.per_row import RowsMix, per_row

_MOST_ELEMENTS = 1 << 26  # in all the arrays of one batch of directions


def jacobian_blocks(outputs: Sequence[Node], anchors: Sequence[Node]) -> list[list[Node]]:
    """The Jacobian, in the mode with fewer directions unless a custom op lacks the rule for it."""
    is_forward = sum(map(size_of, anchors)) <= sum(map(size_of, outputs))
    rows = _in_mode(outputs, anchors, is_forward=is_forward)
    if lacks_a_rule([block for row in rows for block in row]):
        return _in_mode(outputs, anchors, is_forward=not is_forward)
    return rows


def _in_mode(
    outputs: Sequence[Node], anchors: Sequence[Node], *, is_forward: bool
) -> list[list[Node]]:
    sources, ends = (anchors, outputs) if is_forward else (outputs, anchors)
    seeds = [placeholder_like(source) for source in sources]
    if is_forward:
        found = modes.jvp(outputs, dict(zip(anchors, seeds, strict=True)))
    else:
        found = modes.vjp(outputs, seeds, anchors)
    nodes = [node or zeros_like(end) for node, end in zip(found, ends, strict=True)]
    stacks = None if is_forward else _row_by_row(nodes, seeds)
    stacks = stacks or for_each_unit(nodes, seeds)

    def block(output: int, anchor: int) -> Node:
        source, end = (anchor, output) if is_forward else (output, anchor)
        shape = outputs[output].shape + anchors[anchor].shape
        if 0 in shape:
            return full(value=0, shape=shape, dtype=ends[end].dtype)
        start = sum(map(size_of, seeds[:source]))
        part = views.narrow(stacks[end], 0, start, size_of(seeds[source]))
        return views.reshape(views.move_axis(part, 0, -1) if is_forward else part, shape=shape)

    return [[block(i, j) for j in range(len(anchors))] for i in range(len(outputs))]


def _row_by_row(outputs: Sequence[Node], seeds: Sequence[Node]) -> list[Node] | None:
    """What `for_each_unit` gives, with all the seed's rows in one pass, if they never mix."""
    seed = seeds[0]
    if len(seeds) > 1 or size_of(seed) < 2 or seed.shape[0] == 1 or current().masking:
        return None
    try:
        stacks = per_row(outputs, seed)
    except RowsMix:
        return None
    row = placeholder(seed.shape[1:], seed.dtype)
    units = for_each_unit(substitute(stacks, {seed: views.broadcast(row, seed.shape)}), [row])
    by_row = (views.move_axis(each, 0, 1) for each in units)
    return [views.reshape(x, shape=(size_of(seed), *shape_of(x)[2:])) for x in by_row]


def for_each_unit(outputs: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
    """The outputs, stacked for each way to put a single 1 among zeros in the placeholders."""
    if any(each.dtype.is_complex for each in (*outputs, *seeds)):
        raise GraphadError(
            "a Jacobian or a Hessian needs real numbers",
            "Take real and imag apart, or use jvp, vjp or hvp.",
        )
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
    units = placeholder((size,), INT64)
    all_units = views.reshape(iota(length=rounds * size), shape=(rounds, size))
    stacks = loop({}, {units: all_units}, for_units(units), rounds)
    joined = (views.reshape(x, shape=(rounds * size, *x.shape[2:])) for x in stacks)
    return [views.narrow(x, 0, 0, count) for x in joined]
