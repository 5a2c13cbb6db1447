"""The HTML report: the files in `page/` and the whole tree of boxes as data, in one file."""

from __future__ import annotations

import html
import json
import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from graphad.debug.diagnosis.figures import Figures
from graphad.debug.diagnosis.findings import Diagnosis, Finding
from graphad.graph.vertex import Vertex
from graphad.viz import history, wording
from graphad.viz.boxes import Box
from graphad.viz.cards import Cards
from graphad.viz.flow import ReversePass
from graphad.viz.heat import ink_on
from graphad.viz.markup import INK, printable
from graphad.viz.outline import Outline

_SCRIPTS = ("dom", "layout", "charts", "canvas", "panel", "main")


def page(
    outline: Outline,
    reverse: ReversePass | None,
    passes: str,
    focused: Sequence[Vertex],
    diagnosis: Diagnosis | None,
    epochs: Sequence[history.Epoch],
) -> str:
    """The report, which opens as `outline` is folded."""
    content = _Content(outline, reverse, diagnosis).as_dict()
    content |= {"passes": passes, "charts": history.charts(outline.tree, epochs)}
    content["focus"] = [outline.box_of[vertex].path for vertex in focused[:1]]
    location = outline.graph.expressions[-1].location
    folder = files("graphad.viz") / "page"
    # Without a "<" in it, no text in the data can end its element.
    data = json.dumps(content, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return Template((folder / "report.html").read_text("utf-8")).substitute(
        title=html.escape(printable(PurePath(location.file).name if location else "graph")),
        style=(folder / "report.css").read_text("utf-8"),
        script="\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        data=data,
    )


class _Content:
    def __init__(
        self, outline: Outline, reverse: ReversePass | None, diagnosis: Diagnosis | None
    ) -> None:
        self.outline, self.diagnosis, self.graph = outline, diagnosis, outline.graph
        self.leaves = Outline(outline.tree, lambda _: True)
        self.numbers = {box: number for number, box in enumerate(outline.tree.boxes())}
        self.cards = Cards(self.graph, diagnosis, self.leaves.boxes)
        self.reverse = reverse or (ReversePass(self.graph) if self.graph.loss else None)
        self.notes = self.reverse.notes(self.leaves.links) if self.reverse else {}

    def as_dict(self) -> dict[str, Any]:
        reverse, numbers = self.reverse, self.numbers
        findings = () if self.diagnosis is None else self.diagnosis.findings
        ticks = self.cards.scale.ticks() if self.cards.scale else []
        return {
            "boxes": [self._box(box) for box in numbers],
            "links": [
                {
                    "source": numbers[link.source],
                    "reader": numbers[link.reader],
                    "carries": bool(reverse and reverse.is_used(link)),
                    "cut": reverse.cut(link) if reverse else "",
                    "tied": ", ".join(param.name for param in link.tied),
                }
                for link in self.leaves.links
            ],
            "loops": [[numbers[box] for box in ends] for ends in self.leaves.loops()],
            "scale": [[label, fill, ink_on(fill)] for label, fill in ticks],
            "evaluated": self.diagnosis is not None,
            "isRandom": self.diagnosis is not None and self.diagnosis.is_random,
            "findings": list(map(self._finding, findings)),
        }

    def _finding(self, finding: Finding) -> dict[str, Any]:
        """Without its file, since a report is passed around and should name no folders."""
        box = self.outline.tree.leaf_of[self.graph[finding.vertex]]
        fields = {key: value for key, value in finding.as_dict().items() if key != "file"}
        return fields | {"box": self.numbers[box]}

    def _box(self, box: Box) -> dict[str, Any]:
        card, place = self.cards.of(box), box.result.location
        named = [vertex.name for vertex in box.vertices if not box.is_group and vertex.name]
        return {
            "path": box.path,
            "aliases": [path for path in named if path != box.path],
            "title": card.title,
            "tag": card.tag,
            "count": wording.count(box),
            "rows": [[words, card.ink(color)] for words, color in card.rows],
            "fill": card.fill,
            "ink": card.ink(INK),
            "isResult": card.is_result,
            "isOrigin": card.is_origin,
            "isOpen": box in self.outline.open,
            "parent": self.numbers.get(box.parent) if box.parent else None,
            "rank": box.result.serial - self.graph.expressions[0].serial,
            "isVisited": bool(self.reverse and self.reverse.visits(box)),
            "isComputed": bool(box.vertices),
            "note": self.notes.get(box, ""),
            "place": f"{PurePath(place.file).name}:{place.line}" if place else "",
            "line": place.text.strip() if place else "",
            "arrays": list(self._arrays(box)),
        }

    def _arrays(self, box: Box) -> Iterator[dict[str, Any]]:
        if self.diagnosis is None:
            return
        for vertex in [*box.vertices[-1:], *([] if box.is_group else box.params)]:
            value = self.diagnosis.values.get(vertex.name)
            gradient = self.diagnosis.gradients.get(vertex.name)
            if value is not None:
                yield {"name": vertex.name, "value": _plain(value), "gradient": _plain(gradient)}


def _plain(figures: Figures | None) -> dict[str, Any] | None:
    def short(number: Any) -> Any:
        if not isinstance(number, float):
            return number
        rounded = float(f"{number:.4g}")
        return rounded if math.isfinite(rounded) else f"{number:.4g}"

    return None if figures is None else {key: short(each) for key, each in vars(figures).items()}
