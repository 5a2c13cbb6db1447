"""The `scan` primitive: a loop that stays a loop under differentiation.

Its arguments are the first carries, the sequences and the invariants; its body maps carries, items
and invariants to the next carries and the items of the results. It gives the last carries and the
stacked results. An iteration whose gate, one of the carries or items, is false passes the carries
on and stacks zeros; so a branch is a scan of one iteration, and a loop can end early.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.dtypes import BOOL, FLOAT64, TUPLE, DType
from graphad.ir.function import Function, closed
from graphad.ir.leaves import leaf, placeholder, placeholder_like, zeros_like
from graphad.ir.node import (
    EVALUATE,
    JVP,
    TRANSPOSE,
    Node,
    ancestors,
    dependents,
    primitive,
    substitute,
)
from graphad.ir.primitives.marks import pick, remat, results_of
from graphad.ir.primitives.pointwise import cast
from graphad.ir.primitives.views import reshape
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape, is_below

_T = TypeVar("_T")
_MOST_TERMS = 1024  # that float32 adds up before its drift would show


@primitive(Family.LOOP)
def scan(
    *args: Node,
    body: Function,
    carries: int,
    items: int,
    length: Dim,
    reverse: bool,
    gate: int | None,
) -> Node:
    counts = {"carries": carries, "items": items, "length": length}
    return scan.node(args, (), TUPLE, body=body, **counts, reverse=reverse, gate=gate)


def groups(node: Node, values: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
    """Splits one value for each argument of a scan into carries, items and invariants."""
    first, second = node.attrs["carries"], node.attrs["carries"] + node.attrs["items"]
    return values[:first], values[first:second], values[second:]


def _types(node: Node) -> list[tuple[Shape, DType]]:
    carries, length = node.attrs["carries"], node.attrs["length"]
    results = enumerate(node.attrs["body"].results)
    return [((length,) * (i >= carries) + result.shape, result.dtype) for i, result in results]


scan.types = _types


def loop(
    carries: Mapping[Node, Node],
    items: Mapping[Node, Node],
    results: Sequence[Node],
    length: Dim,
    reverse: bool = False,
    gate: Node | None = None,
) -> list[Node]:
    """Scans an open body: `results` (next carries first) in terms of placeholders and outer nodes.

    `carries` maps placeholders to first values and `items` maps them to sequences. Whatever does
    not depend on a placeholder is computed once, outside.
    """
    params = [*carries, *items]
    body, outer = closed(params, results)
    node = scan(
        *(*carries.values(), *items.values(), *outer),
        body=body,
        carries=len(carries),
        items=len(items),
        length=length,
        reverse=reverse,
        gate=params.index(gate) if gate else None,
    )
    return results_of(node)


def only_if(condition: Node, function: Function, args: Sequence[Node]) -> list[Node]:
    """The function's results if the condition holds. Otherwise it does not run, and gives zeros."""
    gate = placeholder((), BOOL)
    given = zip([gate, *function.params], [condition, *args], strict=True)
    items = {param: reshape(arg, shape=(1, *param.shape)) for param, arg in given}
    stacks = loop({}, items, function.results, 1, gate=gate)
    return [reshape(each, shape=each.shape[1:]) for each in stacks]


def gate_of(node: Node, params: Sequence[_T]) -> _T | None:
    index: int | None = node.attrs["gate"]
    return None if index is None else params[index]


class Opened(NamedTuple):
    """A body on fresh placeholders and the outer nodes, for a transform to close again."""

    carries: dict[Node, Node]
    items: dict[Node, Node]
    invariants: Sequence[Node]
    results: list[Node]
    close: Callable[[Mapping[Node, Node], Mapping[Node, Node], Sequence[Node]], list[Node]]


def opened(node: Node) -> Opened:
    body: Function = node.attrs["body"]
    count, end = node.attrs["carries"], node.attrs["carries"] + node.attrs.get("items", 0)
    params = [placeholder_like(param) for param in body.params[:end]]
    pairs, invariants = list(zip(params, node.args, strict=False)), node.args[end:]
    close = functools.partial(node.prim.close, node, params)
    results = body.inline([*params, *invariants])
    return Opened(dict(pairs[:count]), dict(pairs[count:]), invariants, results, close)


scan.close = lambda node, params, carries, items, results: loop(
    carries, items, results, node.attrs["length"], node.attrs["reverse"], gate_of(node, params)
)


@EVALUATE.register(scan)
def _(
    *args: Any,
    body: Function,
    carries: int,
    items: int,
    length: int,
    reverse: bool,
    gate: int | None,
) -> list[Any]:
    state, sequences = args[:carries], args[carries : carries + items]
    types: list[Any] = [((length, *each.shape), each.dtype) for each in body.results[carries:]]
    stacks = [np.zeros(*type) for type in types]
    for step in range(length)[:: -1 if reverse else 1]:
        given = (*state, *(each[step] for each in sequences), *args[carries + items :])
        if gate is not None and not given[gate]:
            if gate < carries:
                break
            continue
        values = body(*given)
        state = tuple(values[:carries])
        for stack, value in zip(stacks, values[carries:], strict=True):
            stack[step] = value
    return [*state, *stacks]


