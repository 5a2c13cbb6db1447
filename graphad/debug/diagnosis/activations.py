"""Activations that sit where they are flat: dead and saturated units."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from graphad.debug.diagnosis.findings import Finding, finding
from graphad.debug.diagnosis.structure import before_layers, downstream, trains
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array

# The argument below which each of the first, and beyond which each of the second, has less than
# about a hundredth of its greatest slope.
_OFF_BELOW = {"relu": 0, "gelu": -3, "elu": -4.6, "selu": -4.6, "softplus": -4.6, "silu": -6.5}
_OFF_BELOW["mish"] = _OFF_BELOW["silu"]
_FLAT_BEYOND = {"tanh": 3, "sigmoid": 6}
_MOST_FLAT = 0.7
_MOST_WRONG = 0.1  # share of a last activation's elements that are flat and on the wrong side


@dataclass
class Activity:
    """What one activation did with the data."""

    vertex: Vertex
    units: int = 0
    flat: float = 0  # the share of dead units, or of saturated elements
    wrong: float = 0  # the share of elements that are saturated where the loss does not want them
    _sides: Array | None = None

    def see_argument(self, x: Array) -> None:
        if not x.size:
            return
        if self.vertex.op in _FLAT_BEYOND:
            bound = _FLAT_BEYOND[self.vertex.op]
            self._sides = (x > bound).astype("int8") - (x < -bound)
            self.flat = np.count_nonzero(self._sides) / x.size
        else:
            by_unit = np.moveaxis(x <= _OFF_BELOW[self.vertex.op], _unit_axis(self.vertex), 0)
            self.units = len(by_unit)
            self.flat = float(by_unit.reshape(self.units, -1).all(1).mean())

    def see_gradient(self, gradient: Array) -> None:
        if self._sides is not None:
            self.wrong, self._sides = float(np.mean(self._sides * np.sign(gradient) > 0)), None


def activations(graph: Graph) -> list[Vertex]:
    """Those that stand between a trainable parameter and the loss, and work on arrays of units."""
    learning = downstream(graph, filter(trains, graph.params.values()))
    return [
        vertex
        for vertex in graph.expressions
        if vertex.op in _FLAT_BEYOND or (vertex.op in _OFF_BELOW and len(vertex.shape) > 1)
        if vertex in learning and vertex.operands[0].op != "param"
        if vertex.operands[0].region is vertex.region
    ]


def _unit_axis(activation: Vertex) -> int:
    """Counted from the end, as loops add axes in front. Convolutions have channels first."""
    vertex, count = activation, len(activation.shape)
    while vertex.operands and not any(map(trains, vertex.operands)):
        vertex = vertex.operands[0]
    has_channels = count > 3 or vertex.op.startswith("conv") or vertex.op == "batchnorm"
    return 1 - count if has_channels and vertex.op != "dense" else -1


def findings(graph: Graph, activities: Mapping[Vertex, Activity]) -> Iterator[Finding]:
    hidden = before_layers(graph)
    for vertex, activity in activities.items():
        if activity.units:
            # Chance alone switches off about half the units of a deep net that has yet to train.
            if activity.flat >= min(1, max(_MOST_FLAT, 0.5 + 2 / math.sqrt(activity.units))):
                yield finding(
                    graph,
                    vertex,
                    "dead_units",
                    "forward",
                    f"has {round(activity.flat * activity.units):,} of {activity.units:,} "
                    f"{vertex.op} units that are off for every row, so they pass no gradient",
                    "Look for a large negative bias or a learning rate that is too high; "
                    "normalise before it, or use leaky_relu.",
                )
        # A confident prediction that is right is saturated too, and healthy.
        elif activity.flat >= _MOST_FLAT and (vertex in hidden or activity.wrong >= _MOST_WRONG):
            yield finding(
                graph,
                vertex,
                "saturated_units",
                "forward",
                f"has {activity.flat:.0%} of its {vertex.op} arguments beyond "
                f"{_FLAT_BEYOND[vertex.op]} in size, where it passes almost no gradient",
                "Standardise the inputs, start from smaller weights, or normalise before it.",
            )
