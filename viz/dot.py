"""An outline in Graphviz's DOT language."""

from __future__ import annotations

import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from graphad.errors import abridge
from graphad.viz import wording
from graphad.viz.flow import Link, ReversePass, links
from graphad.viz.outline import Box, Outline, prefixes

# Slate and orange differ in lightness too, so they survive colour blindness and grey print.
_INK, _SOFT, _GRADIENT = "#1f2933", "#52606d", "#d55e00"
_FILLS = {"input": "#e3f4ea", "layer": "#e1edfa", "plain": "#ffffff", "loss": "#fdecd9"}
_FRAMES = ("#f7f8fa", "#edf0f4")
_FONT = "Helvetica,Arial,sans-serif"
_SUM = "\N{GREEK CAPITAL LETTER SIGMA}"


class Html(str):
    """Markup for a label, in which the user's text is already escaped."""


def to_dot(outline: Outline, *, forward: bool, backward: bool) -> str:
    return "\n".join(_Drawing(outline, forward, backward).statements()) + "\n"


class _Drawing:
    def __init__(self, outline: Outline, forward: bool, backward: bool) -> None:
        self.outline, self.forward = outline, forward
        self.links = links(outline)
        self.reverse = ReversePass(outline) if backward else None
        carrying = [link for link in self.links if self.reverse and self.reverse.is_used(link)]
        self.arrivals = Counter(link.source for link in carrying if not link.tied)
        reasons = (
            (each.source, self.reverse and self.reverse.why_none(each)) for each in self.links
        )
        self.notes = {box: reason for box, reason in reasons if reason}
        self.boxes_in: dict[str, list[Box]] = defaultdict(list)
        self.blocks_in: dict[str, dict[str, None]] = defaultdict(dict)
        for box in outline.boxes:
            block = outline.block(box)
            self.boxes_in[block].append(box)
            chain = ["", *prefixes(block), block] if block else []
            for outer, inner in pairwise(chain):
                self.blocks_in[outer][inner] = None

    def statements(self) -> Iterator[str]:
        yield "digraph graphad {"
        # Backward edges run against the data, so flipping the page keeps each box in its place.
        layout = {"rankdir": "TB" if self.forward else "BT", "nodesep": 0.42, "ranksep": 0.38}
        yield f"graph {_attributes(**layout, pad=0.15, fontname=_FONT, label=self._legend())}"
        yield f"graph {_attributes(labelloc='b', fontsize=9)}"
        look = {"shape": "box", "style": "rounded,filled", "margin": "0.12,0.06", "height": 0.3}
        yield f"node {_attributes(**look, fontname=_FONT, fontsize=9, color=_SOFT, penwidth=0.8)}"
        yield f"edge {_attributes(fontname=_FONT, fontsize=8, arrowsize=0.6, color=_SOFT)}"
        yield from self._block("", level=0)
        for link in self.links:
            yield from self._link(link)
        for result, carry in self.outline.loops():
            yield self._loop(result, carry)
        yield "}"

    def _block(self, path: str, level: int) -> Iterator[str]:
        yield from map(self._box, self.boxes_in[path])
        for inner in self.blocks_in[path]:
            yield f"subgraph {_quoted(f'cluster_{inner}')} {{"
            # No title: edges would cross it, and the boxes spell their whole paths.
            look = {"style": "rounded,filled", "color": "#cbd2d9", "fillcolor": _FRAMES[level % 2]}
            yield f"graph {_attributes(label='', **look)}"
            yield from self._block(inner, level + 1)
            yield "}"

    def _box(self, box: Box) -> str:
        graph, names = self.outline.graph, {vertex.name for vertex in box.vertices}
        is_argument = box.result.op == "argument"
        title = _text(box.path.rpartition(".")[2] if is_argument else box.path, _INK, 11, bold=True)
        role = "loss" if graph.loss in names else "output" if names & set(graph.outputs) else ""
        title += _text(f"  {role}", _SOFT, 9) if role else ""
        if self.reverse and box in self.reverse.order:
            title = _text(f"{self.reverse.order[box]}  ", _GRADIENT, 11, bold=True) + title
        rows = [title, _text(wording.ops(box), _INK, 9), _text(wording.shape(box), _SOFT, 9)]
        rows.append(_text(wording.params(box), "#1f5c99", 9))
        rows.append(_text(self.notes.get(box, ""), _GRADIENT, 9))
        if self.arrivals[box] > 1:
            rows.append(_text(f"{_SUM} of {self.arrivals[box]} gradients", _GRADIENT, 9))
        cells = "".join(f"<TR><TD>{row}</TD></TR>" for row in rows if row)
        label = Html(f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{cells}</TABLE>')
        kind = "layer" if box.trainable else "plain"
        kind = "input" if box.result.op == "input" else "loss" if role == "loss" else kind
        look: dict[str, object] = {"fillcolor": _FILLS[kind]}
        look |= (
            {"shape": "box3d", "style": "filled", "margin": "0.16,0.08"} if box.is_folded else {}
        )
        look |= {"penwidth": 1.8} if role else {}
        return f"{_quoted(box.path)} {_attributes(label=label, **look)}"

    def _link(self, link: Link) -> Iterator[str]:
        tied = ", ".join(param.name for param in link.tied)
        look: dict[str, object] = {"style": "dashed"} if tied else {}
        carries = self.reverse is not None and self.reverse.is_used(link)
        note = self.reverse.cut(link) if self.reverse else ""
        if words := " ".join(filter(None, [tied, note and f"({note})" if tied else note])):
            look["label"] = Html(_text(f"  {words}", _SOFT, 8))
        gradient = {"color": _GRADIENT, "penwidth": 1.3}
        if self.forward:
            yield _edge(link.source, link.reader, **look)
            if carries:
                look.pop("label", None)
                yield _edge(link.source, link.reader, **look, **gradient, dir="back")
        else:
            empty = {"style": "dotted", "color": _SOFT, "arrowhead": "none", "penwidth": 1.3}
            yield _edge(link.reader, link.source, **look | (gradient if carries else empty))

    def _loop(self, result: Box, carry: Box) -> str:
        step = "next step" if self.forward else "step before"
        look = {"style": "dashed", "label": Html(_text(f"  {step}", _SOFT, 8)), "dir": "back"}
        if self.forward:
            return _edge(carry, result, **look)
        return _edge(result, carry, **look, color=_GRADIENT)

    def _legend(self) -> Html | str:
        if not self.reverse:
            return ""
        down, up = "\N{DOWNWARDS ARROW}", "\N{UPWARDS ARROW}"
        parts = [_text(f"{down} value    ", _SOFT, 9)] if self.forward else []
        parts.append(_text(f"{up} gradient    1, 2, ... order of visits", _GRADIENT, 9))
        parts += [] if self.forward else [_text("    dotted: no gradient", _SOFT, 9)]
        return Html(f"<BR/>{''.join(parts)}")


def _text(text: str, color: str, size: int, *, bold: bool = False) -> str:
    """Markup that shows the text as it is."""
    shown = html.escape(abridge(text, 60)).replace("\\", "&#92;&#92;")
    shown = f"<B>{shown}</B>" if bold else shown
    return f'<FONT COLOR="{color}" POINT-SIZE="{size}">{shown}</FONT>' if text else ""


def _quoted(value: object) -> str:
    if isinstance(value, Html):
        return f"<{value}>"
    return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))


def _attributes(**values: object) -> str:
    return f"[{', '.join(f'{key}={_quoted(value)}' for key, value in values.items())}]"


def _edge(tail: Box, head: Box, **look: object) -> str:
    return f"{_quoted(tail.path)} -> {_quoted(head.path)} {_attributes(**look)}"
