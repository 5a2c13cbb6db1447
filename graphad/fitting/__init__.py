"""Fitting a model's parameters to all its data at once, with standard errors."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from graphad.data.reading import Source, inputs_for, read_data
from graphad.errors import GraphadError, listing, warn
from graphad.fitting import comparison, elements, means, solvers
from graphad.fitting.convergence import Verdict
from graphad.fitting.intervals import Lower
from graphad.fitting.plotting import draw_fit
from graphad.fitting.problem import Problem, Vector
from graphad.fitting.result import Fit
from graphad.fitting.starts import starting_points
from graphad.fitting.summary import Summary
from graphad.graph.graph import Graph
from graphad.graph.lowering import needed, refuse_integer
from graphad.graph.vertex import cuts_gradient, reachable
from graphad.io.figures import format_of
from graphad.model import computations
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model, require_model
from graphad.model.params import as_written
from graphad.system import constraints
from graphad.training.rows import Rows, standardize

_DEFAULTS: dict[str, Any] = {"likelihood": None, "level": 0.95, "intervals": "auto", "derived": ()}
_DEFAULTS |= {"fix": (), "starts": 1, "evaluations": 20_000, "dtype": "float64"}
_DEMANDS: dict[str, constraints.Constraint] = {
    "likelihood": ("'sum' or 'mean', as the loss is", lambda v: v in (None, "sum", "mean")),
    "level": ("a number between 0 and 1", constraints.number(1e-300, 1)),
    "intervals": ("'auto' or 'profile'", lambda v: v in ("auto", "profile")),
    "starts": constraints.COUNT,
    "evaluations": constraints.COUNT,
}
_RESTARTS = 5  # from a lower loss that a profile came across


def fit(
    model: Model,
    data: Source | None = None,
    *,
    start: Mapping[str, Any] | None = None,
    fix: str | Iterable[str] | Mapping[str, Any] = (),
    likelihood: Literal["sum", "mean"] | None = None,
    level: float | None = None,
    intervals: Literal["auto", "profile"] | None = None,
    derived: Paths = None,
    starts: int | None = None,
    evaluations: int | None = None,
    plot: str | os.PathLike[str] | None = None,
) -> Fit:
    """Minimises the loss, on a copy of the model in float64.

    Args:
        model: Its values are the starting point, and its parameters' `bounds` hold.
        data: A file, a data frame, or arrays by input name: by default, the spec's file.
        start: Other starting values, by path or by element, such as `w[2]`.
        fix: Globs or elements to hold, beside what does not train; or a mapping to their values.
        likelihood: Says that the loss is the sum, or the mean, of a negative log-likelihood.
            Standard errors then come from its Hessian.
        level: The coverage of the confidence intervals: by default, 0.95.
        intervals: With `"profile"`, all follow the loss. By default, only those that need to.
        derived: Vertices that get estimates, errors and intervals too.
        starts: From how many starting points to search.
        evaluations: Roughly how often to compute the loss, from each start, before giving up.
        plot: A `.png`, `.svg` or `.pdf` file for the data, the curve and the residuals.

    A fit that does not converge, or cannot tell parameters apart, is returned with a warning.
    """
    given: dict[str, Any] = {
        "likelihood": likelihood,
        "level": level,
        "intervals": intervals,
        "starts": starts,
    }
    given |= {"derived": as_paths(derived), "evaluations": evaluations}
    settings = _settings(require_model(model, "fit").graph, given)
    graph = model.graph
    if graph.dtype != settings["dtype"]:
        graph = graph.replace(dtype=settings["dtype"])
    loss = computations.scalar(graph, None)
    if plot is not None:
        format_of(plot)
        comparison.compared(graph)
    for path in settings["derived"]:
        refuse_integer(graph[path])
    dataset = read_data(graph, inputs_for(graph, [loss.name, *settings["derived"]]), data)
    values = as_written(model.graph, model.params)
    copy = Model(dataset.described(graph), values, seed=model.seed, backend=model.backend)
    elements.assign(copy, {**(start or {}), **(fix if isinstance(fix, Mapping) else {})})
    fixed = [*settings["fix"], *(as_paths(fix) or ())]
    if not (free := elements.free_elements(copy.graph, fixed)):
        raise GraphadError("the model has no parameters to fit", "Declare them under `params`.")
    standardize(copy, Rows.of(graph, dataset.arrays))
    problem = Problem(copy, dataset.arrays, free)
    problem.require_sound_start()
    paths = (copy.graph[path].name for path in settings["derived"])
    vectors = {path: problem.vector(copy.graph[path]) for path in paths if path not in free}
    with np.errstate(all="ignore"):  # trial steps overflow
        result, summary = _fitted(problem, settings, vectors)
        if plot is not None:
            state = "" if result.converged else " (not converged)"
            title = f"loss = {result.loss:.4g}{state}"
            drawn = comparison.comparison(problem, dataset, summary.known, result.level)
            draw_fit(drawn, title, Path(plot))
    for alarm in summary.alarms:
        warn(alarm)
    return result


def _settings(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = _DEFAULTS | graph.settings.get("fit", {})
    chosen |= {key: value for key, value in given.items() if value is not None}
    constraints.require(chosen, _DEMANDS)
    return chosen


def _fitted(
    problem: Problem, settings: Mapping[str, Any], derived: Mapping[str, Vector]
) -> tuple[Fit, Summary]:
    def solved(start: Any) -> solvers.Solution:
        return solvers.solve(problem, start, problem.evaluations + int(settings["evaluations"]))

    divisor = means.divisor(problem, settings["likelihood"]) if settings["likelihood"] else 0
    count = int(settings["starts"])
    drawn = itertools.islice(starting_points(problem), 20 * count)
    sound = (x for x in drawn if count == 1 or math.isfinite(problem.value(x)))
    found = [solved(x) for x in itertools.islice(sound, count)]
    for attempt in itertools.count():
        best = solvers.best_of(found)
        solution = found[best[0]]
        if stuck := _unmovable(problem):
            solution = solution._replace(verdict=Verdict(False, stuck))
        elif attempt > _RESTARTS:
            solution = solution._replace(verdict=Verdict(False, "The loss keeps falling."))
        summary = Summary(problem, solution, settings, divisor)
        reached = sum(place < count for place in best)
        if count > 1:
            summary.notes.append(f"{reached} of {min(len(found), count)} starts reached this loss.")
        try:
            return summary.fit(derived, reached), summary
        except Lower as lower:
            found.append(solved(lower.x))
    raise AssertionError("what has not converged has no profile")


def _unmovable(problem: Problem) -> str:
    """Names the parameters that reach the loss only through jumps, such as comparisons."""
    graph = problem.model.graph
    smooth = set(reachable([problem.loss], lambda v: () if cuts_gradient(v) else v.operands))
    used = set(needed(graph, [problem.loss]))
    stuck = [path for path in problem.free if graph[path] in used - smooth]
    return (
        ""
        if not stuck
        else (
            f"The gradient cannot move {listing(stuck)}, on which the loss depends only through a "
            "comparison, a rounding or a cut. Smooth the step, as with sigmoid((t - at) / width), "
            "or hold it with `fix`."
        )
    )
