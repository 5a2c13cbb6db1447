"""A finished graph as a part of one that is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph import scopes
from graphad.graph.calls import Call
from graphad.graph.values import Region, mapped
from graphad.graph.vertex import OPS, Type, Vertex, is_standardized
from graphad.ir.dtypes import FLOAT
from graphad.ir.sizes import Dim, Size, may_equal, substituted


def copied(
    vertices: Sequence[Vertex], given: Mapping[str, Vertex], call: Call
) -> dict[Vertex, Vertex]:
    """A draft in the open `call` for each of the vertices, with `given` for the inputs."""
    sizes = _sizes([vertex for vertex in vertices if vertex.op == "input"], given)
    drafts: dict[Vertex, Vertex] = {}
    raw: dict[Vertex, Vertex] = {}  # an input is watched raw, and read standardised
    regions: dict[Region | None, Region | None] = {None: call.region}

    def copy(atom: Any) -> Any:
        if isinstance(atom, Region):
            if atom not in regions:
                regions[atom] = Region(copy(atom.parent) if atom.parent else regions[None])
            return regions[atom]
        if isinstance(atom, Size):
            return substituted(atom, sizes)
        return drafts[atom] if isinstance(atom, Vertex) else atom

    for vertex in vertices:
        call.region = copy(vertex.region) if vertex.region else regions[None]
        arguments = {key: mapped(value, copy) for key, value in vertex.arguments.items()}
        type: Type = mapped(vertex.type, copy)
        if vertex.op == "input":
            x = raw[vertex] = _entered(vertex.name, given[vertex.name], type)
            drafts[vertex] = _scaled(x, arguments) if is_standardized(vertex) else x
        else:
            for key in vertex.definition.anchored:
                arguments[key] = raw.get(vertex.arguments[key], arguments[key])
            drafts[vertex] = scopes.make(vertex.definition, arguments, type, vertex.name or None)
    call.region = regions[None]
    return drafts | raw


def _sizes(inputs: Sequence[Vertex], given: Mapping[str, Vertex]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for vertex in inputs:
        for size, length in zip(vertex.shape, given[vertex.name].type.shape, strict=False):
            if isinstance(size, Size) and size.is_name:
                sizes.setdefault(size.text, length)
    for vertex in inputs:
        x = given[vertex.name]
        fits = not x.type.parts and len(x.shape) == len(vertex.shape)
        wanted = (substituted(size, sizes) for size in vertex.shape)
        if not fits or not all(map(may_equal, x.shape, wanted)):
            raise OpError(
                f"gives the shape {x.shape} to '{vertex.name}', which takes {vertex.shape}",
                fixed_batch_hint(vertex, x.type.shape),
            )
        if x.type.dtype != vertex.type.dtype and vertex.type.dtype is not FLOAT:
            hint = f"Write cast(..., {vertex.type.dtype})."
            raise OpError(f"gives {x.dtype} to '{vertex.name}', which takes {vertex.dtype}", hint)
    return sizes


def fixed_batch_hint(input: Vertex, given: Sequence[Dim]) -> str:
    """The remedy, if an input has a number where the batch would be and is given another."""
    own, is_imported = input.shape, input.location and input.location.file.lower().endswith(".onnx")
    if len(own) != len(given) or not own or isinstance(own[0], Size) or own[0] == given[0]:
        return ""
    if not all(a == b for a, b in zip(own[1:], given[1:], strict=True) if isinstance(a, int)):
        return ""
    if is_imported:
        return (
            f"The file fixes its batch at {own[0]}. Export it with a dynamic batch, or turn it "
            f"into YAML with `graphad convert` and write `batch` for that {own[0]}."
        )
    return "If that axis is the batch, declare it as `batch`." if own[0] == 1 else ""


def _entered(name: str, x: Vertex, type: Type) -> Vertex:
    """What stands for an input: a line of its own, cast as data would be."""
    x = x if x.type.dtype == type.dtype else OPS["cast"](x, type.dtype)
    x = x if x.shape == type.shape else OPS["reshape"](x, type.shape)
    return scopes.named(x, name)


def _scaled(x: Vertex, arguments: Mapping[str, Any]) -> Vertex:
    shape = [size if axis in arguments["axes"] else 1 for axis, size in enumerate(x.shape)]
    mean, scale = (OPS["reshape"](arguments[key], shape) for key in ("mean", "scale"))
    return (x - mean) / scale
