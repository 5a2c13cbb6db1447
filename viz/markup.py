"""Graphviz's DOT language: quoting, labels and the look that all pictures share."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator

from graphad.errors import abridge

# Slate and orange differ in lightness too, so they survive colour blindness and grey print.
INK, SOFT, GRADIENT, PARAMS, ALARM = "#1f2933", "#52606d", "#d55e00", "#1f5c99", "#b3002d"
FILLS = {"input": "#e3f4ea", "layer": "#e1edfa", "plain": "#ffffff", "loss": "#fdecd9"}
_FRAMES = ("#f7f8fa", "#edf0f4")
_FONT = "Helvetica,Arial,sans-serif"
_LARGE = 300  # boxes and edges, beyond which the layout trades polish for time


class Html(str):
    """Markup for a label, in which the user's text is already escaped."""


def printable(text: str) -> str:
    """Without the characters that XML forbids, which would make Graphviz refuse the picture."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def text(words: str, color: str, size: int = 9, *, bold: bool = False) -> Html:
    """Markup that shows the words as they are."""
    shown = html.escape(printable(abridge(words, 72))).replace("\\", "&#92;&#92;")
    shown = f"<B>{shown}</B>" if bold else shown
    return Html(f'<FONT COLOR="{color}" POINT-SIZE="{size}">{shown}</FONT>' if words else "")


def stacked(rows: Iterable[str]) -> Html:
    cells = "".join(f"<TR><TD>{row}</TD></TR>" for row in rows if row)
    table = f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{cells}</TABLE>'
    return Html(table if cells else " ")


def quoted(value: object) -> str:
    if isinstance(value, Html):
        return f"<{value}>"
    return '"{}"'.format(printable(str(value)).replace("\\", "\\\\").replace('"', '\\"'))


def attributes(**values: object) -> str:
    return f"[{', '.join(f'{key}={quoted(value)}' for key, value in values.items())}]"


def node(name: object, **look: object) -> str:
    return f"{quoted(name)} {attributes(**look)}"


def edge(tail: object, head: object, **look: object) -> str:
    return f"{quoted(tail)} -> {quoted(head)} {attributes(**look)}"


def frame(name: object, level: int, statements: Iterable[str]) -> Iterator[str]:
    yield f"subgraph {quoted(f'cluster_{name}')} {{"
    look = {"style": "rounded,filled", "color": "#cbd2d9", "fillcolor": _FRAMES[level % 2]}
    yield f"graph {attributes(label='', **look)}"
    yield from statements
    yield "}"


def document(statements: Iterable[str], legend: Iterable[str], *, upward: bool = False) -> str:
    lines = list(statements)
    page: dict[str, object] = {"rankdir": "BT" if upward else "TB", "nodesep": 0.4, "ranksep": 0.42}
    if len(lines) > _LARGE:
        page |= {"nslimit": 2, "mclimit": 0.2, "splines": "line"}
    rows = [row for row in legend if row]
    page |= {"label": stacked([" ", *rows]), "labelloc": "b"} if rows else {}
    box = {"shape": "box", "style": "rounded,filled", "margin": "0.12,0.06", "height": 0.3}
    head = [
        "digraph graphad {",
        f"graph {attributes(**page, pad=0.15, fontname=_FONT, fontsize=9)}",
        f"node {attributes(**box, fontname=_FONT, fontsize=9, color=SOFT, penwidth=0.8)}",
        f"edge {attributes(fontname=_FONT, fontsize=8, arrowsize=0.6, color=SOFT)}",
    ]
    return "\n".join([*head, *lines, "}", ""])
