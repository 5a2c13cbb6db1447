"""Fitting a model's parameters to all its data at once, with standard errors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from graphad.errors import GraphadError, warn
from graphad.fitting import comparison, solvers
from graphad.fitting.problem import Problem
from graphad.fitting.result import Fit, summarized
from graphad.graph.graph import Graph
from graphad.model import questions
from graphad.model.gradients import as_paths, matching
from graphad.model.model import Model, require_model
from graphad.model.params import as_written
from graphad.optim import calls
from graphad.plots.canvas import format_of
from graphad.plots.fitted import draw_fit
from graphad.tables.reading import Source, inputs_for, read_data
from graphad.training.rows import Rows, standardize

_DEFAULTS = {"likelihood": None, "level": 0.95, "evaluations": 20_000, "dtype": "float64"}
_DEMANDS: dict[str, calls.Demand] = {
    "likelihood": ("'sum' or 'mean', as the loss is", lambda v: v in (None, "sum", "mean")),
    "level": ("a number between 0 and 1", calls.number(1e-300, 1)),
    "evaluations": calls.COUNT,
}


def fit(
    model: Model,
    data: Source | None = None,
    *,
    start: Mapping[str, Any] | None = None,
    fix: str | Iterable[str] = (),
    likelihood: Literal["sum", "mean"] | None = None,
    level: float | None = None,
    evaluations: int | None = None,
    plot: str | os.PathLike[str] | None = None,
) -> Fit:
    """Minimises the loss, on a copy of the model in float64 unless the spec states another dtype.

    Args:
        model: Its values are the starting point, and its parameters' `bounds` hold.
        data: A file, a data frame, or arrays by input name: by default, the spec's file.
        start: Other starting values, by path.
        fix: Globs of parameters to hold, beside those that do not train.
        likelihood: Says that the loss is the sum, or the mean over the rows, of a negative
            log-likelihood. Standard errors then come from its Hessian.
        level: The coverage of the confidence intervals: by default, 0.95.
        evaluations: Roughly how often to compute the loss before giving up.
        plot: A `.png`, `.svg` or `.pdf` file for the data, the curve and the residuals.

    A fit that does not converge, or cannot tell parameters apart, is returned with a warning.
    """
    given = {"likelihood": likelihood, "level": level, "evaluations": evaluations}
    settings = _settings(require_model(model, "fit").graph, given)
    graph = model.graph.replace(dtype=settings["dtype"])
    loss = questions.scalar(graph, None)
    held = {
        path for glob in as_paths(fix) or () for path in matching(glob, graph.params, "parameter")
    }
    if not (free := [path for path in graph.trainable if path not in held]):
        raise GraphadError("the model has no parameters to fit", "Declare them under `params`.")
    if plot is not None:
        format_of(plot)
        comparison.compared(graph)
    dataset = read_data(graph, inputs_for(graph, [loss.name]), data)
    rows = Rows.of(graph, dataset.arrays)
    values = as_written(model.graph, model.params)
    copy = Model(dataset.described(graph), values, seed=model.seed, backend=model.backend)
    copy.params.update(start or {})
    standardize(copy, rows)
    problem = Problem(copy, dataset.arrays, free)
    problem.require_sound_start()
    observations = _observations(settings["likelihood"], rows)
    is_squares = problem.is_squares()
    solve = solvers.least_squares if is_squares else solvers.minimize
    solution = solve(problem, int(settings["evaluations"]))
    residuals = problem.residual_count(solution.x) if is_squares else 0
    if is_squares and observations:
        solution = solvers.with_hessian(problem, solution)
    result, alarms = summarized(
        problem, solution, residuals=residuals, observations=observations, level=settings["level"]
    )
    if plot is not None:
        state = "" if result.converged else " (not converged)"
        title = f"loss = {result.loss:.4g}{state}"
        draw_fit(comparison.comparison(copy, dataset), title, Path(plot))
    for alarm in alarms:
        warn(alarm)
    return result


def _settings(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = _DEFAULTS | graph.settings.get("fit", {})
    chosen |= {key: value for key, value in given.items() if value is not None}
    calls.require(chosen, _DEMANDS)
    return chosen


def _observations(likelihood: str | None, rows: Rows) -> int:
    """The factor that makes the loss the negative log-likelihood of all the data, or else 0."""
    if likelihood == "mean" and not rows.axes:
        raise GraphadError(
            "`likelihood: mean` needs to count the rows, but no input has a size named 'batch'",
            "Make the loss a sum, and say `likelihood: sum`.",
        )
    return {None: 0, "sum": 1, "mean": len(rows)}[likelihood]
