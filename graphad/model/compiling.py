"""A question put to a graph, with one program for each set of input shapes that it has met."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from graphad import backends
from graphad.backends import memory_needs
from graphad.errors import GraphadError
from graphad.graph.arrays import converted
from graphad.graph.graph import Graph
from graphad.graph.lowering import RANDOM_KEY, Lowering, Watch, needed, required_inputs
from graphad.graph.vertex import Vertex, given_dtype
from graphad.ir.analysis import footprint
from graphad.ir.analysis.nonfinite import earliest, traced
from graphad.ir.node import Array, Masking, Node, tracing
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.primitives.marks import after, listener
from graphad.ir.primitives.random import mix
from graphad.ir.program import Program, finish
from graphad.model import gpu
from graphad.model.aliases import by_path
from graphad.model.hooks import Hook, MeasuringHook, listener_for
from graphad.model.inputs import gathered, sizes_from
from graphad.model.measuring import Measurements, refuse, vetted
from graphad.model.nonfinite import NonFinite, explained, warn_of_result
from graphad.system import collector

_T = TypeVar("_T")
_CARES = tuple(Masking)
_SHAPE = operator.attrgetter("shape")


class Recent(Generic[_T]):
    """A cache that forgets its oldest entry, so that ever-new keys do not grow memory."""

    def __init__(self, capacity: int) -> None:
        self._entries: dict[Hashable, _T] = {}
        self._capacity = capacity
        self._lock = threading.RLock()
        self.get = self._entries.get

    def values(self) -> list[_T]:
        return list(self._entries.values())

    def add(self, key: Hashable, make: Callable[[], _T]) -> _T:
        with self._lock:
            if key not in self._entries:
                entry = make()
                if len(self._entries) >= self._capacity:
                    del self._entries[next(iter(self._entries))]
                self._entries[key] = entry
            return self._entries[key]


@dataclass
class Answer:
    """What a question needs computed."""

    outputs: Sequence[Node]
    effects: Sequence[Node] = ()  # must run, though nothing reads them
    updates: Mapping[Node, Node] = field(default_factory=dict)
    notes: Any = None  # for whoever asked


class Plan:
    """A program, with its stored arrays already in place among its arguments."""

    def __init__(
        self, program: Program, runner: backends.Runner, stored: Mapping[Any, Array], notes: Any
    ) -> None:
        self.program, self.runner, self.notes = program, runner, notes
        self._arguments: list[Any] = [stored.get(key) for key in program.keys]
        self._open = [(i, key) for i, key in enumerate(program.keys) if key not in stored]
        self._updated = {_owner(self._arguments[place]) for place in program.updated_places}

    def arguments(self, given: Mapping[Any, Array], seed: int, step: int) -> list[Array]:
        arguments = self._arguments.copy()
        for index, key in self._open:
            array = _random_key(seed, step) if key == RANDOM_KEY else given[key]
            # Data that is a view of a parameter would change while it is still being read.
            arguments[index] = array.copy() if _owner(array) in self._updated else array
        return arguments


def _owner(array: Array) -> int:
    base = getattr(array, "base", None)
    return id(array if base is None else base)


class Query:
    """`ask` builds the answer from a lowering of what `targets` need.

    `stored` has the arrays, such as parameters, that keep their addresses from call to call.
    `report` is told where it began if a tested node is not finite however careful the program is.
    `calls` counts those of the like question to the model from which this one was made.
    With `follows_data`, the outputs stay on the GPU when the data is there.
    """

    def __init__(
        self,
        graph: Graph,
        targets: Sequence[Vertex],
        watch: Watch,
        ask: Callable[[Lowering], Answer],
        stored: Mapping[Any, Array],
        *,
        training: bool,
        backend: str,
        steady: bool = False,
        calls: int = 0,
        follows_data: bool = False,
        report: Callable[[NonFinite], None] = warn_of_result,
    ) -> None:
        self.graph, self._watch, self._ask, self._stored = graph, watch, ask, stored
        self._training, self._backend, self._steady = training, backend, steady
        self._is_strict = any(measure.is_strict for measure, _ in watch.measures)
        self._report = refuse if self._is_strict else report
        self.calls, self._follows_data = calls, follows_data
        self._convert = gpu.converted if backend == "cuda" else converted
        self.vertices = needed(graph, targets)
        self.inputs = required_inputs(graph, self.vertices, watch)
        self._expected = [(vertex.name, given_dtype(vertex)) for vertex in self.inputs]
        self._plans: Recent[Plan] = Recent(16)

    def __call__(
        self,
        data: Any,
        seed: int,
        step: int,
        hooks: Sequence[Hook] = (),
        extras: Mapping[Any, Any] | None = None,
    ) -> tuple[list[Array], Any]:
        """The outputs, and the answer's notes. `extras` has the values of other leaves."""
        if hooks:
            token = listener.set(listener_for(hooks))
            try:
                arrays, notes = self(data, seed, step, (), extras)
            finally:
                listener.reset(token)
            if self._watch.measures:
                notes, measurements = notes
                measuring = (hook for hook in hooks if isinstance(hook, MeasuringHook))
                for hook, readings in zip(measuring, measurements.take(arrays), strict=True):
                    hook.receive(step, readings)
            return arrays, notes
        given = self._arrays(data)
        shapes = tuple(map(_SHAPE, given.values()))
        self.calls += 1
        for masking in _CARES:
            plan = self._plans.get((shapes, masking)) or self.plan(shapes, masking)
            if extras:
                given |= _fitted(extras, plan.program, self._convert)
            try:
                return plan.runner(plan.arguments(given, seed, step)), plan.notes
            except NotFinite:
                continue
            except MemoryError:
                raise memory_needs.exhausted(plan.program) from None
        raise AssertionError("the last runner stops at nothing")

    def prepared(
        self,
        data: Any,
        seed: int,
        step: int,
        masking: Masking,
        extras: Mapping[Any, Any] | None = None,
    ) -> tuple[Plan, list[Array]]:
        """A plan and its arguments, for those who run it in a way of their own."""
        given = self._arrays(data)
        plan = self.plan(tuple(array.shape for array in given.values()), masking)
        return plan, plan.arguments(given | dict(extras or {}), seed, step)

    def _arrays(self, data: Any) -> dict[Any, Array]:
        if type(data) is dict:  # most calls bring arrays that need no conversion
            arrays: dict[Any, Any] = {}
            for name, dtype in self._expected:
                array = arrays[name] = data.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                    break
            else:
                return arrays
        given = {} if data is None else by_path(data, self.graph.aliases)
        converted = gathered(self.inputs, given, self._convert)
        return {vertex.name: array for vertex, array in zip(self.inputs, converted, strict=True)}

    def sizes(self, data: Any) -> dict[str, int]:
        return sizes_from(self.inputs, [array.shape for array in self._arrays(data).values()])

    def plan(self, shapes: tuple[tuple[int, ...], ...], masking: Masking = Masking.PLAIN) -> Plan:
        key = shapes, masking
        return self._plans.get(key) or self._plans.add(key, lambda: self._compile(shapes, masking))

    def _compile(self, shapes: Sequence[tuple[int, ...]], masking: Masking) -> Plan:
        sizes = sizes_from(self.inputs, shapes)
        with collector.paused():
            with tracing(self.graph.dtype.name) as trace:
                trace.masking = masking
                lowering = Lowering(self.graph, self.vertices, sizes, self._watch, self._training)
                answer = self._ask(lowering)
                outputs, notes = list(answer.outputs), answer.notes
                effects = [*lowering.effects, *answer.effects]
                effects += map(vetted, outputs if self._is_strict else ())
                outputs[:1] = [after(first, *effects) for first in outputs[:1]]
                following = len(outputs) * self._follows_data
                if self._watch.measures:
                    measurements = Measurements(lowering)
                    outputs, notes = [*outputs, *measurements.nodes], (notes, measurements)
                program = finish(outputs, answer.updates)
            footprint.check_sizes(program.function)
            runner: backends.Runner = functools.partial(self._run_and_explain, program)
            if masking is _CARES[-1]:
                memory_needs.require(program, memory_needs.on_numpy(program))
            else:
                runner = self._runner(program)
        if self._backend == "cuda":
            runner = gpu.adapted(runner, following, is_on_host=masking is _CARES[-1])
            return Plan(program, runner, gpu.resident(self._stored, program.keys), notes)
        return Plan(program, runner, self._stored, notes)

    def _runner(self, program: Program) -> backends.Runner:
        return backends.runner(program, self._backend, steady=self._steady, is_warm=self.calls > 2)

    def _run_and_explain(self, program: Program, arguments: Sequence[Array]) -> list[Array]:
        """Runs to the end on NumPy. Updates are made only if every result is finite."""
        values, faults, failed_tests = traced(program.function, arguments)
        count = len(values) - len(program.updated)
        results = [np.array(value, order="C") for value in values]
        if program.updated:
            failed_tests = list(filter(None, faults))
        if failed_tests:
            self._report(explained(earliest(failed_tests), self.graph))
        else:
            for place, value in zip(program.updated_places, results[count:], strict=True):
                arguments[place][...] = value
        return results[:count]


def _fitted(
    extras: Mapping[Any, Any], program: Program, convert: Callable[..., Array]
) -> dict[Any, Array]:
    """Native code trusts its arguments, so those from a caller must fit their leaves."""
    arrays = {}
    for key, leaf in zip(program.keys, program.function.params, strict=True):
        if key in extras:
            what = str(key)
            array = arrays[key] = convert(extras[key], np.dtype(leaf.dtype), what)
            if array.shape != leaf.shape:
                raise GraphadError(f"{what} needs the shape {leaf.shape}, not {array.shape}")
    return arrays


def _random_key(seed: int, step: int) -> Array:
    words = np.array([seed % 2**64, step % 2**64], "uint64")
    key: Array = mix.evaluate(mix.evaluate(words[:1], words[:1]), words[1:]).reshape(())
    return key
