"""Which residuals are data, and which of those share one scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphad.fitting.masks import Measured
from graphad.fitting.problem import Problem
from graphad.fitting.terms import Terms
from graphad.graph.lowering import Lowering
from graphad.ir.leaves import leaf
from graphad.ir.node import Array, Node, ancestors
from graphad.ir.primitives import pointwise as p
from graphad.model.stages import Outputs

MASKED, PENALTY = -1, -2


class Observations(NamedTuple):
    groups: Array  # for each residual: the number of its scatter, or MASKED or PENALTY
    weights: Array


def observations(problem: Problem, x: Array) -> Observations:
    """Each term has its own scatter, but for stretches of one vector with the same weight."""

    def build(lowering: Lowering) -> Outputs:
        terms = problem.terms(lowering)
        measured = [Measured(source.residuals, terms.varying) for source in terms.sources]
        arrays: list[Node] = []
        for source, each in zip(terms.sources, measured, strict=True):
            arrays += [source.weights, each.is_masked(), *source.shares, *source.parts]
        counts = [len(source.shares) for source in terms.sources]
        return Outputs(arrays, aux=(counts, _roles(terms, measured, list(problem.data))))

    found, (counts, roles) = problem.inspect(build, x)
    arrays, numbers = iter(found), dict[object, int]()
    groups, weights, masks = [], [], []
    for source, (count, role) in enumerate(zip(counts, roles, strict=True)):
        own = [next(arrays) for _ in range(2 + 2 * count)]
        weight, is_masked, *rest = (each.ravel() for each in own)
        group = np.full(weight.shape, PENALTY)
        for share, part in (
            zip(rest[:count], rest[count:], strict=True) if role != "penalty" else ()
        ):
            is_stretch = own[0].ndim == 1 and len(np.unique(share[share > 0])) == 1
            key = (source, share.max() if is_stretch else object()) if role == "data" else role
            group[(group == PENALTY) & (part != 0)] = numbers.setdefault(key, len(numbers))
        groups.append(np.where(weight == 0, MASKED, group))
        weights.append(weight)
        masks.append(is_masked)
    joined, is_masked = np.concatenate(groups), np.concatenate(masks)
    if (is_masked & (joined >= 0)).any():  # one that follows the parameters counts all the same
        joined[is_masked & (abs(problem.jacobian(x)).sum(axis=1) == 0)] = MASKED
    return Observations(joined, np.concatenate(weights))


def _roles(terms: Terms, measured: Sequence[Measured], inputs: Sequence[str]) -> list[str]:
    """A penalty compares with no measurement, and reads less of the data than some other term."""

    def inputs_of(nodes: Sequence[Node]) -> set[str]:
        return {node.attrs["key"] for node in ancestors(nodes) if node.prim is leaf} & set(inputs)

    reads = [inputs_of([source.residuals]) for source in terms.sources]
    if not any(reads):  # the data are constants, or there are none
        sizes = [any(x.shape and not p.is_pointwise(x) for x in m.measurements) for m in measured]
        return [("data" if size else "penalty") if any(sizes) else "pooled" for size in sizes]
    return [
        "penalty"
        if any(own < other for other in reads) and not inputs_of(m.measurements)
        else "data"
        for own, m in zip(reads, measured, strict=True)
    ]
