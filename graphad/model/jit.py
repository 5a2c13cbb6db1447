"""The compile driver: a computation on a graph, compiled for each set of shapes that it meets."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphad import backends
from graphad.backends import memory_needs
from graphad.backends.base import Bound, Runner
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed, required_inputs
from graphad.graph.vertex import OPS, given_dtype
from graphad.ir.analysis.nonfinite import earliest, traced
from graphad.ir.function import every_node
from graphad.ir.node import Array, Masking
from graphad.ir.primitives.assertions import NotFinite
from graphad.ir.primitives.marks import listener
from graphad.ir.program import Program
from graphad.ir.sizes import Guards, NeedsNumbers, Size, assume
from graphad.model.aliases import by_path
from graphad.model.hooks import Hook, MeasuringHook, listener_for
from graphad.model.inputs import gathered, sizes_from
from graphad.model.measuring import refuse
from graphad.model.nonfinite import NonFinite, explained, warn_of_result
from graphad.model.shapes import ShapeHistory
from graphad.model.stages import Compiled, Computation, Simplified, Traced, trace
from graphad.system import collector, locks
from graphad.system.caches import Cache

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of the inputs
_SHAPE = operator.attrgetter("shape")
_PLAIN, _MASKED, _LAST = _ALL = tuple(Masking)
_MOST_SETTLED = 64
_RETRY_PLAIN = 256  # calls, after which masks that one odd batch brought are dropped again


@dataclass
class MaskingState:
    """Whether the last call needed masks, so that the next one starts with them.

    The two programs may round differently, so a run that must resume exactly saves this.
    """

    needs_masks: bool = False


class Jitted:
    """Calling it runs the plain program, and if that finds an infinity or a NaN, masked ones.

    Args:
        stored: The arrays, such as parameters, that keep their addresses from call to call.
        reproducible: Whether `auto` must keep to one back end from the first call.
        calls: The count of calls, inherited from the model that this one was made from.
        follows_data: Whether the outputs stay on the GPU when the data is there.
        report: Is told the origin of what is not finite even in the last program.
        masking_state: A trainer's own, which goes by the step and not by the count of calls.
        history: A trainer's own, which it saves.
    """

    _FUSES = True  # whether layers may stay whole, and sizes be symbols

    def __init__(
        self,
        graph: Graph,
        computation: Computation,
        stored: Mapping[Any, Array],
        *,
        training: bool,
        backend: str,
        reproducible: bool = False,
        calls: int = 0,
        follows_data: bool = False,
        report: Callable[[NonFinite], None] = warn_of_result,
        masking_state: MaskingState | None = None,
        history: ShapeHistory | None = None,
    ) -> None:
        self.graph, self._computation, self._stored = graph, computation, stored
        self._training, self._reproducible = training, reproducible
        self._backend = backends.get(backend)
        self._report = refuse if computation.is_strict else report
        self.calls, self._follows_data = calls, follows_data
        self._masking_state, self._counts_steps = (
            masking_state or MaskingState(),
            masking_state is not None,
        )
        self.vertices = needed(graph, computation.targets)
        self.inputs = required_inputs(graph, self.vertices, computation.watch)
        self._expected = [(vertex.name, given_dtype(vertex)) for vertex in self.inputs]
        self._simplified: Cache[Simplified] = Cache(16)
        self._compiled: Cache[Compiled] = Cache(16)
        # A user's op may do anything with the shapes that it sees.
        is_built_in = all(OPS.get(vertex.op) is vertex.definition for vertex in self.vertices)
        self._takes_symbols = self._FUSES and computation.takes_symbols and is_built_in
        self._history, self._lock = history or ShapeHistory(graph), locks.lock()
        self._settled: set[Shapes] = set()  # which have plans of their own
        self._symbolic: dict[Hashable, Callable[[Hashable], Compiled | None] | None] = {}

    def trace(self, shapes: Shapes, masking: Masking = _PLAIN) -> Traced:
        return self._trace(sizes_from(self.inputs, shapes), masking)

    def _trace(self, sizes: Mapping[str, Any], masking: Masking) -> Traced:
        fuses = self._FUSES and masking is _PLAIN  # masks follow a fault through every primitive
        return trace(
            self.graph,
            self.vertices,
            self._computation,
            sizes,
            training=self._training,
            masking=masking,
            keeps_whole=self._backend.keeps_whole if fuses else lambda composite: False,
            works_in_blocks=fuses,
        )

    def simplify(self, shapes: Shapes, masking: Masking = _PLAIN) -> Simplified:
        return self._simplified.add(
            (shapes, masking), lambda: self.trace(shapes, masking).simplify()
        )

    def compile(self, shapes: Shapes, masking: Masking = _PLAIN) -> Compiled:
        def make() -> Compiled:
            with collector.paused():
                source = self.simplify(shapes, masking)
                program = source.program
                runner: Runner = functools.partial(self._run_and_explain, program)
                if masking is _LAST:
                    memory_needs.require(program, memory_needs.on_numpy(program))
                else:
                    runner = self._runner(program)
            on_device = source.count * self._follows_data
            runner = self._backend.adapted(runner, on_device, is_on_host=masking is _LAST)
            return Compiled(source, self._backend, runner, self._stored)

        return self._compiled.add((shapes, masking), make)

    def __call__(
        self,
        data: Any,
        seed: int,
        step: int,
        hooks: Sequence[Hook] = (),
        extras: Mapping[Any, Any] | None = None,
    ) -> tuple[list[Array], Any]:
        """The outputs and their `aux`. `extras` has the values of leaves that are no inputs."""
        if not hooks:
            arrays, source = self._run(data, seed, step, extras)
            return arrays, source.aux
        token = listener.set(listener_for(hooks))
        try:
            arrays, source = self._run(data, seed, step, extras)
        finally:
            listener.reset(token)
        measuring = (hook for hook in hooks if isinstance(hook, MeasuringHook))
        for hook, readings in zip(measuring, source.measurements.take(arrays), strict=True):
            hook.receive(step, readings)
        return arrays, source.aux

    def _run(
        self, data: Any, seed: int, step: int, extras: Mapping[Any, Any] | None
    ) -> tuple[list[Array], Simplified]:
        given, masking_state = self.arrays(data), self._masking_state
        shapes = tuple(map(_SHAPE, given.values()))
        self.calls += 1
        skips = (
            masking_state.needs_masks
            and (step if self._counts_steps else self.calls) % _RETRY_PLAIN
        )
        sizes = None if shapes in self._settled else self._varying(shapes)
        for masking in _ALL[1:] if skips else _ALL:
            compiled = sizes and self._shared(sizes, masking)
            compiled = (
                compiled or self._compiled.get((shapes, masking)) or self.compile(shapes, masking)
            )
            if extras:
                given |= self._fitted(extras, compiled.source.program)
            try:
                try:
                    arrays = compiled.runner(compiled.arguments(given, seed, step))
                except NeedsNumbers:  # to word an error, or for a step that is left to NumPy
                    compiled = self.compile(shapes, masking)
                    arrays = compiled.runner(compiled.arguments(given, seed, step))
            except NotFinite:
                continue
            except MemoryError:
                raise memory_needs.exhausted(compiled.source.program) from None
            if masking is not _LAST:
                masking_state.needs_masks = masking is _MASKED
            return arrays, compiled.source
        raise AssertionError("the last runner stops at nothing")

    def _varying(self, shapes: Shapes) -> dict[str, int] | None:
        """The named sizes, if they are to share a plan with others."""
        sizes = sizes_from(self.inputs, shapes)
        with self._lock:
            is_own = not self._takes_symbols or self._history.has_own_plan(sizes)
        if is_own:
            self._settled |= {shapes} if len(self._settled) < _MOST_SETTLED else set()
            return None
        is_warm = self._reproducible or self.calls > 2
        return sizes if self._backend.takes_symbols(is_warm=is_warm) else None

    def _shared(self, sizes: Mapping[str, int], masking: Masking) -> Compiled | None:
        """From a plan whose sizes are symbols, if one can be made."""
        with self._lock:
            for example in self._history.examples(sizes) if masking is not _LAST else ():
                fixed = {name: size for name, size in sizes.items() if name not in example}
                key = *example.items(), *fixed.items(), masking
                if key not in self._symbolic:
                    self._symbolic[key] = self._with_symbols(example, fixed, masking)
                if (sized := self._symbolic[key]) is None:
                    return None
                if compiled := sized(tuple(sizes.items())):
                    return compiled
        return None

    def _with_symbols(
        self, example: Mapping[str, tuple[int, int]], fixed: Mapping[str, int], masking: Masking
    ) -> Callable[[Hashable], Compiled | None] | None:
        if not example:
            return None
        try:
            with collector.paused(), Guards(example).current():
                symbols = {name: Size.named(name) for name in example}
                source = self._trace({**fixed, **symbols}, masking).simplify()
                function = source.program.function
                lengths = {n for x in (*function.params, *every_node(function)) for n in x.shape}
                assume(*sorted((n - 1 for n in lengths if isinstance(n, Size)), key=str))
                runner_for = self._backend.compile_for_symbols(source.program)
        except (TypeError, GraphadError):  # if it is an error, the plan for this shape reports it
            return None
        unsized = Compiled(source, self._backend, lambda _: [], self._stored)

        @functools.lru_cache(maxsize=16)
        def sized(sizes: Any) -> Compiled | None:
            runner = runner_for(dict(sizes))
            return runner and unsized.with_runner(runner)

        return sized

    def prepared(
        self,
        data: Any,
        seed: int,
        step: int,
        masking: Masking,
        extras: Mapping[Any, Any] | None = None,
    ) -> tuple[Simplified, list[Array]]:
        """A program and its arguments, for those who run it in a way of their own."""
        given = self.arrays(data)
        compiled = self.compile(tuple(map(_SHAPE, given.values())), masking)
        return compiled.source, compiled.arguments(given | dict(extras or {}), seed, step)

    def sizes(self, data: Any) -> dict[str, int]:
        return sizes_from(self.inputs, [array.shape for array in self.arrays(data).values()])

    def arrays(self, data: Any) -> dict[Any, Array]:
        if type(data) is dict:  # most calls bring arrays that need no conversion
            arrays: dict[Any, Any] = {}
            for name, dtype in self._expected:
                array = arrays[name] = data.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                    break
            else:
                return arrays
        given = {} if data is None else by_path(data, self.graph.aliases)
        converted = gathered(self.inputs, given, self._backend.converted)
        return {vertex.name: array for vertex, array in zip(self.inputs, converted, strict=True)}

    def _fitted(self, extras: Mapping[Any, Any], program: Program) -> dict[Any, Array]:
        """Native code trusts its arguments, so those from a caller must fit their leaves."""
        arrays = {}
        for key, leaf in zip(program.keys, program.function.params, strict=True):
            if key in extras:
                array = arrays[key] = self._backend.converted(
                    extras[key], leaf.dtype.dtype, str(key)
                )
                if array.shape != leaf.shape:
                    raise GraphadError(f"{key} needs the shape {leaf.shape}, not {array.shape}")
        return arrays

    def _runner(self, program: Program) -> Runner:
        is_warm = self.calls > 2
        return self._backend.compile(program, reproducible=self._reproducible, is_warm=is_warm)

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


class Repeated:
    """Calls of a `Jitted` at the least cost, where only the contents of its arrays change.

    The next call may overwrite the outputs. None means that even the masked program has failed, or
    with `gives_up` that an op has.
    """

    def __init__(
        self,
        jitted: Jitted,
        seed: int,
        step: int,
        extras: Mapping[Any, Array],
        *,
        gives_up: bool = False,
    ) -> None:
        self._jitted, self._seed, self._step, self._extras = jitted, seed, step, extras
        self._gives_up = gives_up
        self._given: dict[Any, Array] = {}
        self._bound: dict[Masking, Bound] = {}
        self._masked_calls = 0  # before the plain program is tried again
        self.aux: Any = None

    def __call__(self, data: Any) -> list[Array] | None:
        given = self._jitted.arrays(data)
        if any(map(operator.is_not, given.values(), self._given.values())) or not self._bound:
            self._given, self._bound = given, {}
        return self.again()

    def again(self) -> list[Array] | None:
        """With the same arrays of data."""
        skips, self._masked_calls = self._masked_calls, max(self._masked_calls - 1, 0)
        if not skips and (outputs := (self._bound.get(_PLAIN) or self._bind(_PLAIN))()):
            return outputs
        if (outputs := (self._bound.get(_MASKED) or self._bind(_MASKED))()) and not skips:
            self._masked_calls = _RETRY_PLAIN
        return outputs

    def _bind(self, masking: Masking) -> Bound:
        compiled = self._jitted.compile(tuple(map(_SHAPE, self._given.values())), masking)
        arrays = {**self._given, **self._extras}
        self._bound[masking] = compiled.bind(
            arrays, self._seed, self._step, gives_up=self._gives_up
        )
        self.aux = compiled.source.aux
        return self._bound[masking]
