"""From a traced DAG to a program: marks erased, loops merged and pruned, nodes in running order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphad.ir.dtypes import FLOAT32
from graphad.ir.function import Function
from graphad.ir.leaves import full, leaf, placeholder_like
from graphad.ir.node import (
    Node,
    ancestors,
    current,
    stamped,
    tracing,
)
from graphad.ir.primitives.loops import gate_of, groups, loop, scan
from graphad.ir.primitives.marks import pick
from graphad.ir.printing import listing
from graphad.ir.rules import Family

# Gives a replacement for a node that has just been built, or the node itself.
Rewrite = Callable[[Node], Node]


class Program(NamedTuple):
    """What a back end runs. The last results are new values for the inputs in `updated`."""

    function: Function
    updated: tuple[Node, ...] = ()
    is_masked: bool = False  # so that no method may spread an infinity, and raise the alarm for it

    def __str__(self) -> str:
        return listing(self.function)

    @property
    def keys(self) -> list[Any]:
        return [param.attrs["key"] for param in self.function.params]

    @property
    def updated_places(self) -> list[int]:
        """Of the updated inputs, among the arguments."""
        places = {param: place for place, param in enumerate(self.function.params)}
        return [places[leaf] for leaf in self.updated]


def finish(outputs: Sequence[Node], updates: Mapping[Node, Node] | None = None) -> Program:
    """The program that computes the outputs and then overwrites the leaves in `updates`."""
    updates = updates or {}
    with tracing(current().float):
        results = simplify([*outputs, *updates.values(), *updates], {})
    count = len(outputs) + len(updates)
    nodes = ancestors(results)
    function = Function([node for node in nodes if node.prim is leaf], results[:count])
    function.nodes = [node for node in nodes if node.prim is not leaf]
    return Program(function, tuple(results[count:]), bool(current().masking))


def rewritten(function: Function, rewrite: Rewrite) -> Function:
    """The function with each node, inside loops too, passed through `rewrite`."""
    with tracing(FLOAT32):  # rewrites work in the dtypes of the nodes that they are given
        same = {param: param for param in function.params}
        return Function(function.params, simplify(function.results, same, rewrite))


def simplify(
    roots: Sequence[Node], bound: Mapping[Node, Node], rewrite: Rewrite | None = None
) -> list[Node]:
    """Builds the roots again in the current trace, with `bound` in place of some leaves."""
    new: dict[Node, Any] = dict(bound)
    order = _running_order(roots)
    families = _loop_families(order)
    with stamped() as trace:
        for node in order:
            if node in new:
                continue
            args = [new.get(arg, arg) for arg in node.args]
            trace.origin, trace.phase = node.origin, node.phase
            if node.prim is scan:
                new |= _merged_loop(node, args, families[_family(node)], rewrite)
            elif node.prim.family is Family.COMPOSITE:
                params, results = node.attrs["fallback"].params, node.attrs["fallback"].results
                fallback = Function(
                    params, simplify(results, dict(zip(params, params, strict=True)))
                )
                new[node] = node.prim(*args, **{**node.attrs, "fallback": fallback})
            elif node.prim.is_mark:
                new[node] = args[0]
            elif node.prim.expand:
                stand_ins = [placeholder_like(arg) for arg in node.args]
                parts = node.prim.expand(node, stand_ins)
                new[node] = simplify(parts, dict(zip(stand_ins, args, strict=True)), rewrite)
            elif node.prim is pick and node.args[0].prim.expand:
                new[node] = new[node.args[0]][node.attrs["index"]]
            else:
                built = node.prim(*args, **node.attrs)
                new[node] = rewrite(built) if rewrite else built
    return [new[root] for root in roots]


def _needs(node: Node) -> Sequence[Node]:
    return node.args[:1] if node.prim.is_mark else node.args


def _running_order(roots: Sequence[Node]) -> list[Node]:
    """The order of tracing, except that partial derivatives wait until they are used.

    A measure follows its array at once, while that is in the cache, so that it keeps nothing alive.
    """
    order: dict[Node, None] = {}
    eager = [node for node in ancestors(roots, _needs) if node.phase != "partial"]
    times: dict[Node, int] = {}
    for node in (node for node in eager if node.phase == "measure"):
        made = (times.get(arg, arg.serial) for arg in node.args if arg.prim is not full)
        times[node] = max(made, default=node.serial)
    eager.sort(key=lambda node: times.get(node, node.serial))
    for node in (*eager, *roots):
        if waiting := [arg for arg in _needs(node) if arg not in order]:
            for each in ancestors(waiting, lambda each: () if each in order else _needs(each)):
                order[each] = None
        order[node] = None
    return list(order)


def _family(node: Node) -> tuple[object, ...]:
    """Scans with the same key differ only in what they stack."""
    course = (node.attrs[key] for key in ("length", "reverse", "gate"))
    return node.args, node.attrs["body"].params, _recurrence(node), *course


def _loop_families(nodes: Sequence[Node]) -> dict[object, list[Node]]:
    families: dict[object, list[Node]] = {}
    for node in nodes:
        if node.prim is pick and node.args[0].prim is scan:
            families.setdefault(_family(node.args[0]), []).append(node)
    return families


def _recurrence(node: Node) -> Sequence[Node]:
    body: Function = node.attrs["body"]
    return body.results[: node.attrs["carries"]]


def _merged_loop(
    node: Node, args: Sequence[Node], picks: Sequence[Node], rewrite: Rewrite | None
) -> dict[Node, Any]:
    """One loop that gives all the picks of a family, and computes nothing else."""
    params: Sequence[Node] = node.attrs["body"].params
    carries, items, invariants = groups(node, params)
    outside = dict(zip(params, args, strict=True))
    following = dict(zip(carries, _recurrence(node), strict=True))

    def source(each: Node) -> Node:
        index: int = each.attrs["index"]
        body: Function = each.args[0].attrs["body"]
        return body.params[index] if index < len(carries) else body.results[index]

    stacked = list({source(each): 0 for each in picks if each.attrs["index"] >= len(carries)})
    gate = gate_of(node, params)
    roots = [*map(source, picks), *([gate] if gate else [])]
    used = set(ancestors(roots, lambda n: [following[n]] if n in following else _needs(n)))
    kept = [carry for carry in carries if carry in used]
    bound = {param: outside[param] for param in invariants}
    for item in items:
        if outside[item].prim is full and not gate:  # what a gate keeps from running stays inside
            bound[item] = full(**{**outside[item].attrs, "shape": item.shape})
    moving = [item for item in items if item in used and item not in bound]
    bound |= {param: placeholder_like(param) for param in (*kept, *moving)}
    outputs = loop(
        {bound[carry]: outside[carry] for carry in kept},
        {bound[item]: outside[item] for item in moving},
        simplify([*(following[carry] for carry in kept), *stacked], bound, rewrite),
        node.attrs["length"],
        node.attrs["reverse"],
        gate and bound[gate],
    )
    finals = dict(zip(kept, outputs, strict=False))
    stacks = dict(zip(stacked, outputs[len(kept) :], strict=True))
    merged: dict[Node, Any] = {each.args[0]: None for each in picks}
    for each in picks:
        merged[each] = (finals if each.attrs["index"] < len(carries) else stacks)[source(each)]
    return merged
