"""The `scan` primitive: a loop that stays a loop under differentiation.

Its arguments are the first carries, the sequences and the invariants; its body maps carries, items
and invariants to the next carries and the items of the results. It gives the last carries and the
stacked results. One argument may be a gate, which decides which iterations run:

- a boolean item skips its iteration, which stacks zeros. A branch is such a scan of length 1.
- a boolean carry ends the loop. If that is to be differentiated, the next carry counts the steps.
- an integer invariant is the number of iterations to run, of the first ones.

With the last two, the stacks hold anything where nothing ran, so that only the steps cost time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.dtypes import BOOL, FLOAT64, INT64, TUPLE, DType
from graphad.ir.function import Function, closed
from graphad.ir.leaves import (
    as_node,
    iota,
    leaf,
    placeholder,
    placeholder_like,
    zeros_like,
)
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
from graphad.ir.primitives.pairs import from_pairs, to_pairs
from graphad.ir.primitives.pointwise import DEAR, cast, cost_of, floor_divide, is_pointwise
from graphad.ir.primitives.views import Walks, narrow, pad, reshape, view
from graphad.ir.rules import Family
from graphad.ir.sizes import Dim, Shape, is_below, product

_T = TypeVar("_T")
_FEW = 65  # elements, below which a loop may keep an array in registers
_MOST_TERMS = 1024  # that float32 adds up before its drift would show
MOST_STORED_BYTES, _LEAST_CHUNKED = 1 << 28, 9  # beyond both, a derivative runs the loop again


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
    not depend on a placeholder is computed once, outside. A gate is a placeholder or a count.
    """
    params = [*carries, *items]
    if any(each.dtype.is_complex for each in (*params, *results)):
        starts, sequences, pairs = in_pairs(carries, items, results)
        found = loop(starts, sequences, pairs, length, reverse, gate)
        return [from_pairs(x, like.dtype) for x, like in zip(found, results, strict=True)]
    body, outer = closed(params, results)
    if gate and gate not in params:
        body, outer = Function([*body.params, placeholder_like(gate)], body.results), [*outer, gate]
    node = scan(
        *(*carries.values(), *items.values(), *outer),
        body=body,
        carries=len(carries),
        items=len(items),
        length=length,
        reverse=reverse,
        gate=[*params, *outer].index(gate) if gate else None,
    )
    return results_of(node)


def in_pairs(
    carries: Mapping[Node, Node], items: Mapping[Node, Node], results: Sequence[Node]
) -> tuple[dict[Node, Node], dict[Node, Node], list[Node]]:
    """An open body, with real arrays in place of complex ones."""
    params = [x for x in (*carries, *items) if x.dtype.is_complex]
    real = {x: placeholder((*x.shape, 2), x.dtype.real) for x in params}
    starts, sequences = (
        {real.get(x, x): to_pairs(y) for x, y in each.items()} for each in (carries, items)
    )
    joined = substitute(results, {x: from_pairs(pairs, x.dtype) for x, pairs in real.items()})
    return starts, sequences, list(map(to_pairs, joined))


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


def gate_kind(node: Node) -> str:
    """One of "carry", "item" and "count", or empty if it has no gate."""
    kinds = groups(node, range(len(node.args)))
    names = zip(("carry", "item", "count"), kinds, strict=True)
    return next((name for name, places in names if node.attrs["gate"] in places), "")


def _last_item(node: Node, shape: Shape, walks: Walks, starts: Shape) -> Node | None:
    """A view of the last item of a stacked carry, as one of the carry, so that none is stored."""
    looped, index = node.args[0], node.attrs["index"]
    if looped.prim is not scan or looped.attrs["gate"] is not None or looped.attrs["reverse"]:
        return None
    count, results, length = looped.attrs["carries"], looped.attrs["body"].results, node.shape[:1]
    if index < count or results[index] not in results[:count] or not isinstance(length[0], int):
        return None
    if starts[0] != length[0] - 1 or any(walk and walk[0] == 0 for walk in walks):
        return None
    last = results_of(looped)[results.index(results[index])]
    inner = tuple(walk and (walk[0] - 1, walk[1]) for walk in walks)
    return view(last, shape=shape, walks=inner, starts=starts[1:])


pick.viewed = _last_item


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
    close = functools.partial(node.prim.close, node, [*params, *invariants])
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
    if gate is not None and gate >= carries + items:
        length, gate = min(length, int(args[gate])), None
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


def _is_excerpt(node: Node) -> bool:
    """Whether it is far smaller than its first argument, which then need not be stored for it."""
    is_move = node.prim.family is Family.MOVE
    return is_move and is_below(4 * product(node.shape) + 64, product(node.args[0].shape))


