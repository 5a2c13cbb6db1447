"""What each box shows, for Graphviz and the HTML report alike."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from graphad.debug.diagnosis.findings import Diagnosis, Finding
from graphad.graph.graph import Graph
from graphad.viz import labels
from graphad.viz.boxes import Box
from graphad.viz.colormap import Scale, ink_on
from graphad.viz.markup import ALARM, FILLS, GRADIENT, INK, PARAMS, SOFT

_NON_FINITE = "#fbe3e6"


@dataclass
class Card:
    title: str
    tag: str  # beside the title
    fill: str
    rows: list[tuple[str, str]] = field(default_factory=list)  # words and their colour
    is_result: bool = False  # holds an output or the loss
    is_origin: bool = False  # of numbers that are not finite

    def ink(self, color: str) -> str:
        """The colour, or one that can be read on the fill."""
        return color if self.fill in (*FILLS.values(), _NON_FINITE) else ink_on(self.fill)


class Cards:
    """With a diagnosis, they are coloured by gradient norm, on a scale that spans `boxes`."""

    def __init__(self, graph: Graph, diagnosis: Diagnosis | None, boxes: Iterable[Box]) -> None:
        self._graph, self._diagnosis = graph, diagnosis
        self._results = {graph[path] for path in (*graph.outputs, graph.loss) if path}
        findings = () if diagnosis is None else diagnosis.findings
        self._origins = {graph[f.vertex]: f for f in findings if f.kind == "non_finite"}
        self._affected = {graph[path] for f in self._origins.values() for path in f.affected}
        norms = [norm for norm in map(self._norm, boxes) if norm and math.isfinite(norm)]
        self.scale = Scale(norms) if norms else None

    def of(self, box: Box) -> Card:
        results = [vertex.name for vertex in box.vertices if vertex in self._results]
        role = "loss" if self._graph.loss in results else "output" if results else ""
        tag = "  ".join(filter(None, [labels.count(box), role]))
        rows = [(labels.ops(box), INK), (labels.shape(box), SOFT), (labels.params(box), PARAMS)]
        fill = FILLS["plain" if self.scale else _kind(box, role)]
        card = Card(labels.title(box), tag, fill, [row for row in rows if row[0]], bool(role))
        self._add_diagnosis(card, box)
        return card

    def _norm(self, box: Box) -> float | None:
        """The loss's own gradient is always 1, and would only stretch the scale."""
        if self._diagnosis is None or box.result.name == self._graph.loss:
            return None
        figures = self._diagnosis.gradients.get(box.result.name)
        return figures.norm if figures else None

    def _add_diagnosis(self, card: Card, box: Box) -> None:
        norm, members = self._norm(box), (*box.vertices, *box.params)
        is_finite = math.isfinite(norm or 0)
        if norm is not None:
            card.rows.append((f"gradient norm {norm:.2g}", GRADIENT))
            card.fill = self.scale.color(norm) if norm and is_finite and self.scale else card.fill
        if origin := next(filter(None, map(self._origins.get, members)), None):
            card.fill, card.is_origin = _NON_FINITE, True
            card.rows.append((_start(origin, box), ALARM))
        elif self._affected.intersection(members) or (self._origins and not is_finite):
            card.fill = _NON_FINITE
            card.rows.append(("not finite, in consequence", SOFT))


def _kind(box: Box, role: str) -> str:
    if role == "loss":
        return "loss"
    if box.result.op == "input":
        return "input"
    return "layer" if box.trainable else "plain"


def _start(origin: Finding, box: Box) -> str:
    place = f"in {origin.vertex}" if box.is_group else "here"
    what = "gradient" if origin.pass_ == "backward" else "value"
    return f"the {what} stops being finite {place}"
