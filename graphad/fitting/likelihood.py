"""By what a loss that is a mean has divided the negative log-likelihood of all the data."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from graphad.errors import GraphadError
from graphad.fitting.problem import Problem
from graphad.fitting.residuals import is_linear, varying_in
from graphad.graph.lowering import Lowering
from graphad.ir.leaves import full, leaf
from graphad.ir.node import Node, ancestors, dependents, shape_of, size_of
from graphad.ir.primitives import pointwise as p
from graphad.ir.primitives.marks import mark
from graphad.ir.primitives.reductions import reduce
from graphad.ir.primitives.views import view
from graphad.model.stages import Outputs


def divisors(problem: Problem, likelihood: str, *, of_sums: bool = True) -> tuple[set[float], bool]:
    """The counts by which the terms with data are divided, and whether a factor undoes that.

    `of_sums` looks further if the loss reads only sums of the data, as `k * mean(t) - log(k)` does.
    """

    def build(lowering: Lowering) -> Outputs:
        loss = lowering.values[problem.loss]
        varying = varying_in(loss, problem.anchors(lowering))
        chains, factors = _means(loss, varying, problem.data, likelihood)
        if of_sums and not chains:
            varying = varying_in(loss, [*problem.anchors(lowering), *_inputs(loss, problem.data)])
            chains, factors = _means(loss, varying, problem.data, likelihood)
        nodes = list(dict.fromkeys(node for chain in chains for node in chain))
        places = [[nodes.index(node) for node in chain] for chain in chains]
        return Outputs([*nodes, *factors], aux=(places, len(nodes)))

    arrays, (chains, count) = problem.inspect(build, problem.start)
    # A count that differs from row to row divides the whole by no one number.
    sizes = [np.unique(array) for array in arrays[:count]]
    counts = {math.prod(sizes[i][j] for i in chain) for chain in chains for j in (0, -1)}
    return counts, any({abs(x.item()), 2 * abs(x.item())} & (counts - {1}) for x in arrays[count:])


def loss_divisor(problem: Problem, likelihood: str) -> float:
    """It is an error if the loss is not what `likelihood` says."""
    counts, is_undone = divisors(problem, likelihood)
    location = problem.loss.location
    if likelihood == "sum" and min(counts, default=1) > 1 and not is_undone:
        message = f"`likelihood` is sum, but the loss is a mean of {max(counts):,.0f} terms"
        raise GraphadError(message, "Say `likelihood: mean`, or write the loss as a sum.", location)
    if likelihood == "mean" and (is_undone or max(counts, default=1) == 1):
        message = "`likelihood` is mean, but the loss is no mean that graphad can find"
        hint = "Write it with `mean`; or as the whole sum, with `likelihood: sum`."
        raise GraphadError(message, hint, location)
    if likelihood == "mean" and len(counts) > 1:
        raise GraphadError(
            f"the loss takes means of {min(counts):,.0f} and of {max(counts):,.0f} terms, so it is "
            "no multiple of a log-likelihood",
            "Write them as sums, and say `likelihood: sum`.",
            location,
        )
    return float(counts.pop()) if likelihood == "mean" else 1


def _means(
    loss: Node, varying: set[Node], data: Collection[str], likelihood: str
) -> tuple[set[tuple[Node, ...]], list[Node]]:
    """The counts on each path down from the loss, and the fixed factors outside all means.

    A path leads through single numbers and through what is linear, to the data that are added up.
    """

    def below(node: Node) -> Sequence[Node]:
        is_open = is_linear(node, varying) or all(size_of(arg) == 1 for arg in node.args)
        return [arg for arg in node.args if is_open and arg in varying and not arg.is_tuple]

    paths: dict[Node, set[tuple[Node, ...]]] = {loss: {()}}
    of_data = dependents(ancestors([loss]), _inputs(loss, data))
    chains: set[tuple[Node, ...]] = set()
    factors = []
    for node in reversed(ancestors([loss], below)):
        here = paths[node]
        if _is_mean(node, varying, likelihood):
            here = {(*path, node.args[1]) for path in here}
        elif node.prim is p.multiply and () in here and size_of(node) == 1:
            factors += [arg for arg in node.args if arg not in varying]
        for arg in below(node):
            paths.setdefault(arg, set()).update(here)
        if not below(node) and size_of(node) > 1 and (node in of_data or not data):
            chains |= here
    return chains, factors


def _inputs(loss: Node, data: Collection[str]) -> list[Node]:
    return [x for x in ancestors([loss]) if x.prim is leaf and x.attrs["key"] in data]


def _is_mean(node: Node, varying: set[Node], likelihood: str) -> bool:
    """Whether it divides a sum by the number of its terms, or by a sum over a mask."""
    if node.prim is not p.divide or node.args[1] in varying:
        return False
    sums = _sums(node.args[0])
    if node.args[1].prim is not full:
        return bool(sums and _sums(node.args[1]))
    lengths = [shape_of(each.args[0])[axis] for each in sums for axis in each.attrs["axes"]]
    counts = {math.prod(lengths[:end]) for end in range(1, len(lengths) + 1)}
    is_written = node.origin is not None and node.origin.op == "divide"
    if is_written and likelihood == "sum":  # a variance may happen to equal the count
        return False
    return node.args[1].attrs["value"] in counts - ({2} if is_written else set())


def _sums(node: Node) -> list[Node]:
    """The sums that it is, one inside the other, but for signs and changes of shape or dtype."""
    found = []
    while node.attrs.get("kind") == "sum" or node.prim in (p.negative, view, p.cast, mark):
        found += [node] if node.prim is reduce else []
        node = node.args[0]
    return found
