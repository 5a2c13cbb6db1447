"""The elements of parameters: what they are called, and which of them a setting means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad.errors import GraphadError, did_you_mean
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.splitting import whole_of
from graphad.graph.values import Slice
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model.gradients import matching
from graphad.model.model import Model

_INDEXED = re.compile(r"([^\[\]]+)\[(.*)\]")
_NUMBER = r"\s*(-?[0-9]+)?\s*"


def classes_along(graph: Graph, path: str) -> dict[int, Sequence[str]]:
    """For the axes of an array that a column of classes indexes, the names of those."""
    section, found, path = graph.settings.get("data", {}), {}, whole_of(graph, path)
    alike = {graph[path]}  # with what is made from it element by element
    for vertex in graph.expressions if "classes" in section else ():
        if vertex.definition.broadcasts and vertex.shape == graph[path].shape:
            alike |= {vertex} if not alike.isdisjoint(vertex.operands) else set()
        for axis, index in (
            pair for x in alike & {*vertex.operands} for pair in _index_operands(vertex, x)
        ):
            columns = np.atleast_1d(section.get("columns", {}).get(index.name, index.name))
            classes = section["classes"].get(columns[0], ()) if len(columns) == 1 else ()
            if index.op == "input" and len(classes) == graph[path].shape[axis]:
                found[axis] = classes
    return found


def _index_operands(vertex: Vertex, array: Vertex) -> list[tuple[int, Vertex]]:
    """The vertices with which it picks from the array, each with its axis."""
    given = vertex.arguments
    if vertex.op == "embedding" and given["weight"] is array:
        pairs = [(0, given["ids"])]
    elif vertex.op == "take" and given["x"] is array and array.shape:
        pairs = [(given.get("axis", 0) % len(array.shape), given["indices"])]
    elif vertex.op == "getitem" and given["x"] is array:
        items = [item for item in given["index"] if item is not None]
        at = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
        items[at : at + 1] = [Slice(None, None, None)] * (len(array.shape) - len(items) + 1)
        pairs = list(enumerate(items))
    else:
        pairs = []
    return [(axis, index) for axis, index in pairs if isinstance(index, Vertex)]


def element_names(graph: Graph, path: str, shape: Sequence[int]) -> list[str]:
    """Such as `rate`, `w[2, 0]` or `mass[Adelie]`."""
    classes = classes_along(graph, path)
    names = [path + "["]
    for axis, size in enumerate(shape):
        end = "]" if axis == len(shape) - 1 else ", "
        names = [f"{name}{each}{end}" for name in names for each in classes.get(axis, range(size))]
    return names if shape else [path]


def _selected(graph: Graph, text: str) -> list[tuple[str, Any]]:
    """The path and the index of each part that a glob, or a name such as `w[2]`, means."""
    indexed = _INDEXED.fullmatch(text)
    if not (indexed and indexed[1] in graph.params):
        paths = [graph[text].name] if text in graph.aliases else None
        return [(path, ...) for path in paths or matching(text, graph.params, "parameter")]
    path, shape = indexed[1], graph[indexed[1]].shape
    classes = classes_along(graph, path)
    items = [indexed[2]] if len(shape) == 1 else indexed[2].split(",")
    if len(items) > len(shape):
        raise GraphadError(f"'{text}' has too many indices for the shape {shape}")
    pairs = enumerate(zip(items, shape, strict=False))
    return [(path, tuple(_index(text, x.strip(), n, classes.get(i, ())) for i, (x, n) in pairs))]


def _index(text: str, item: str, size: int, classes: Sequence[str]) -> int | slice:
    if item in classes:
        return classes.index(item)
    if ends := re.fullmatch(f"{_NUMBER}:{_NUMBER}", item):
        return slice(*(end and int(end) for end in ends.groups()))
    if not (re.fullmatch(r"-?[0-9]+", item) and -size <= int(item) < size):
        hint = did_you_mean(item, classes) or f"The indices go from 0 to {size - 1}."
        raise GraphadError(f"'{text}' has the index '{item}', which is none of that axis", hint)
    return int(item)


def assign(model: Model, values: Mapping[str, Any]) -> None:
    for text, value in values.items():
        for path, index in _selected(model.graph, text):
            array = converted(value, model.graph.dtype, f"the value for '{text}'")
            shape = model.params[path][index].shape
            if array.shape not in ((), shape):
                raise GraphadError(f"'{text}' has shape {shape}, but was given {array.shape}")
            model.params[path][index] = array


def free_elements(graph: Graph, fixed: Iterable[str]) -> dict[str, Array]:
    """For each parameter that has any, a mask of the elements that the fit may move."""
    masks = {path: np.full(v.shape, path in graph.trainable) for path, v in graph.params.items()}
    for path, index in (part for text in fixed for part in _selected(graph, text)):
        masks[path][index] = False
    return {path: mask for path, mask in masks.items() if mask.any()}
