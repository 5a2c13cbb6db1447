"""A drawing, and the formats in which it can be saved."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphad.errors import GraphadError
from graphad.io.atomic import write_atomically
from graphad.system import locks

MOST_BOXES = 1000  # beyond these, layout takes minutes and nothing can be read
_FORMATS = ("dot", "svg", "png", "pdf", "html")
_PNG_DPI, _PNG_INCHES = 160, 100  # Cairo cannot make a much larger bitmap
_GRAPHVIZ = locks.lock()  # it keeps global state


class Picture:
    """A drawing. Jupyter shows it inline; `dot` is its Graphviz source."""

    dot: str

    def __init__(self, dot: str, boxes: int, report: Callable[[], str] | None = None) -> None:
        self.dot, self._boxes, self._report = dot, boxes, report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `.dot`, `.svg`, `.png`, `.pdf`, or the interactive report as `.html`."""
        write_atomically(path, self._rendered(format_of(path)))

    def __repr__(self) -> str:
        return f"<Picture of {self._boxes:,} boxes>"

    def _repr_svg_(self) -> str:
        return self._rendered("svg").decode()

    def _rendered(self, format: str) -> bytes:
        if format == "dot":
            return self.dot.encode()
        if format == "html":
            if self._report is None:
                raise GraphadError(
                    "the HTML report shows vertices, not primitives or kernels",
                    "Save these as .svg, .png or .pdf.",
                )
            return self._report().encode()
        if self._boxes > MOST_BOXES:
            raise GraphadError(
                f"the picture has {self._boxes:,} boxes, and only {MOST_BOXES:,} can be laid out",
                "Draw a part with --focus, fold it with a smaller --depth, or save it as .dot.",
            )
        try:
            import pygraphviz
        except ImportError:
            raise GraphadError(
                f"a .{format} picture needs pygraphviz, which has no wheel for some systems",
                "Save it as .html or .dot. Or install Graphviz, and then `pip install pygraphviz`.",
            ) from None
        graph = pygraphviz.AGraph(string=self.dot)
        if format == "png":
            graph.graph_attr.update(dpi=_PNG_DPI, size=_PNG_INCHES)
        with _GRAPHVIZ, _quiet_libraries():
            return bytes(graph.draw(format=format, prog="dot"))


def format_of(path: str | os.PathLike[str]) -> str:
    format = Path(path).suffix.lower()[1:]
    if format not in _FORMATS:
        hint = f"Use {', '.join(f'.{each}' for each in _FORMATS[:-1])} or .{_FORMATS[-1]}."
        raise GraphadError(f"cannot save a picture as '{path}'", hint)
    return format


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Graphviz's own Fontconfig complains to standard error about the system's configuration."""
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
