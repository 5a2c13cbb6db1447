"""Forward and reverse mode as callers get them: tested, and masked if the trace asks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from graphad.ir.autodiff import pull_back, push_forward
from graphad.ir.leaves import placeholder_like
from graphad.ir.node import Masking, Node, add_terms, ancestors, current, size_of, stamped
from graphad.ir.primitives.assertions import tested
from graphad.ir.transforms.dependence import Dependence
from graphad.ir.transforms.masking import guarded, is_open_tangent, linear_nodes, seeded

_MOST_SEPARATE_WORK = 10**8  # elements, over all the passes, with a node as at least a thousand


def jvp(outputs: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node | None]:
    """The tangent of each output, or None where it does not depend on the nodes that have one."""
    masking = _masking(tangents.values())
    if masking is Masking.PER_VARIABLE and _are_separable(outputs, len(tangents)):
        parts = [jvp(outputs, {node: tangent}) for node, tangent in tangents.items()]
        return _tested(map(add_terms, zip(*parts, strict=True)), masking)
    stand_ins = {n: placeholder_like(n) for n in tangents} if masking else tangents
    with stamped(phase="tangent", tapping=False, is_reversing=False):
        found = push_forward(outputs, stand_ins)
    if masking:
        seeds = {stand_ins[node]: tangent for node, tangent in tangents.items()}
        found = _guarded(found, seeds, list(tangents), is_reversed=False)
    return _tested(found, masking)


def vjp(
    outputs: Sequence[Node], cotangents: Sequence[Node], wrt: Sequence[Node], tapping: bool = False
) -> list[Node | None]:
    """The cotangent of each node in `wrt`, or None where the outputs do not depend on it."""
    masking = _masking(cotangents)
    if masking is Masking.PER_VARIABLE and not tapping and _are_separable(outputs, len(wrt)):
        return [vjp(outputs, cotangents, [node])[0] for node in wrt]
    with stamped(phase="partial", tapping=tapping, is_reversing=True):
        stand_ins = {node: placeholder_like(node) for node in wrt}
        tangents = push_forward(outputs, stand_ins)
    seeds = [placeholder_like(each) for each in cotangents] if masking else cotangents
    found = pull_back(zip(tangents, seeds, strict=True), [stand_ins[node] for node in wrt])
    if masking:
        found = _guarded(found, dict(zip(seeds, cotangents, strict=True)), wrt, is_reversed=True)
    return _tested(found, masking)


def _masking(seeds: Iterable[Node]) -> Masking | None:
    """None for a part of an outer derivative, made by a user's rule: the whole is guarded."""
    return None if is_open_tangent(list(seeds)) else current().masking


def _are_separable(outputs: Sequence[Node], count: int) -> bool:
    work = sum(max(size_of(node), 1000) for node in ancestors(outputs))
    return count > 1 and count * work <= _MOST_SEPARATE_WORK


def _tested(found: Iterable[Node | None], masking: Masking | None) -> list[Node | None]:
    # What a rule takes for its own use may be discarded later, and matters only if it is not.
    is_wanted = masking is Masking.PLAIN or (masking is not None and not current().open_tangents)
    results = []
    with stamped() as trace:
        for node in found:
            trace.phase = node.phase if node else trace.phase
            results.append(tested(node) if node and is_wanted else node)
    return results


def _guarded(
    found: Sequence[Node | None],
    seeds: Mapping[Node, Node],
    variables: Sequence[Node],
    *,
    is_reversed: bool,
) -> list[Node | None]:
    outputs = list(filter(None, found))
    concerns: defaultdict[Node, int] = defaultdict(int)
    for i, node in enumerate(found if is_reversed else seeds):
        if node:
            concerns[node] |= 1 << i
    for node in linear_nodes(outputs, seeds)[:: -1 if is_reversed else 1]:
        for arg in node.args:
            later, earlier = (arg, node) if is_reversed else (node, arg)
            concerns[later] |= concerns[earlier]
    given = {stand_in: seeded(seed) for stand_in, seed in seeds.items()}
    results = guarded(outputs, given, Dependence(variables), concerns)
    values = {output: result.value for output, result in zip(outputs, results, strict=True)}
    return [node and values[node] for node in found]
