"""What a model can compute. Each function says what to lower, what to watch and what to build."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from graphad.errors import GraphadError
from graphad.graph.graph import Graph, require_scalar
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.values import mapped
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import FLOAT64, dtype_of
from graphad.ir.leaves import full, full_like, leaf
from graphad.ir.node import Node, size_of, stamped, substitute
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.pointwise import is_nan, promote, where
from graphad.ir.primitives.views import concat, narrow, reshape
from graphad.model import gradients
from graphad.model.hooks import HookShape, hooked
from graphad.model.stages import Computation, Outputs

VECTOR = "the vector"


def values(graph: Graph, outputs: Sequence[str] | None, hooks: Sequence[HookShape]) -> Computation:
    """`aux`: for each path, the index of its array, or a tuple of them."""
    paths: list[str] = []
    for path in graph.outputs if outputs is None else outputs:
        paths += (
            gradients.matching(path, graph.vertices, "vertex")
            if gradients.is_glob(path) and path not in graph.aliases
            else [path]
        )
    wanted = dict.fromkeys(graph[path] for path in paths)

    def build(lowering: Lowering) -> Outputs:
        nodes: list[Node] = []

        def place(node: Node) -> int:
            nodes.append(node)
            return len(nodes) - 1

        losses = [_not_nan(lowering.values[v]) for v in wanted if v.name == graph.loss]
        aux = {v.name: mapped(lowering.values[v], place) for v in wanted}
        return Outputs(nodes, losses, aux=aux)

    forward, _, measures = hooked(graph, hooks)
    return Computation(
        list(wanted), Watch(wanted, forward_hooks=forward, measures=measures), build, True
    )


def _not_nan(loss: Node) -> Node:
    """An infinite loss may be the right outputs, but NaN never is."""
    return tested(where(is_nan(loss), loss, 0))


def scalar(graph: Graph, of: Sequence[str] | None) -> Vertex:
    """The vertex `of`, or else the loss."""
    if of is None and graph.loss is None:
        raise GraphadError(
            "the graph has no loss to differentiate",
            "Name one with `loss:` in the spec or loss= in ga.Graph, or pass of='vertex'.",
        )
    if of is not None and len(of) != 1:
        raise GraphadError(f"'of' names one vertex, not {len(of)}")
    vertex = graph[of[0] if of else str(graph.loss)]
    require_scalar(vertex, "the vertex to differentiate")
    if vertex.region is not None:
        raise GraphadError(f"'{vertex.name}' is inside a loop or branch, so it is not one number")
    return vertex


def value_and_gradients(
    graph: Graph,
    of: Sequence[str] | None,
    wrt: Sequence[str] | None,
    hooks: Sequence[HookShape],
    moves_statistics: bool = False,
) -> Computation:
    """The gradients and then the value. `aux`: the gradients' paths, and a warning about zeros."""
    target, variables = scalar(graph, of), gradients.variables(graph, wrt)

    def build(lowering: Lowering) -> Outputs:
        value = lowering.values[target]
        checked = _not_nan(value)
        outputs = gradient_outputs(lowering, target, full_like(value, 1), variables)
        with stamped(phase="update", origin=None):
            updates = lowering.blended() if moves_statistics else {}
        return replace(outputs, effects=[checked, *outputs.effects], updates=updates)

    return Computation(
        [target], Watch({target}, set(variables), *hooked(graph, hooks)), build, True
    )


def flat_gradient(graph: Graph, of: str) -> Computation:
    """The gradient and then the value in one vector, from the parameters in the leaf `VECTOR`."""
    return flattened(graph, value_and_gradients(graph, [of], None, ()))


def flattened(graph: Graph, by_path: Computation) -> Computation:
    """With its outputs joined in one vector, and the trainable parameters in the leaf `VECTOR`."""

    def build(lowering: Lowering) -> Outputs:
        outputs = by_path.build(lowering)
        flat = [reshape(node, shape=(size_of(node),)) for node in outputs.nodes]
        own = [leaf(key=path, shape=graph[path].shape, dtype=FLOAT64) for path in graph.trainable]
        *starts, end = itertools.accumulate(map(size_of, own), initial=0)
        vector = leaf(key=VECTOR, shape=(end,), dtype=FLOAT64)
        parts = {
            x: reshape(narrow(vector, 0, start, size_of(x)), shape=x.shape)
            for x, start in zip(own, starts, strict=True)
        }
        joined, *effects = substitute([concat(*promote(flat), axis=0), *outputs.effects], parts)
        return Outputs([joined], effects, aux=outputs.aux)

    return by_path._replace(build=build)


def gradient_outputs(
    lowering: Lowering, target: Vertex, cotangent: Node, variables: Sequence[Vertex]
) -> Outputs:
    value = lowering.values[target]
    found, effects = gradients.reverse_pass(lowering, value, cotangent, variables)
    zeros = [vertex for vertex, node in zip(variables, found, strict=True) if node is None]
    warning = zeros and gradients.why_zero(lowering.graph, lowering.vertices, target, zeros)
    nodes = [node or zeros_for(lowering, v) for v, node in zip(variables, found, strict=True)]
    return Outputs([*nodes, value], effects, aux=([v.name for v in variables], warning))


def zeros_for(lowering: Lowering, vertex: Vertex) -> Node:
    anchor = lowering.anchors.get(vertex)
    if anchor:
        return full_like(anchor, 0)
    return full(value=0, shape=lowering.shape_of(vertex), dtype=dtype_of(vertex.dtype))
