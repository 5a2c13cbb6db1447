"""`draw`: checks the options, and makes the picture that they ask for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from graphad.debug.diagnosis.findings import Diagnosis
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.graph.vertex import Vertex
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model
from graphad.system import collector
from graphad.viz import history, report
from graphad.viz.backward import ReversePass
from graphad.viz.boxes import Tree
from graphad.viz.dot import Drawing
from graphad.viz.outline import Outline, folded, in_focus
from graphad.viz.picture import MOST_BOXES, Picture, format_of
from graphad.viz.programs import picture_of_program

if TYPE_CHECKING:
    from graphad.data.reading import Source
    from graphad.fitting.result import Fit
    from graphad.sampling.result import Posterior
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
    run: Run | Fit | Posterior | str | os.PathLike[str] | None = None,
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
        run: What `train` gave or its folder, or what `fit` or `sample` gave, for the HTML report.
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
        raise GraphadError("only the HTML report shows a run", "Save it as .html.")
    if level != "vertices" and data is not None and not is_report:  # which is refused as such
        raise GraphadError(f"data colours vertices, not {level}", "Leave one of them out.")
    with collector.paused():
        tree = Tree(graph)
        focused = in_focus(tree, paths) if (paths := as_paths(focus)) else []
        if level != "vertices":
            picture = picture_of_program(graph, level, passes, focused, training)
        else:
            outcome = _outcome(run, tree)
            diagnosis = _diagnosis(model, data, training)
            outline = _outline(tree, depth, focused, diagnosis)
            shown = outline.near(focused, radius) if focused else set(outline.boxes)
            reverse = None if passes == "forward" else ReversePass(graph)
            dot = Drawing(outline, shown, reverse, diagnosis, forward=passes != "backward").source()
            page = partial(report.page, outline, reverse, passes, focused, diagnosis, outcome)
            picture = Picture(dot, len(shown), page)
        if out is not None:
            picture.save(out)
    return picture


def _outcome(run: Any, tree: Tree) -> dict[str, Any]:
    """What the report shows of a run."""
    estimates = None
    if hasattr(run, "converged"):
        from graphad.viz.estimates import described

        run, estimates = None, described(run, tree)
    epochs, best = history.History() if run is None else history.history_of(run, tree.graph)
    return {"charts": history.charts(tree, epochs), "bestEpoch": best, "estimates": estimates}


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


def _outline(
    tree: Tree, depth: int | None, focused: Sequence[Vertex], diagnosis: Diagnosis | None
) -> Outline:
    findings = () if diagnosis is None or depth else diagnosis.findings
    return folded(
        tree,
        1 if depth is None and focused else depth,
        most=MOST_BOXES if depth or focused else _MOST_UNASKED,
        repeats=diagnosis is not None,  # with data, their steps are no longer alike
        revealed=[*focused, *(tree.graph[f.vertex] for f in findings if f.kind == "non_finite")],
    )