def residuals(
    tangents: Sequence[Node], seeds: Iterable[Node], inputs: Iterable[Node]
) -> list[Node]:
    """Of what the tangents compute from the inputs, the values better stored than recomputed."""
    nodes = ancestors(tangents)
    plain = dependents(nodes, inputs) - dependents(nodes, seeds)
    plain -= dependents(nodes, [node for node in nodes if node.prim is remat])
    stored = {node for node in plain if node.prim.is_costly or node.prim in (pick, leaf)}
    used = ancestors(tangents, lambda node: () if node in stored else node.args)
    return [node for node in used if node in stored]


@JVP.register(scan)
def _(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    """A second scan, linear in the tangents, over values that the first one stores."""
    body: Function = node.attrs["body"]
    carries, items, invariants = groups(node, body.params)
    outside = dict(zip(body.params, node.args, strict=True))
    given = {param: t for param, t in zip(body.params, tangents, strict=True) if t}

    seeds = {param: placeholder_like(param) for param in given}
    while True:  # a carry that starts without a tangent may gain one
        pushed = push_forward(body.results, seeds)
        gained = [c for c, t in zip(carries, pushed, strict=False) if t and c not in seeds]
        if not gained:
            break
        seeds |= {carry: placeholder_like(carry) for carry in gained}
    moving = [i for i, carry in enumerate(carries) if carry in seeds]
    live = moving + [i for i in range(len(carries), len(pushed)) if pushed[i]]
    results = [pushed[i] or zeros_like(body.results[i]) for i in live]

    stored = residuals(results, seeds.values(), [*carries, *items])
    gate = gate_of(node, body.params)
    stored += [gate] if gate and gate not in stored else []
    new = [each for each in stored if each not in items]
    # This differs from `node` only in its results, so the two become one loop in a program.
    storing = scan(
        *node.args, **{**node.attrs, "body": Function(body.params, [*body.results, *new])}
    )
    sequences = {**outside, **dict(zip(new, results_of(storing)[len(pushed) :], strict=True))}

    recalled = {each: placeholder_like(each) for each in stored}
    fixed = {param: outside[param] for param in invariants}
    fixed |= {seeds[param]: given[param] for param in invariants if param in given}
    outputs = loop(
        {seeds[c]: given.get(c) or zeros_like(c) for c in carries if c in seeds},
        {seeds[item]: given[item] for item in items if item in given}
        | {recalled[each]: sequences[each] for each in stored},
        substitute(results, recalled | fixed),
        node.attrs["length"],
        node.attrs["reverse"],
        gate and recalled[gate],
    )
    by_index = dict(zip(live, outputs, strict=True))
    return [by_index.get(index) for index in range(len(pushed))]


@TRANSPOSE.register(scan)
def _(node: Node, cotangents: Mapping[int, Node], linear: Sequence[bool]) -> list[Node | None]:
    """The same loop run backwards, with one more carry for each invariant's running sum."""
    body: Function = node.attrs["body"]
    carries, items, invariants = groups(node, body.params)
    outside = dict(zip(body.params, node.args, strict=True))
    is_linear = dict(zip(body.params, linear, strict=True))

    incoming = {
        i: placeholder_like(result)
        for i, result in enumerate(body.results)
        if i < len(carries) or i in cotangents
    }
    leaves = [param for param in body.params if param in carries or is_linear[param]]
    pulled = pull_back([(body.results[i], ct) for i, ct in incoming.items()], leaves)
    shares = {leaf: ct for leaf, ct in zip(leaves, pulled, strict=True) if ct}
    is_long = is_below(_MOST_TERMS, node.attrs["length"])
    sums = {
        param: placeholder(param.shape, FLOAT64 if is_long else param.dtype)
        for param in invariants
        if param in shares
    }
    stacked = [item for item in items if item in shares]

    results = [shares.get(carry) or zeros_like(carry) for carry in carries]
    results += [so_far + shares[param] for param, so_far in sums.items()]
    results += [shares[item] for item in stacked]
    outputs = loop(
        {incoming[i]: cotangents.get(i) or zeros_like(c) for i, c in enumerate(carries)}
        | {so_far: zeros_like(so_far) for so_far in sums.values()},
        {ct: cotangents[i] for i, ct in incoming.items() if i >= len(carries)}
        | {item: outside[item] for item in items if not is_linear[item]},
        substitute(
            results, {param: outside[param] for param in invariants if not is_linear[param]}
        ),
        node.attrs["length"],
        not node.attrs["reverse"],
        gate_of(node, body.params),
    )
    by_param = dict(zip([*carries, *sums, *stacked], outputs, strict=True))
    by_param |= {param: cast(by_param[param], dtype=param.dtype) for param in sums}
    return [by_param.get(param) for param in body.params]