def _is_small_and_dear(node: Node) -> bool:
    """Such as `tanh` of a few numbers, which takes far longer than storing and loading them."""
    is_dear = is_pointwise(node) and cost_of(node.prim.name) == DEAR
    return is_dear and is_below(product(node.shape), _FEW)


def _is_of_open_length(node: Node) -> bool:
    """A stack, or its loop, with room for far more steps than may run."""
    looped = node.args[0] if node.prim is pick else node
    is_open = looped.prim is scan and gate_kind(looped) in ("carry", "count")
    return is_open and (node is looped or node.attrs["index"] >= looped.attrs["carries"])


def residuals(
    tangents: Sequence[Node], seeds: Iterable[Node], carries: Sequence[Node], items: Sequence[Node]
) -> list[Node]:
    """Of what the tangents compute from the inputs, the values better stored than recomputed."""
    nodes = ancestors(tangents)
    plain = dependents(nodes, [*carries, *items]) - dependents(nodes, seeds)
    plain -= dependents(nodes, [node for node in nodes if node.prim is remat])
    stored = {node for node in plain if node.prim.is_costly or node.prim in (pick, leaf)}
    stored |= set(filter(_is_small_and_dear, plain))
    stored = {node for node in stored if not _is_of_open_length(node)}
    moving = dependents(nodes, carries)
    stored |= {node for node in plain if _is_excerpt(node) and node.args[0] in moving}
    used = ancestors(tangents, lambda node: () if node in stored else node.args)
    return [node for node in used if node in stored]


def _count(node: Node) -> Node | None:
    """How many of its iterations run, unless all do or some are skipped."""
    kind, gate = gate_kind(node), node.attrs["gate"]
    if kind == "carry":
        return results_of(node)[int(gate) + 1]
    return node.args[int(gate)] if kind == "count" else None


def _is_too_long(node: Node, stored: Sequence[Node]) -> bool:
    """Whether the values that its derivative needs are better computed again than all stored."""
    sizes = (product(each.shape) * each.dtype.itemsize for each in stored if not each.is_tuple)
    length, size = node.attrs["length"], sum(sizes)
    is_large = is_below(MOST_STORED_BYTES, length * size)
    return is_large and length >= _LEAST_CHUNKED and gate_kind(node) != "item"


def _in_chunks(node: Node, count: Node | None) -> Function:
    """The loop as one over chunks, each of which runs again, so a root of its length is stored."""
    params = [placeholder_like(arg) for arg in (*node.args, *([count] if count else []))]
    body: Function = node.attrs["body"]
    starts, sequences, invariants = groups(node, params[: len(node.args)])
    length, reverse, key = node.attrs["length"], node.attrs["reverse"], object()
    size = math.isqrt(length)
    chunks = -(-length // size)

    def chunked(x: Node) -> Node:
        x = pad(x, [(0, chunks * size - length), *[(0, 0)] * (x.ndim - 1)])
        return reshape(x, shape=(chunks, size, *x.shape[1:]))

    carries = {placeholder_like(start): start for start in starts}
    blocks = {placeholder((size, *x.shape[1:]), x.dtype): chunked(x) for x in sequences}
    first, steps = placeholder((), INT64), params[-1] if count else as_node(length)
    inner = [placeholder_like(x) for x in body.params[: len(starts) + len(sequences)]]
    again = [remat(x, key=key) for x in (*carries, *blocks)]
    given = list(zip(inner, again, strict=True))
    results = loop(
        dict(given[: len(starts)]),
        dict(given[len(starts) :]),
        body.inline([*inner, *invariants]),
        size,
        reverse,
        steps - first if count or length % size else None,
    )
    used = floor_divide(steps + (size - 1), size) if count else None
    found = loop(
        carries, blocks | {first: iota(length=chunks) * size}, results, chunks, reverse, used
    )
    stacks = (reshape(x, shape=(chunks * size, *x.shape[2:])) for x in found[len(starts) :])
    return Function(params, [*found[: len(starts)], *(narrow(x, 0, 0, length) for x in stacks)])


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

    stored = residuals(results, seeds.values(), carries, items)
    count = _count(node)
    if _is_too_long(node, [each for each in stored if each not in items]):
        extra = [count] if count else []
        return _in_chunks(node, count).jvp([*node.args, *extra], [*tangents, *[None] * len(extra)])
    gate = None if count else gate_of(node, body.params)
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
        recalled[gate] if gate else count,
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
        _count(node) or gate_of(node, body.params),
    )
    by_param = dict(zip([*carries, *sums, *stacked], outputs, strict=True))
    by_param |= {param: cast(by_param[param], dtype=param.dtype) for param in sums}
    return [by_param.get(param) for param in body.params]
