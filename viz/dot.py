"""The vertices of a graph in Graphviz's DOT language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from graphad.debug.diagnosis.findings import Diagnosis
from graphad.viz import labels, markup
from graphad.viz.backward import ReversePass
from graphad.viz.boxes import Box
from graphad.viz.cards import Cards
from graphad.viz.colormap import ink_on
from graphad.viz.markup import ALARM, GRADIENT, INK, SOFT, Html, text
from graphad.viz.outline import Link, Outline

_SUM = "\N{GREEK CAPITAL LETTER SIGMA}"


class Drawing:
    """The boxes in `shown`. A link to any other box of the outline ends in a stub."""

    def __init__(
        self,
        outline: Outline,
        shown: Collection[Box],
        reverse: ReversePass | None,
        diagnosis: Diagnosis | None,
        *,
        forward: bool,
    ) -> None:
        self.outline, self.shown, self.reverse, self.forward = outline, shown, reverse, forward
        self.cards = Cards(outline.graph, diagnosis, shown)
        self.order = reverse.order(outline.boxes) if reverse else {}
        carrying = [link for link in outline.links if reverse and reverse.is_used(link)]
        self.arrivals = Counter(link.source for link in carrying if not link.tied)
        self.notes = reverse.notes(outline.links) if reverse else {}
        self.frames = {group for box in shown for group in box.ancestors()}

    def source(self) -> str:
        # Backward edges run against the data, so flipping the page keeps each box in its place.
        return markup.document(self._statements(), self._legend(), upward=not self.forward)

    def _statements(self) -> Iterator[str]:
        yield from self._group(self.outline.tree.root, level=0)
        stubs: set[tuple[Box, bool]] = set()
        for link in self.outline.links:
            has_source, has_reader = link.source in self.shown, link.reader in self.shown
            if has_source and has_reader:
                yield self._link(link, link.source.path, link.reader.path)
            elif has_source or has_reader:
                box = link.source if has_source else link.reader
                if (box, has_source) not in stubs:
                    stubs.add((box, has_source))
                    stub = f"({'after' if has_source else 'before'} {box.path})"
                    yield markup.node(stub, label=labels.MORE, shape="plain", style="")
                    yield self._link(link, *((box.path, stub) if has_source else (stub, box.path)))
        for result, carry in self.outline.loops():
            if result in self.shown and carry in self.shown:
                yield self._loop(result, carry)

    def _group(self, group: Box, level: int) -> Iterator[str]:
        for box in group.children:
            if box in self.shown:
                yield self._box(box)
            elif box in self.frames and (box.kind == "stretch" or len(box.children) == 1):
                yield from self._group(box, level)
            elif box in self.frames:
                # No title: edges would cross it, and the boxes spell their whole paths.
                yield from markup.frame(box.path, level, self._group(box, level + 1))

    def _box(self, box: Box) -> str:
        card = self.cards.of(box)
        number = f"{self.order[box]}  " if box in self.order else ""
        title = text(number, card.ink(GRADIENT), 11, bold=True)
        title = Html(title + text(card.title, card.ink(INK), 11, bold=True))
        tag = text(card.tag and f"  {card.tag}", card.ink(INK if box.steps else SOFT), 10)
        rows = [*card.rows, (self.notes.get(box, ""), GRADIENT)]
        if self.arrivals[box] > 1:
            rows.append((f"{_SUM} of {self.arrivals[box]} gradients", GRADIENT))
        lines = [text(words, card.ink(color), bold=color == ALARM) for words, color in rows]
        look: dict[str, object] = {"fillcolor": card.fill}
        look |= {"shape": "box3d", "style": "filled", "margin": "0.16,0.08"} if box.is_group else {}
        look |= {"penwidth": 1.8} if card.is_result else {}
        look |= {"penwidth": 3, "color": ALARM} if card.is_origin else {}
        return markup.node(box.path, label=markup.stacked([title + tag, *lines]), **look)

    def _link(self, link: Link, source: str, reader: str) -> str:
        tied = ", ".join(param.name for param in link.tied)
        look: dict[str, object] = {"style": "dashed"} if tied else {}
        carries = self.reverse is not None and self.reverse.is_used(link)
        note = self.reverse.cut(link) if self.reverse else ""
        if words := " ".join(filter(None, [tied, note and f"({note})" if tied else note])):
            look["label"] = text(f"  {words}", SOFT, 8)
        if self.forward:
            # One route for both passes keeps the layout that of the forward picture.
            both = {"color": f"{SOFT}:{GRADIENT}", "dir": "both", "penwidth": 1.1}
            return markup.edge(source, reader, **look, **(both if carries else {}))
        empty = {"style": "dotted", "color": SOFT, "arrowhead": "none"}
        look |= {"color": GRADIENT} if carries else empty
        return markup.edge(reader, source, **look, penwidth=1.3)

    def _loop(self, result: Box, carry: Box) -> str:
        step = "next step" if self.forward else "step before"
        look = {"style": "dashed", "label": text(f"  {step}", SOFT, 8), "dir": "back"}
        if self.forward:
            return markup.edge(carry.path, result.path, **look)
        return markup.edge(result.path, carry.path, **look, color=GRADIENT)

    def _legend(self) -> Iterator[str]:
        if self.reverse:
            down, up = "\N{DOWNWARDS ARROW}", "\N{UPWARDS ARROW}"
            parts = [text(f"{down} value    ", SOFT)] if self.forward else []
            parts.append(text(f"{up} gradient    1, 2, ... order of visits", GRADIENT))
            parts += [] if self.forward else [text("    dotted: no gradient", SOFT)]
            yield "".join(parts)
        if self.cards.scale:
            cells = "".join(
                f'<TD BGCOLOR="{color}" WIDTH="30">{text(label, ink_on(color), 8)}</TD>'
                for label, color in self.cards.scale.ticks()
            )
            row = f"<TR><TD>{text('gradient norm of each value ', INK)}</TD>{cells}</TR>"
            yield f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="3">{row}</TABLE>'
