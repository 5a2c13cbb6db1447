"""`draw`: from a model and the caller's wishes to a picture."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from graphad.debug.diagnosis.findings import Diagnosis
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model
from graphad.system import collector
from graphad.viz import history, report
from graphad.viz.boxes import Tree
from graphad.viz.dot import Drawing
from graphad.viz.flow import ReversePass
from graphad.viz.outline import folded, in_focus
from graphad.viz.picture import MOST_BOXES, Picture, format_of
from graphad.viz.programs import Listing

if TYPE_CHECKING:
    from graphad.data.reading import Source
    from graphad.training.run import Run

Passes = Literal["forward", "backward", "both"]
Level = Literal["vertices", "primitives", "kernels"]
_MOST_UNASKED = 100  # boxes, beyond which a picture for which no depth was chosen is abridged


def draw(
    model: Model | Graph,
    out: str | os.PathLike[str] | None = None,
    *,
    passes: Passes | None = None,
    depth: int | None = None,
    focus: Paths = None,
    radius: int = 1,
    level: Level = "vertices",
    data: Source | Diagnosis | None = None,
    training: bool = False,
    run: Run | str | os.PathLike[str] | None = None,
) -> Picture:
    """A picture of a model or a graph, which is also saved if `out` is given.

    Args:
        model: Without `data`, only its structure is drawn.
        out: A `.dot`, `.svg`, `.png` or `.pdf` file, or `.html` for the interactive report.
        passes: `"forward"`, `"backward"` or `"both"`: by default forward, and in a report both.
        depth: Blocks are folded to paths of this many parts: by default, to what fits a page.
        focus: Paths or globs of vertices or blocks. Only they and their neighbours are drawn.
        radius: How many links away from the focus a neighbour may be.
        level: `"vertices"`, the `"primitives"` that they lower to, or the fused `"kernels"`.
        data: Arrays by input name, a file, or what `diagnose` gave. It colours the vertices by
            gradient norm, and marks where numbers stop being finite.
        training: Whether to use batch statistics and dropout.
        run: What `train` gave, or its folder. The HTML report charts it.
    """
    graph = model.graph if isinstance(model, Model) else model
    if not isinstance(graph, Graph):
        raise GraphadError(
            f"draw needs a Model or a Graph, not a {type(model).__name__}",
            "Open a file with ga.load.",
        )
    is_report = out is not None and format_of(out) == "html"
    passes = passes or ("both" if is_report and graph.loss else "forward")
    _check_choice("pass", passes, Passes)
    _check_choice("level", level, Level)
    if not isinstance(radius, int) or radius < 0:
        raise GraphadError(f"'radius' must be a whole number, 0 or more, not {radius!r}")
    if out is not None and run is not None and not is_report:
        raise GraphadError("only the HTML report shows a training run", "Save it as .html.")
    with collector.paused():
        tree = Tree(graph)
        focused = in_focus(tree, paths) if (paths := as_paths(focus)) else []
        if level != "vertices":
            if data is not None and not is_report:  # which is refused as such
                raise GraphadError(f"data colours vertices, not {level}", "Leave one of them out.")
            picture = _program(graph, level, passes, focused, training)
        else:
            epochs = [] if run is None else history.epochs_of(run)
            diagnosis = _diagnosis(model, data, training)
            picture = _vertices(tree, passes, depth, focused, radius, diagnosis, epochs)
        if out is not None:
            picture.save(out)
    return picture


def _check_choice(noun: str, word: str, choices: Any) -> None:
    if word not in get_args(choices):
        raise GraphadError(f"there is no {noun} {word!r}", did_you_mean(word, get_args(choices)))


def _diagnosis(
    model: Model | Graph, data: Source | Diagnosis | None, training: bool
) -> Diagnosis | None:
    if data is None or isinstance(data, Diagnosis):
        return data
    from graphad.debug.diagnosis.doctor import diagnose

    if not isinstance(model, Model):
        raise GraphadError("a Graph has no parameters to run data through", "Draw a Model.")
    return diagnose(model, data, training=training)


def _vertices(
    tree: Tree,
    passes: Passes,
    depth: int | None,
    focused: Sequence[Vertex],
    radius: int,
    diagnosis: Diagnosis | None,
    epochs: Sequence[history.Epoch],
) -> Picture:
    graph = tree.graph
    findings = () if diagnosis is None else diagnosis.findings
    origins = [graph[f.vertex] for f in findings if f.kind == "non_finite" and depth is None]
    outline = folded(
        tree,
        1 if depth is None and focused else depth,
        most=MOST_BOXES if depth or focused else _MOST_UNASKED,
        repeats=diagnosis is not None,  # with data, their steps are no longer alike
        revealed=[*focused, *origins],
    )
    shown = outline.near(focused, radius) if focused else set(outline.boxes)
    reverse = None if passes == "forward" else ReversePass(graph)
    drawing = Drawing(outline, shown, reverse, diagnosis, forward=passes != "backward")
    page = functools.partial(report.page, outline, reverse, passes, focused, diagnosis, epochs)
    return Picture(drawing.source(), len(shown), page)


def _program(
    graph: Graph, level: Level, passes: Passes, focused: Sequence[Vertex], training: bool
) -> Picture:
    listing = Listing(graph, backward=passes != "forward", training=training)
    if level == "kernels":
        listing.add_kernels()
    else:
        listing.add_primitives()
    paths = {vertex.name for vertex in focused} if focused else None
    cells = listing.chosen(paths, forward=passes != "backward")
    if not cells:
        raise GraphadError(
            f"there are no {level} to draw",
            "The work of a vertex may be fused into its reader's. Widen the focus.",
        )
    return Picture(listing.source(cells), len(cells))
