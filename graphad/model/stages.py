"""The stages from a graph to something that runs. Each can be printed, and kept.

`trace` gives a `Traced`, whose `simplify` gives a `Simplified`. `Jitted` makes that a `Compiled`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphad.backends.base import Backend, Bound, Runner
from graphad.graph.graph import Graph
from graphad.graph.lowering import RANDOM_KEY, Lowering, Watch
from graphad.graph.vertex import Vertex
from graphad.ir.analysis import footprint
from graphad.ir.dtypes import DType, dtype_of
from graphad.ir.function import Function
from graphad.ir.node import EVALUATE, Array, Masking, Node, Primitive, tracing
from graphad.ir.primitives.marks import after
from graphad.ir.primitives.random import mix
from graphad.ir.printing import listing
from graphad.ir.program import Program, finish
from graphad.model.measuring import Measurements, vetted
from graphad.system import collector


@dataclass
class Outputs:
    """What a computation wants from a program."""

    nodes: Sequence[Node]
    effects: Sequence[Node] = ()  # must run, though nothing reads them
    updates: Mapping[Node, Node] = field(default_factory=dict)  # new values for stored arrays
    aux: Any = None  # for the caller, beside the arrays


class Computation(NamedTuple):
    """`build` makes the outputs from a lowering of what the targets need."""

    targets: Sequence[Vertex]
    watch: Watch
    build: Callable[[Lowering], Outputs]
    takes_symbols: bool = False  # for sizes

    @property
    def is_strict(self) -> bool:
        """Whether a hook makes it an error that a result is not finite."""
        return any(measure.is_strict for measure, _ in self.watch.measures)


@dataclass(frozen=True)
class Traced:
    """Primitives for one set of sizes, with the derivatives taken and the marks still there."""

    outputs: Outputs
    measurements: Measurements  # whose nodes follow the outputs
    dtype: DType
    masking: Masking

    def simplify(self) -> Simplified:
        with collector.paused(), tracing(self.dtype, masking=self.masking):
            program = finish([*self.outputs.nodes, *self.measurements.nodes], self.outputs.updates)
        footprint.check_sizes(program.function)
        return Simplified(program, len(self.outputs.nodes), self.outputs.aux, self.measurements)

    def __str__(self) -> str:
        nodes = [*self.outputs.nodes, *self.measurements.nodes, *self.outputs.updates.values()]
        return listing(Function((), nodes))


def trace(
    graph: Graph,
    vertices: Sequence[Vertex],
    computation: Computation,
    sizes: Mapping[str, int],
    *,
    training: bool,
    masking: Masking,
    keeps_whole: Callable[[Primitive[...]], bool],
    works_in_blocks: bool,
) -> Traced:
    dtype = dtype_of(graph.dtype)
    options = {"masking": masking, "keeps_whole": keeps_whole, "works_in_blocks": works_in_blocks}
    with collector.paused(), tracing(dtype, **options):
        lowering = Lowering(graph, vertices, sizes, computation.watch, training)
        built = computation.build(lowering)
        nodes, effects = list(built.nodes), [*lowering.effects, *built.effects]
        effects += map(vetted, nodes if computation.is_strict else ())
        nodes[:1] = [after(first, *effects) for first in nodes[:1]]
        outputs = Outputs(nodes, (), built.updates, built.aux)
        return Traced(outputs, Measurements(lowering), dtype, masking)


@dataclass(frozen=True)
class Simplified:
    """The program that any back end can run."""

    program: Program
    count: int  # of its results that are the computation's outputs
    aux: Any
    measurements: Measurements

    def __str__(self) -> str:
        return str(self.program)


class Compiled:
    """A back end's runner, with the stored arrays already in place among its arguments."""

    def __init__(
        self, source: Simplified, backend: Backend, runner: Runner, stored: Mapping[Any, Array]
    ) -> None:
        self.source, self._backend, self.runner = source, backend, runner
        program = source.program
        self._arguments: list[Any] = [
            backend.argument(stored[key]) if key in stored else None for key in program.keys
        ]
        self._open = [(i, key) for i, key in enumerate(program.keys) if key not in stored]
        self._updated = {_owner(self._arguments[place]) for place in program.updated_places}

    def with_runner(self, runner: Runner) -> Compiled:
        twin = copy.copy(self)
        twin.runner = runner
        return twin

    def arguments(self, given: Mapping[Any, Array], seed: int, step: int) -> list[Array]:
        arguments = self._arguments.copy()
        for index, key in self._open:
            array = _random_key(seed, step) if key == RANDOM_KEY else given[key]
            # Data that is a view of a parameter would change while it is still being read.
            arguments[index] = array.copy() if _owner(array) in self._updated else array
        return arguments

    def bind(self, given: Mapping[Any, Array], seed: int, step: int, *, gives_up: bool) -> Bound:
        return self._backend.bind(self.runner, self.arguments(given, seed, step), gives_up=gives_up)

    def __str__(self) -> str:
        return self._backend.describe(self.source.program)


def _owner(array: Array) -> int:
    base = getattr(array, "base", None)
    return id(array if base is None else base)


def _random_key(seed: int, step: int) -> Array:
    words, mixed = np.array([seed % 2**64, step % 2**64], "uint64"), EVALUATE[mix]
    key: Array = mixed(mixed(words[:1], words[:1]), words[1:]).reshape(())
    return key
