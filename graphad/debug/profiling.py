"""Where the time and the memory of a compiled gradient go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphad.data.fallback import read_or_random
from graphad.data.reading import Source
from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import Array, Masking
from graphad.ir.primitives.assertions import NotFinite
from graphad.model import computations
from graphad.model.jit import Jitted
from graphad.model.model import Model, require_model
from graphad.system import constraints
from graphad.system.attributes import Hiding

_NOBODY = "(copies)"


class Cost(NamedTuple):
    """The cost of one vertex in one pass.

    Attributes:
        vertex: Its path.
        pass_: `"forward"` or `"backward"`.
        seconds: Its time in one step.
        flops: The operations carried out. Winograd's algorithm needs fewer than a direct sum.
        bytes: The size of the arrays that it creates. Later vertices reuse that memory.
    """

    vertex: str
    pass_: str
    seconds: float
    flops: float
    bytes: int


@dataclass(frozen=True)
class Profile(Hiding):
    """The result of `profile`. It prints as a table, slowest first.

    Attributes:
        costs: One `Cost` for each vertex and pass, in the order that they run.
        peak_flops: The machine's measured peak, in FLOP/s.
        arena_bytes: The memory that a step needs besides its inputs and results.
    """

    costs: Sequence[Cost]
    peak_flops: float
    arena_bytes: int
    _INTERNAL = ("table",)

    @property
    def seconds(self) -> float:
        """The time of one step."""
        return sum(cost.seconds for cost in self.costs)

    def table(self, most: int | None = None) -> str:
        ranked = sorted(self.costs, key=lambda cost: -cost.seconds)
        shown = ranked[:most]
        if rest := ranked[len(shown) :]:
            shown.append(_sum(f"{len(rest):,} more", "", rest))
        for name in ("forward", "backward"):
            shown.append(_sum("all", name, [c for c in ranked if c.pass_ == name]))
        header = "vertex", "pass", "ms", "share", "GFLOP/s", "of peak", "MB"
        rows = [header, *map(self._cells, shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "  ".join(f"{{:{'<' if i < 2 else '>'}{w}}}" for i, w in enumerate(widths))
        summary = (
            f"a step takes {self.seconds * 1e3:,.3f} ms in an arena of "
            f"{self.arena_bytes / 1e6:,.1f} MB; the peak is {self.peak_flops / 1e9:.0f} GFLOP/s"
        )
        return "\n".join([*(layout.format(*row) for row in rows), "", summary])

    def _cells(self, cost: Cost) -> tuple[str, ...]:
        rate = cost.flops / cost.seconds if cost.seconds else 0
        times = f"{cost.seconds * 1e3:,.3f}", f"{cost.seconds / (self.seconds or 1):.1%}"
        rates = f"{rate / 1e9:.1f}", f"{rate / self.peak_flops:.0%}"
        return cost.vertex, cost.pass_, *times, *rates, f"{cost.bytes / 1e6:,.2f}"

    def __str__(self) -> str:
        return self.table(40)


def _sum(vertex: str, pass_: str, costs: Sequence[Cost]) -> Cost:
    seconds, flops = sum(c.seconds for c in costs), sum(c.flops for c in costs)
    return Cost(vertex, pass_, seconds, flops, sum(cost.bytes for cost in costs))


def _with_rows(array: Array, vertex: Vertex, count: int) -> Array:
    for axis in (axis for axis, size in enumerate(vertex.shape) if size == "batch"):
        if not array.shape[axis]:
            raise GraphadError("the data has no rows")
        array = np.take(array, np.arange(count), axis, mode="wrap")
    return array


def profile(
    model: Model,
    data: Source | None = None,
    *,
    batch: int | None = None,
    training: bool = False,
    repeats: int = 5,
) -> Profile:
    """Times each vertex in each pass, in native code.

    It profiles the gradient, or the outputs if there is no loss. Work that is fused into one kernel
    is charged to the first of its vertices.

    Args:
        data: Arrays by input name, or a file. By default the spec's file, or else random inputs.
        batch: Repeats or truncates the data to this many rows. By default, the spec's batch size.
        training: Whether to use dropout and batch statistics.
        repeats: How many steps to time.
    """
    from graphad.backends.native import timing

    graph = require_model(model, "profile").graph
    batch = graph.settings.get("train", {}).get("batch") if batch is None else batch
    constraints.require({"repeats": repeats}, {"repeats": constraints.COUNT})
    paths = [*graph.outputs, *filter(None, [graph.loss])]
    data = read_or_random(graph, paths, data, model.seed).arrays
    if batch is not None:
        constraints.require({"batch": batch}, {"batch": constraints.COUNT})
        data = {name: _with_rows(array, graph[name], batch) for name, array in data.items()}
    if graph.loss and graph.trainable:
        computation = computations.value_and_gradients(graph, None, None, ())
    else:
        computation = computations.values(graph, None, ())
    jitted = Jitted(graph, computation, model.params, training=training, backend="numpy")
    for masking in (Masking.PLAIN, Masking.MASKED):
        source, arguments = jitted.prepared(data, model.seed, 0, masking)
        stepper = timing.Stepper(source.program)
        try:
            steps = stepper.timed(arguments, repeats)
            break
        except NotFinite:
            continue
    else:
        raise GraphadError("a gradient is not finite on this data", "graphad doctor says where.")
    grouped: dict[tuple[str, str], list[Cost]] = {}
    for origin, phase, *figures in steps:
        vertex = origin.path if origin else _NOBODY
        key = vertex, "forward" if phase in ("forward", "tangent") else "backward"
        grouped.setdefault(key, []).append(Cost._make([*key, *figures]))
    costs = [_sum(*key, parts) for key, parts in grouped.items()]
    return Profile(costs, timing.peak_flops(dtype_of(graph.dtype)), stepper.linked.arena_bytes)
