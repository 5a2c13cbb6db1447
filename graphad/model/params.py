"""A model's parameters: arrays that stay at one address for as long as the model lives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from graphad import backends
from graphad.errors import GraphadError, did_you_mean, listing
from graphad.graph import initial
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex, held_in_float64, is_standardized
from graphad.ir.leaves import Data
from graphad.ir.node import Array
from graphad.system import capacity


class UnknownParameterError(GraphadError, KeyError):
    """A `KeyError` too, as a mapping's users expect."""

    __str__ = GraphadError.__str__


class Params(MutableMapping[str, Array]):
    """Arrays by path. They may be changed in place, and assigning to an entry copies into it."""

    def __init__(
        self, graph: Graph, values: Mapping[str, Any] | None, seed: int, backend: str = "auto"
    ) -> None:
        if values is None:
            arrays = starting_values(graph, seed, graph.params)
        else:
            given = matched(graph, values)
            with _room_for(graph, copies=2):
                arrays = {path: np.array(given[path], order="C") for path in graph.params}
        self._aliases = graph.aliases
        self._arrays = backends.get(backend).store(arrays)

    def __getitem__(self, path: str) -> Array:
        path = self._aliases.get(path, path)
        if path not in self._arrays:
            # A trainer asks here first for each key of its own state, and needs no hint.
            hint = did_you_mean(path, self._arrays) if isinstance(path, str) else ""
            raise UnknownParameterError(f"the model has no parameter {path!r}", hint)
        return self._arrays[path]

    def __setitem__(self, path: str, value: Any) -> None:
        target = self[path]
        array = converted(value, target.dtype, f"the parameter '{path}'")
        if array.shape != target.shape:
            raise GraphadError(f"'{path}' has shape {target.shape}, but was given {array.shape}")
        target[...] = array

    def __delitem__(self, path: str) -> None:
        raise GraphadError(f"the parameter {path!r} cannot be removed from its model")

    def __contains__(self, path: object) -> bool:
        return self._aliases.get(str(path), path) in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        count = sum(array.size for array in self._arrays.values())
        return f"<{count:,} numbers in {len(self):,} parameters: {listing(self)}>"


def _wide_dtypes(graph: Graph) -> dict[str, np.dtype[Any]]:
    return {vertex.name: np.dtype("float64") for vertex in held_in_float64(graph.inputs.values())}


def starting_values(graph: Graph, seed: int, paths: Iterable[str]) -> dict[str, Array]:
    wide = _wide_dtypes(graph)

    def start(path: str) -> Array:
        init = graph.params[path].arguments["init"]
        shape = graph.params[path].shape
        drawn = init.array if isinstance(init, Data) else initial.draw(init, shape, seed, path)
        if isinstance(init, initial.Init) and graph.params[path].dtype.kind == "c":
            drawn = drawn + 1j * initial.draw(init, shape, seed, f"{path}.imag")
        return np.array(drawn, wide.get(path, graph.params[path].dtype), order="C")

    with _room_for(graph, copies=1), np.errstate(over="ignore"):
        return {path: start(path) for path in paths}


def as_written(graph: Graph, values: Mapping[str, Array]) -> dict[str, Array]:
    """The values, but with all the digits of each starting value that they have only rounded."""

    def widened(path: str) -> Array:
        init = graph.params[path].arguments["init"]
        if isinstance(init, initial.Init):
            return values[path]
        dtype = graph.params[path].dtype
        written = np.asarray(
            init.array if isinstance(init, Data) else init, np.result_type(dtype, float)
        )
        with np.errstate(over="ignore"):
            return np.where(written.astype(dtype) == values[path], written, values[path])

    return {path: widened(path) for path in graph.params}


def still_as_drawn(graph: Graph, values: Mapping[str, Array], seed: int) -> Iterator[bool]:
    """For each trainable parameter that starts at random, whether it has its starting value."""
    for path in graph.trainable:
        if isinstance(graph[path].arguments["init"], initial.Init):
            yield np.array_equal(starting_values(graph, seed, [path])[path], values[path])


