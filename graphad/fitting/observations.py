"""Which residuals are data, and which of those share one variance."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphad.fitting.masks import Measurements
from graphad.fitting.problem import Problem
from graphad.fitting.residuals import ResidualForm
from graphad.graph.lowering import Lowering
from graphad.ir.leaves import leaf
from graphad.ir.node import Array, Node, ancestors
from graphad.ir.primitives import pointwise as p
from graphad.model.stages import Outputs

MASKED, PENALTY = -1, -2


class Observations(NamedTuple):
    groups: Array  # for each residual: the number of its variance, or MASKED or PENALTY
    weights: Array


def observations(problem: Problem, x: Array) -> Observations:
    """Each term has its own variance, but for slices of one vector with the same weight."""

    def build(lowering: Lowering) -> Outputs:
        form = problem.residual_form(lowering)
        measured = [Measurements(block.residuals, form.varying) for block in form.blocks]
        nodes: list[Node] = []
        for block, each in zip(form.blocks, measured, strict=True):
            nodes += [block.weights, each.is_masked(), *itertools.chain(*block.terms)]
        counts = [len(block.terms) for block in form.blocks]
        return Outputs(nodes, aux=(counts, _roles(form, measured, list(problem.data))))

    found, (counts, roles) = problem.inspect(build, x)
    arrays, numbers = iter(found), dict[object, int]()
    groups, weights, masks = [], [], []
    for block, (count, role) in enumerate(zip(counts, roles, strict=True)):
        weight, is_masked, *terms = itertools.islice(arrays, 2 + 2 * count)
        group = np.full(weight.shape, PENALTY)
        for share, part in zip(terms[::2], terms[1::2], strict=True) if role != "penalty" else ():
            is_slice = weight.ndim == 1 and len(np.unique(share[share > 0])) == 1
            key = (block, share.max() if is_slice else object()) if role == "data" else role
            group[(group == PENALTY) & (part != 0)] = numbers.setdefault(key, len(numbers))
        groups.append(np.where(weight == 0, MASKED, group))
        weights.append(weight)
        masks.append(is_masked)
    joined, is_masked = np.concatenate(groups, None), np.concatenate(masks, None)
    if (is_masked & (joined >= 0)).any():  # one that follows the parameters counts all the same
        joined[is_masked & (abs(problem.residuals.jacobian(x)).sum(axis=1) == 0)] = MASKED
    return Observations(joined, np.concatenate(weights, None))


def _roles(form: ResidualForm, measured: Sequence[Measurements], inputs: list[str]) -> list[str]:
    """A penalty compares with no measurement, and reads less of the data than some other term."""

    def inputs_of(nodes: Sequence[Node]) -> set[str]:
        return {node.attrs["key"] for node in ancestors(nodes) if node.prim is leaf} & set(inputs)

    reads = [inputs_of([block.residuals]) for block in form.blocks]
    if not any(reads):  # the data are constants, or there are none
        sizes = [any(x.shape and not p.is_pointwise(x) for x in m.marks) for m in measured]
        return [("data" if size else "penalty") if any(sizes) else "pooled" for size in sizes]
    return [
        "penalty" if any(own < other for other in reads) and not inputs_of(m.marks) else "data"
        for own, m in zip(reads, measured, strict=True)
    ]
