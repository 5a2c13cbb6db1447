"""Random edits. Each gives a trainer and says what it did, or raises a `GraphadError`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphad import edit
from graphad.data.dataset import batch_axis
from graphad.edit.channels import Classes
from graphad.edit.disconnecting import edges_into
from graphad.edit.layers import activation_on, convolution_on
from graphad.edit.state import TrainState
from graphad.edit.structure import line_of
from graphad.edit.widths import nearest_width
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.optim.config import to_config
from graphad.searching.settings import Settings
from graphad.training.settings import settings_for
from graphad.training.trainer import Trainer

_T = TypeVar("_T")
Edited = tuple[Trainer, str]
_RATE_STEP = 0.15


def pick(choices: Sequence[_T], random: np.random.Generator) -> _T:
    if not choices:
        raise GraphadError("there is nothing for this mutation to change")
    return choices[int(random.integers(len(choices)))]


def hidden(graph: Graph) -> list[Vertex]:
    """The named arrays of floats that the outputs are computed from."""
    used = needed(graph, [graph[path] for path in graph.outputs])
    floats = (v for v in used if v.name in graph.vertices and v.type.dtype.is_float)
    return [vertex for vertex in floats if len(vertex.shape) > 1]


class Mutations:
    def __init__(self, trainer: Trainer, settings: Settings, random: np.random.Generator) -> None:
        self.trainer, self.settings, self.random = trainer, settings, random
        self.graph = trainer.model.graph

    def some(self) -> Edited:
        weights = np.array(list(self.settings.mutations.values()))
        if not weights.any():
            raise GraphadError("every mutation is turned off")
        name = self.random.choice(list(self.settings.mutations), p=weights / weights.sum())
        edited: Edited = getattr(self, name)()
        return edited

    def _pick(self, fits: Callable[[Vertex], Any]) -> Vertex:
        return pick([vertex for vertex in hidden(self.graph) if fits(vertex)], self.random)

    def _is_inner(self, vertex: Vertex) -> bool:
        """The outputs keep their names, so nothing may take their place."""
        return vertex.name not in self.graph.outputs

    def grow(self) -> Edited:
        return self._resized(1)

    def shrink(self) -> Edited:
        return self._resized(-1)

    def _resized(self, step: int) -> Edited:
        vertex = self._pick(lambda v: self._is_inner(v) and v.params and v.op != "input")
        classes = Classes(self.graph)
        axis = classes.ties.axes[vertex][classes.channel_axis(vertex)]
        wanted = round(len(axis) * (1 + self.settings.width_step * self.random.random()) ** step)
        wanted = wanted + step if wanted == len(axis) else wanted
        width = nearest_width(classes, axis, wanted, step) or 0
        return edit.resize(self.trainer, vertex.name, width), f"resize {vertex.name} to {width}"

    def kernel(self) -> Edited:
        vertex = self._pick(lambda v: convolution_on(v) is not None)
        layer = convolution_on(vertex)
        step = pick([-2, 2], self.random)
        old = () if layer is None else layer.arguments["weight"].shape[2:]
        kernel = [size + step for size in old]
        edited = edit.set_kernel(self.trainer, vertex.name, kernel)
        return edited, f"kernel {kernel} in {vertex.name}"

    def activation(self) -> Edited:
        vertex = self._pick(lambda v: self._is_inner(v) and activation_on(v) is not None)
        old = getattr(activation_on(vertex), "op", None)
        new = pick([name for name in self.settings.activations if name != old], self.random)
        return edit.set_activation(self.trainer, vertex.name, new), f"{new} in {vertex.name}"

    def insert(self) -> Edited:
        vertex = self._pick(self._is_inner)
        place, count = Classes(self.graph).channel_axis(vertex), len(vertex.shape)
        width, activation = vertex.shape[place], pick(self.settings.activations, self.random)
        layer = f"dense(_, {width})"
        if place == 1 and count > 2:
            layer = f"conv{count - 2}d(_, {width}, padding=same)"
        if place == 1 and batch_axis(vertex) == 0 and self.random.random() < 0.5:
            layer = f"batchnorm({layer})"
        text = f"{activation}({layer})"
        if self.random.random() < 0.5:  # the activation first, or the branch has no slope at zero
            text = f"_ + {layer.replace('(_,', f'({activation}(_),')}"
        return edit.insert(self.trainer, vertex.name, text), f"insert {text} after {vertex.name}"

    def remove(self) -> Edited:
        vertex = self._pick(lambda v: self._is_inner(v) and v.op != "input")
        return edit.remove(self.trainer, vertex.name), f"remove {vertex.name}"

    def connect(self) -> Edited:
        def can_take(vertex: Vertex) -> bool:
            has_concat = any(each.op == "concat" for each in line_of(vertex))
            return vertex.op != "input" and (self._is_inner(vertex) or has_concat)

        target = self._pick(can_take)
        source = self._pick(lambda v: v.serial < target.serial)
        edited = edit.connect(self.trainer, source.name, target.name)
        return edited, f"connect {source.name} to {target.name}"

    def disconnect(self) -> Edited:
        target = self._pick(lambda v: edges_into(self.graph, v.name))
        source = pick(list(edges_into(self.graph, target.name)), self.random)
        edited = edit.disconnect(self.trainer, source, target.name)
        return edited, f"disconnect {source} from {target.name}"

    def lr(self) -> Edited:
        """The spec holds the rate, so that a saved candidate trains on as it did."""
        settings, factor = self.graph.settings, 1 + self.random.uniform(-_RATE_STEP, _RATE_STEP)
        call = settings.setdefault("train", {}).setdefault("optimizer", {"name": "adam"})
        full = to_config(settings_for(self.graph, {}).optimizer)
        while isinstance(rate := full["arguments"]["lr"], dict):  # a schedule
            call, full = call["arguments"]["lr"], rate
        rate = call.setdefault("arguments", {})["lr"] = float(f"{rate * factor:.3g}")
        graph = self.graph.replace(settings=settings)
        return TrainState(self.trainer).bound_to(graph), f"lr {rate}"