def is_untrained(graph: Graph, values: Mapping[str, Array], seed: int) -> bool:
    # One at a time, since a trained model differs in the first.
    answers = still_as_drawn(graph, values, seed)
    return next(answers, False) and all(answers)


@contextmanager
def _room_for(graph: Graph, copies: int) -> Iterator[None]:
    """For the parameters, and for one of them in float64, as its starting values are drawn."""
    sizes = {path: math.prod(vertex.shape) for path, vertex in graph.params.items()}
    size = copies * graph.dtype.itemsize * sum(sizes.values())
    if copies == 1:
        size += max((n * _drawing_bytes(graph.params[p]) for p, n in sizes.items()), default=0)
    if capacity.fits(size):
        with suppress(MemoryError):
            yield
            return
    largest = graph[max(sizes, key=sizes.__getitem__)]
    hint = f"The largest is '{largest.name}', of shape {largest.shape}. Use smaller layers."
    raise capacity.shortage(size, "making the parameters", hint, largest.location)


def _drawing_bytes(param: Vertex) -> int:
    """For each element. Orthogonal values come from a factorisation, which makes copies."""
    return 40 if getattr(param.arguments["init"], "scheme", "") == "orthogonal" else 8


def unstandardized(graph: Graph, values: Mapping[str, Array], inputs: Iterable[str]) -> list[str]:
    """Those of the inputs that are to be standardised, but still have mean 0 and scale 1."""

    def waits(arguments: Mapping[str, Any]) -> bool:
        starts = ((arguments[key].name, start) for key, start in (("mean", 0), ("scale", 1)))
        return all(np.all(values.get(path, start) == start) for path, start in starts)

    return [x for x in inputs if is_standardized(graph[x]) and waits(graph[x].arguments)]


def matched(graph: Graph, values: Mapping[str, Any]) -> dict[str, Array]:
    found, problems = sorted_out(graph, values)
    if problems:
        raise mismatch(problems)
    return found


Problem = tuple[str, str, str]  # its kind, the name, and any detail


def sorted_out(graph: Graph, values: Mapping[str, Any]) -> tuple[dict[str, Array], list[Problem]]:
    """The values that fit, by the graph's paths, and all that is wrong with the rest."""
    if not isinstance(values, Mapping):
        raise GraphadError(f"params must map paths to arrays, not be a {type(values).__name__}")
    found: dict[str, Array] = {}
    problems: list[Problem] = []
    wide = _wide_dtypes(graph)
    for key, value in values.items():
        name = graph.aliases.get(str(key), str(key))
        if name in graph.params or not name.endswith("num_batches_tracked"):
            path = name if name in graph.params else name.removesuffix("_l0")
            is_tied = path in found and key in {*graph.aliases, *graph.aliases.values()}
            if is_tied and np.array_equal(found[path], converted(value, found[path].dtype, name)):
                continue  # a state_dict has it under both names
            if path not in graph.params or path in found:
                problems.append(("unknown", name, ""))
                continue
            found[path] = converted(
                value, wide.get(path, graph.params[path].dtype), f"the parameter '{name}'"
            )
            if found[path].shape != graph.params[path].shape:
                shapes = f" is {found[path].shape}, not {graph.params[path].shape}"
                problems.append(("wrong shape", name, shapes))
    problems += [("missing", p, f" {v.shape}") for p, v in graph.params.items() if p not in found]
    return {p: x for p, x in found.items() if x.shape == graph.params[p].shape}, problems


def mismatch(problems: Sequence[Problem], hint: str = "") -> GraphadError:
    lines = [f"{kind}: '{name}'{detail}" for kind, name, detail in problems]
    return GraphadError("\n  ".join(["the parameters do not fit the graph:", *lines]), hint)
