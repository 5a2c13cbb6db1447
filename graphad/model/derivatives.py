"""Computations of derivatives other than the gradient of a scalar."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphad.errors import GraphadError, listing
from graphad.graph.graph import Graph
from graphad.graph.lowering import Lowering, Watch, refuse_integer
from graphad.graph.vertex import Vertex
from graphad.ir.autodiff import tangent_sources
from graphad.ir.leaves import full_like, leaf, placeholder_like, zeros_like
from graphad.ir.node import Node, ancestors
from graphad.ir.transforms import modes
from graphad.ir.transforms.jacobians import jacobian_blocks
from graphad.model import gradients
from graphad.model.computations import gradient_outputs, scalar, zeros_for
from graphad.model.hooks import HookShape, hooked
from graphad.model.stages import Computation, Outputs

Names = Sequence[str] | None
COTANGENT = (
    "the cotangent"  # leaves from the caller have keys that no path has, and errors can quote
)


def _target(graph: Graph, of: Names) -> Vertex:
    """The vertex `of`, or else the loss, or else the one output."""
    paths = ([graph.loss] if graph.loss else graph.outputs) if of is None else of
    if len(paths) != 1:
        raise GraphadError(
            f"a derivative is of one vertex, not of {listing(paths) or 'none'}",
            "Name it with of='vertex'.",
        )
    vertex = graph[paths[0]]
    refuse_integer(vertex)
    return vertex


def tangent_key(path: str) -> str:
    return f"the direction of '{path}'"


def _direction(vertex: Vertex, like: Node) -> Node:
    return leaf(key=tangent_key(vertex.name), shape=like.shape, dtype=like.dtype)


def anchors_of(lowering: Lowering, variables: Sequence[Vertex]) -> list[Node]:
    """One that the result does not need stands for itself, and so has a derivative of zero."""
    return [lowering.anchors.get(v) or placeholder_like(zeros_for(lowering, v)) for v in variables]


def _warning(
    lowering: Lowering, target: Vertex, variables: Sequence[Vertex], found: Sequence[object]
) -> str:
    zeros = [vertex for vertex, each in zip(variables, found, strict=True) if not each]
    return gradients.why_zero(lowering.graph, lowering.vertices, target, zeros) if zeros else ""


def _exactly(graph: Graph, paths: Sequence[str]) -> list[Vertex]:
    for path in paths:
        refuse_integer(graph[path])
    return [graph[path] for path in paths]


def jvp(graph: Graph, of: Names, moved: Sequence[str]) -> Computation:
    """The value and its tangent. `aux`: a warning."""
    target, variables = _target(graph, of), _exactly(graph, moved)

    def build(lowering: Lowering) -> Outputs:
        value, anchors = lowering.values[target], anchors_of(lowering, variables)
        seeds = {x: _direction(v, x) for v, x in zip(variables, anchors, strict=True)}
        (tangent,) = modes.jvp([value], seeds)
        warning = _warning(lowering, target, variables, [tangent] * len(variables))
        return Outputs([value, tangent or zeros_like(value)], aux=warning)

    return Computation([target], Watch({target}, set(variables)), build)


def vjp(graph: Graph, of: Names, wrt: Names, hooks: Sequence[HookShape]) -> Computation:
    """As `value_and_gradients`, for any cotangent."""
    target, variables = _target(graph, of), gradients.variables(graph, wrt)

    def build(lowering: Lowering) -> Outputs:
        value = lowering.values[target]
        cotangent = leaf(key=COTANGENT, shape=value.shape, dtype=value.dtype)
        return gradient_outputs(lowering, target, cotangent, variables)

    return Computation([target], Watch({target}, set(variables), *hooked(graph, hooks)), build)


def jacobian(graph: Graph, of: Names, wrt: Names) -> Computation:
    """A block for each variable. `aux`: their paths, and a warning."""
    target, variables = _target(graph, of), gradients.variables(graph, wrt)

    def build(lowering: Lowering) -> Outputs:
        value, anchors = lowering.values[target], anchors_of(lowering, variables)
        (row,) = jacobian_blocks([value], anchors)
        sources = set(ancestors([value], tangent_sources))
        warning = _warning(lowering, target, variables, [x in sources for x in anchors])
        return Outputs(row, aux=([vertex.name for vertex in variables], warning))

    return Computation([target], Watch({target}, set(variables)), build)


def hvp(graph: Graph, of: Names, wrt: Names, moved: Sequence[str]) -> Computation:
    """The change of each gradient. `aux`: their paths, and a warning."""
    target, directions = scalar(graph, of), _exactly(graph, moved)
    variables = gradients.variables(graph, wrt)
    if wrt is None:
        variables = list(dict.fromkeys([*variables, *directions]))

    def build(lowering: Lowering) -> Outputs:
        slopes, aux = _slopes(lowering, target, variables)
        anchors = zip(directions, anchors_of(lowering, directions), strict=True)
        found = modes.jvp(slopes, {x: _direction(vertex, x) for vertex, x in anchors})
        return Outputs([t or zeros_like(x) for t, x in zip(found, slopes, strict=True)], aux=aux)

    return Computation([target], Watch({target}, {*variables, *directions}), build)


def hessian(graph: Graph, of: Names, wrt: Names) -> Computation:
    """The blocks, row by row. `aux`: the variables' paths, and a warning."""
    target, variables = scalar(graph, of), gradients.variables(graph, wrt)

    def build(lowering: Lowering) -> Outputs:
        slopes, aux = _slopes(lowering, target, variables)
        rows = jacobian_blocks(slopes, anchors_of(lowering, variables))
        return Outputs([block for row in rows for block in row], aux=aux)

    return Computation([target], Watch({target}, set(variables)), build)


def ends(
    graph: Graph, of: Names, wrt: Names, is_hessian: bool
) -> tuple[Vertex, list[Vertex], Callable[[Lowering], tuple[list[Node], list[Node]]]]:
    """For a matrix of derivatives: the target, the variables, and the nodes of both its sides."""
    target = scalar(graph, of) if is_hessian else _target(graph, of)
    variables = gradients.variables(graph, wrt)

    def nodes(lowering: Lowering) -> tuple[list[Node], list[Node]]:
        values = (
            _slopes(lowering, target, variables)[0] if is_hessian else [lowering.values[target]]
        )
        return values, anchors_of(lowering, variables)

    return target, variables, nodes


def _slopes(
    lowering: Lowering, target: Vertex, variables: Sequence[Vertex]
) -> tuple[list[Node], tuple[list[str], str]]:
    value, anchors = lowering.values[target], anchors_of(lowering, variables)
    found = modes.vjp([value], [full_like(value, 1)], anchors)
    slopes = [slope or zeros_like(anchor) for slope, anchor in zip(found, anchors, strict=True)]
    return slopes, ([v.name for v in variables], _warning(lowering, target, variables, found))
