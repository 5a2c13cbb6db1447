"""Models in which constrained parameters are made from simpler ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.graph.splitting import part_of, rebuilt
from graphad.graph.vertex import OPS, Type, Vertex, bounds_of
from graphad.ir.dtypes import FLOAT, TUPLE
from graphad.ir.leaves import Data
from graphad.ir.node import Array
from graphad.model.model import Model
from graphad.ops import constraints


def constrained(model: Model, paths: Collection[str]) -> list[str]:
    return [path for path in paths if "constraint" in model.graph[path].arguments]


def in_coordinates(model: Model, paths: Collection[str], *, is_density: bool) -> Model:
    """Each of these ordered or simplex parameters is made from one that has only bounds.

    With `is_density`, the loss is minus the logarithm of a density, and stays so in the new ones.
    """
    values, volumes = dict(model.params), list[Vertex]()

    def replace(old: Vertex) -> Vertex | None:
        if old.name not in paths:
            return None
        kind, ends = old.arguments["constraint"], bounds_of(old)
        low, high = constraints.coordinate_bounds(kind, old.shape, *ends)
        name, start = "shares" if kind == "simplex" else "steps", values.pop(old.name)
        arguments, limits = (
            {"constraint": kind, "low": ends[0], "high": ends[1]},
            {"bounds": (Data(low), Data(high))},
        )
        if kind == "simplex" and not is_density:
            # The largest goes last, so that some of the stick is always left.
            arguments["places"] = Data(start.argsort(kind="stable").argsort())
            start = np.sort(start)
        start = constraints.to_coordinates(start, kind, *ends)
        if is_density and constraints.layout_of(kind, *ends) == "shares":
            arguments["of_logits"], limits, start = True, {}, _inside(start, 0, 1)
        new = part_of(old, name, low.shape, **limits)
        values[new.name] = start
        return _made(
            old, "from_coordinates", {"x": new, **arguments}, volumes if is_density else []
        )

    graph = rebuilt(model.graph, replace, volumes)
    return Model(graph, values, seed=model.seed, backend=model.backend)


def unbounded(model: Model) -> Model:
    """For a loss that is minus the logarithm of a density, and a model without constraints.

    A value on or beyond its bound moves inside.
    """
    values, volumes = dict(model.params), list[Vertex]()

    def replace(old: Vertex) -> Vertex | None:
        if not (old.op == "param" and old.arguments["trainable"] and "bounds" in old.arguments):
            return None
        new = part_of(old, "unbounded", old.shape)
        values[new.name] = _inside(values.pop(old.name), *bounds_of(old))
        return _made(old, "from_unbounded", {"x": new, "bounds": old.arguments["bounds"]}, volumes)

    graph = rebuilt(model.graph, replace, volumes)
    return Model(graph, values, seed=model.seed, backend=model.backend)


def _inside(values: Array, low: Any, high: Any) -> Array:
    start = constraints.to_unbounded(values, low, high)
    return np.where(np.isfinite(start), start, 0)


def _made(old: Vertex, op: str, arguments: Mapping[str, Any], volumes: list[Vertex]) -> Vertex:
    types = old.type, Type((), FLOAT)
    pair = Vertex(OPS[op], arguments, Type((), TUPLE, types), "", old.location)
    value, volume = (
        Vertex(OPS["getitem"], {"x": pair, "index": (i,)}, types[i], name, old.location)
        for i, name in enumerate([old.name, ""])
    )
    volumes.append(volume)
    return value


def check_start(param: Vertex, values: Array, is_free: Array) -> None:
    """That a fit can start from the values of a constrained parameter."""
    kind, (low, high) = param.arguments["constraint"], bounds_of(param)
    if not is_free.all():
        hint = "Fix all of it, or none."
        raise GraphadError(f"'{param.name}' is {kind}, so no element can be fixed alone", hint)
    if kind == "simplex":
        is_right = (values >= 0).all() and np.allclose(values.sum(-1), 1, 0, 0.02)
        hint = "Give it shares that sum to 1 along the last axis."
    else:
        is_right = (np.diff(values) >= 0).all() and low <= values.min() and values.max() <= high
        hint = "Give it values that rise along the last axis, within any bounds."
    if not is_right:
        raise GraphadError(f"'{param.name}' does not start out {kind}", hint, param.location)
