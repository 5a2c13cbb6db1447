"""Derivatives as transforms from graph to graph. Reverse mode transposes forward mode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphad.ir.node import (
    JVP,
    TRANSPOSE,
    Node,
    add_terms,
    ancestors,
    dependents,
    stamped,
)


def tangent_sources(node: Node) -> Sequence[Node]:
    """The arguments whose tangents can reach the node's."""
    if JVP[node.prim] is None or not (node.is_float or node.is_tuple):
        return ()
    return node.args[node.prim.carries]


def push_forward(outputs: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node | None]:
    """The tangents of the outputs when each seeded node moves along its seed."""
    first = min((node.serial for node in seeds), default=0)
    tangents: dict[Node, Any] = {}
    with stamped() as trace:
        for node in ancestors(outputs, lambda n: tangent_sources(n) if n.serial > first else ()):
            tangent = None
            trace.origin = node.origin
            if not tangents.keys().isdisjoint(tangent_sources(node)):
                tangent = JVP[node.prim](node, [tangents.get(arg) for arg in node.args])
            if node in seeds:
                tangent = add_terms([tangent, seeds[node]])
            if tangent is not None:
                tangents[node] = tangent
    return [tangents.get(output) for output in outputs]


def pull_back(
    seeds: Iterable[tuple[Node | None, Node | None]], leaves: Sequence[Node]
) -> list[Node | None]:
    """Transposes a map that is linear in `leaves`, given (output, cotangent) pairs."""
    cotangents: dict[Node, Any] = {}

    def receive(node: Node, cotangent: Any) -> None:
        if node not in cotangents:
            cotangents[node] = cotangent
        elif node.is_tuple:
            parts = cotangents[node]  # by the index of the result
            parts |= {i: add_terms([parts.get(i), part]) for i, part in cotangent.items()}
        else:
            cotangents[node] = cotangents[node] + cotangent

    for output, seed in seeds:
        if output and seed:
            receive(output, seed)
    first = min((leaf.serial for leaf in leaves), default=0)
    nodes = ancestors(cotangents, lambda node: node.args if node.serial > first else ())
    linear = dependents(nodes, leaves)
    with stamped(phase="backward") as trace:
        for node in reversed(nodes):
            if node.args and node in linear and node in cotangents:
                trace.origin = node.origin
                wanted = [arg in linear for arg in node.args]
                shares = TRANSPOSE[node.prim](node, cotangents.pop(node), wanted)
                for arg, share in zip(node.args, shares, strict=False):
                    if share is not None and arg in linear:
                        receive(arg, share)
    return [cotangents.get(leaf) for leaf in leaves]
