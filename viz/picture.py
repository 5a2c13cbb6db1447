"""`draw`, and the picture that it gives."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.model.model import Model
from graphad.model.storage import write_atomically
from graphad.viz.dot import to_dot
from graphad.viz.outline import Outline

Passes = Literal["forward", "backward", "both"]
_MOST_BOXES = 2000  # beyond these, layout takes minutes and nothing can be read
_PNG_DPI = 160
_GRAPHVIZ = threading.Lock()  # it keeps global state


@dataclass(frozen=True)
class Picture:
    """A drawing. Jupyter shows it inline; `dot` is its Graphviz source."""

    dot: str = field(repr=False)
    boxes: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `.dot`, `.svg`, `.png` or `.pdf`."""
        format = Path(path).suffix.lower()[1:]
        if format not in ("dot", "svg", "png", "pdf"):
            raise GraphadError(
                f"cannot save a picture as '{path}'", "Use .dot, .svg, .png or .pdf."
            )
        write_atomically(path, self.dot.encode() if format == "dot" else self._rendered(format))

    def _repr_svg_(self) -> str:
        return self._rendered("svg").decode()

    def _rendered(self, format: str) -> bytes:
        if self.boxes > _MOST_BOXES:
            raise GraphadError(
                f"the picture has {self.boxes:,} boxes, and only {_MOST_BOXES:,} can be laid out",
                "Fold its blocks with a smaller depth, or save it as .dot.",
            )
        import pygraphviz

        graph = pygraphviz.AGraph(string=self.dot)
        if format == "png":
            graph.graph_attr["dpi"] = _PNG_DPI
        with _GRAPHVIZ, _quiet_libraries():
            return bytes(graph.draw(format=format, prog="dot"))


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


def draw(
    model: Model | Graph,
    out: str | os.PathLike[str] | None = None,
    *,
    passes: Passes = "forward",
    depth: int | None = None,
) -> Picture:
    """A picture of a model or a graph, which is also saved if `out` is given.

    Args:
        model: Only its structure is drawn, so no data is needed.
        out: A `.dot`, `.svg`, `.png` or `.pdf` file.
        passes: `"forward"`, `"backward"` or `"both"`.
        depth: Blocks are folded to paths of this many parts: by default, to what fits a page.
    """
    graph = model.graph if isinstance(model, Model) else model
    if not isinstance(graph, Graph):
        raise GraphadError(
            f"draw needs a Model or a Graph, not a {type(model).__name__}",
            "Open a file with ga.load.",
        )
    if passes not in get_args(Passes):
        raise GraphadError(f"there is no pass {passes!r}", did_you_mean(passes, get_args(Passes)))
    outline = Outline(graph, depth)
    dot = to_dot(outline, forward=passes != "backward", backward=passes != "forward")
    picture = Picture(dot, len(outline.boxes))
    if out is not None:
        picture.save(out)
    return picture
