"""A derivative in which what is discarded contributes nothing, even if it is infinite or NaN.

Beside each tangent or cotangent goes a mask of its live elements. An element dies where it is not
selected, or is multiplied by a zero that does not depend on the variable. Only non-finite numbers
in dead elements are replaced, so any other zero times infinity stays NaN.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphad.ir.dtypes import BOOL
from graphad.ir.leaves import placeholder, placeholder_like
from graphad.ir.node import (
    Node,
    ancestors,
    current,
    dependents,
    stamped,
)
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.loops import opened
from graphad.ir.primitives.marks import callback, cleaned, pick, results_of
from graphad.ir.rules import Family
from graphad.ir.transforms.dependence import Dependence, everywhere, paired, reached


class Guarded(NamedTuple):
    value: Node
    live: Node


def seeded(value: Node) -> Guarded:
    return Guarded(value, ~p.equal(value, 0))


def guarded(
    outputs: Sequence[Node],
    seeds: Mapping[Node, Guarded],
    dependence: Dependence,
    concerns: Mapping[Node, int] | None = None,
) -> list[Guarded]:
    """The outputs, which are linear in the keys of `seeds`, for those seeds.

    `concerns` has, for each node, the bits of the variables whose derivatives it serves.
    """
    new: dict[Node, Any] = dict(seeds)
    with stamped() as trace:
        for node in linear_nodes(outputs, seeds):
            if node not in new:
                trace.origin, trace.phase = node.origin, node.phase
                new[node] = _guarded(node, new, dependence, (concerns or {}).get(node, -1))
    return [new.get(output) or seeded(output) for output in outputs]


def linear_nodes(outputs: Sequence[Node], seeds: Mapping[Node, Any]) -> list[Node]:
    first = min((seed.serial for seed in seeds), default=0)
    nodes = ancestors(outputs, lambda n: n.args if n.serial > first and n not in seeds else ())
    linear = dependents(nodes, seeds)
    return [node for node in nodes if node in linear]


def is_open_tangent(nodes: Sequence[Node]) -> bool:
    """Whether one is a part of an outer derivative, made by a user's rule, and must stay linear."""
    seeds = current().open_tangents
    return bool(seeds and linear_nodes(nodes, dict.fromkeys(seeds)))


def _guarded(node: Node, new: Mapping[Node, Any], dependence: Dependence, concerns: int) -> Any:
    if node.prim is pick:
        return new[node.args[0]][node.attrs["index"]]
    if node.prim.family is Family.LOOP:
        return _through_body(node, new, dependence)

    values = {arg: new[arg].value if arg in new else arg for arg in node.args}
    masks = [new[arg].live if arg in new else None for arg in node.args]
    plain = node.rebuilt([values[arg] for arg in node.args])

    def is_firm_zero(arg: Node) -> Node:
        return everywhere(arg, False) if arg in new else dependence.is_firm_zero(arg, concerns)

    if node.is_tuple:
        return [_cleaned(y, reached(node, masks, is_firm_zero, y)) for y in results_of(plain)]
    if not node.is_float or node.prim is callback:  # a hook may revive any element
        return Guarded(plain, (masks[0] or everywhere(node, False)) | seeded(plain).live)
    if node.prim.family in (Family.MARK, Family.IDENTITY):
        return Guarded(plain, masks[0] or everywhere(node))
    live = reached(node, masks, is_firm_zero, node)
    if node.prim.family is Family.MOVE or node.prim in (
        p.add,
        p.subtract,
        p.negative,
        p.where,
        p.cast,
    ):
        return Guarded(plain, live)
    if plain.prim is p.divide:
        return Guarded(cleaned(_cleaned(plain, live).value, quotient(*plain.args)), live)
    if node.prim.family is not Family.PRODUCT:
        return _cleaned(plain, live)
    a, b = (values[arg] for arg in node.args)
    a_counts, b_counts = (m or ~is_firm_zero(x) for m, x in zip(masks, node.args, strict=True))
    a_faulty, b_faulty = ~p.is_finite(a), ~p.is_finite(b)
    is_spoilt = paired(node, a_faulty, b_counts) | paired(node, a_counts, b_faulty)
    sound = node.rebuilt([p.where(a_faulty, 0, a), p.where(b_faulty, 0, b)])
    return Guarded(cleaned(p.where(is_spoilt, plain, sound), plain), live)


def quotient(a: Node, b: Node) -> Node:
    """`a / b`, as a product where `a` is zero, so that its derivatives can discard with that."""
    return p.where(p.equal(a, 0), a * (1 / b), a / b)


def _cleaned(plain: Node, live: Node) -> Guarded:
    return Guarded(cleaned(p.where(live | p.is_finite(plain), plain, 0), plain), live)


def _through_body(node: Node, new: Mapping[Node, Any], dependence: Dependence) -> list[Guarded]:
    """The same loop, with a mask beside each carry, linear item and result."""
    body = opened(node)
    seeds = {arg: new[arg] for arg in body.invariants if arg in new}
    carries: dict[Node, Node] = {}
    items: dict[Node, Node] = {}
    for old, doubled in ((body.carries, carries), (body.items, items)):
        for param, arg in old.items():
            if old is body.items and (arg not in new or not arg.is_float):
                dependence.declare(param, arg)
                doubled[param] = new[arg].value if arg in new else arg
                continue
            seeds[param] = Guarded(placeholder_like(param), placeholder(param.shape, BOOL))
            doubled.update(zip(seeds[param], new.get(arg) or seeded(arg), strict=True))
    results = [each for pair in guarded(body.results, seeds, dependence) for each in pair]
    found = body.close(carries, items, results)
    return list(map(Guarded, found[::2], found[1::2]))
