"""The HTML report: the files in `page/` and the whole tree of boxes as data, in one file."""

from __future__ import annotations

import html
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from graphad.debug.diagnosis.figures import Figures
from graphad.debug.diagnosis.findings import Diagnosis
from graphad.errors import Location
from graphad.graph.vertex import Vertex
from graphad.viz import labels
from graphad.viz.backward import ReversePass
from graphad.viz.boxes import Box
from graphad.viz.cards import Card, Cards
from graphad.viz.colormap import ink_on
from graphad.viz.markup import INK, printable
from graphad.viz.outline import Outline

_SCRIPTS = ("dom", "layout", "charts", "estimates", "view", "canvas", "panel", "main")


def page(
    outline: Outline,
    reverse: ReversePass | None,
    passes: str,
    focused: Sequence[Vertex],
    diagnosis: Diagnosis | None,
    outcome: Mapping[str, Any],
) -> str:
    """The report, which opens as `outline` is folded."""
    graph, leaves = outline.graph, Outline(outline.tree, lambda _: True)
    numbers = {box: number for number, box in enumerate(outline.tree.boxes())}
    cards = Cards(graph, diagnosis, leaves.boxes)
    reverse = reverse or (ReversePass(graph) if graph.loss else None)
    notes = reverse.notes(leaves.links) if reverse else {}
    content = {
        "boxes": [
            {
                **_described(box, cards.of(box)),
                "isOpen": box in outline.open,
                "parent": numbers.get(box.parent) if box.parent else None,
                "rank": box.result.serial - graph.expressions[0].serial,
                "isVisited": bool(reverse and reverse.visits(box)),
                "note": notes.get(box, ""),
                "arrays": [] if diagnosis is None else list(_arrays(box, diagnosis)),
            }
            for box in numbers
        ],
        "links": [
            {
                "source": numbers[link.source],
                "reader": numbers[link.reader],
                "carries": bool(reverse and reverse.is_used(link)),
                "cut": reverse.cut(link) if reverse else "",
                "tied": ", ".join(param.name for param in link.tied),
            }
            for link in leaves.links
        ],
        "loops": [[numbers[box] for box in ends] for ends in leaves.loops()],
        "scale": [[*tick, ink_on(tick[1])] for tick in cards.scale.ticks()] if cards.scale else [],
        "evaluated": diagnosis is not None,
        "isRandom": diagnosis is not None and diagnosis.is_random,
        # Without their files, since a report is passed around and should name no folders.
        "findings": [
            {key: value for key, value in finding.as_dict().items() if key != "file"}
            | {"box": numbers[outline.tree.leaf_of[graph[finding.vertex]]]}
            | {"source": _source([finding.location])}
            for finding in (() if diagnosis is None else diagnosis.findings)
        ],
        "passes": passes,
        "hasLoss": graph.loss is not None,
        **outcome,
        "focus": [outline.box_of[vertex].path for vertex in focused[:1]],
    }
    location = graph.expressions[-1].location
    folder = files("graphad.viz") / "page"
    # Without a "<" in it, no text in the data can end its element.
    data = json.dumps(content, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return Template((folder / "report.html").read_text("utf-8")).substitute(
        title=html.escape(printable(PurePath(location.file).name if location else "graph")),
        style=(folder / "report.css").read_text("utf-8"),
        script="\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        data=data,
    )


def _described(box: Box, card: Card) -> dict[str, Any]:
    own = [] if box.is_group else [*box.vertices, *box.params]
    return {
        "path": box.path,
        "names": [vertex.name for vertex in own if vertex.name not in ("", box.path)],
        "ops": [] if box.is_group else labels.every_op(box),
        "parameters": box.trainable,
        "title": card.title,
        "tag": card.tag,
        "count": labels.count(box),
        "rows": [[words, card.ink(color)] for words, color in card.rows],
        "fill": card.fill,
        "ink": card.ink(INK),
        "isResult": card.is_result,
        "isOrigin": card.is_origin,
        "isComputed": bool(box.vertices),
        "source": _source([box.result.location, box.result.written]),
    }


def _source(places: Sequence[Location | None]) -> list[tuple[str, str]]:
    known = (x._replace(file=PurePath(x.file).name, column=0) for x in places if x)
    return list({str(x): x.text.strip() for x in known if x.text.strip()}.items())


def _arrays(box: Box, diagnosis: Diagnosis) -> Iterator[dict[str, Any]]:
    for vertex in [*box.vertices[-1:], *([] if box.is_group else box.params)]:
        value, gradient = diagnosis.values.get(vertex.name), diagnosis.gradients.get(vertex.name)
        if value is not None:
            yield {"name": vertex.name, "value": _as_json(value), "gradient": _as_json(gradient)}


def _as_json(figures: Figures | None) -> dict[str, Any] | None:
    def short(number: Any) -> Any:
        if not isinstance(number, float):
            return number
        rounded = float(f"{number:.4g}")
        return rounded if math.isfinite(rounded) else f"{number:.4g}"

    return None if figures is None else {key: short(each) for key, each in vars(figures).items()}
