"""`fit`: its settings, and the way from a model and its data to the result."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from graphad.data.reading import Source, inputs_for, read_data
from graphad.errors import GraphadError, listing, warn
from graphad.fitting import coordinates, parameters
from graphad.fitting.convergence import Status
from graphad.fitting.covariance import dense
from graphad.fitting.inference import Inference
from graphad.fitting.intervals import NotMinimum
from graphad.fitting.likelihood import loss_divisor
from graphad.fitting.multistart import starting_points
from graphad.fitting.plotting import plot_fit, prediction_and_response
from graphad.fitting.problem import Problem
from graphad.fitting.result import Fit
from graphad.fitting.solvers import Solution, best_of, solve
from graphad.graph.lowering import needed, refuse_integer
from graphad.graph.splitting import Joined, complex_params, split_values, with_real_params
from graphad.graph.vertex import cuts_gradient, reachable
from graphad.io.figures import format_of
from graphad.ir.node import Array
from graphad.model import computations
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model, require_model
from graphad.model.params import as_written
from graphad.system import constraints
from graphad.training.rows import Rows, standardize

_DEFAULTS: dict[str, Any] = {"likelihood": None, "level": 0.95, "intervals": "auto", "derived": ()}
_DEFAULTS |= {"fix": (), "starts": 1, "evaluations": 20_000, "dtype": "float64"}
_CONSTRAINTS: dict[str, constraints.Constraint] = {
    "likelihood": ("'sum' or 'mean', as the loss is", lambda v: v in (None, "sum", "mean")),
    "level": ("a number between 0 and 1", constraints.number(1e-300, 1)),
    "intervals": ("'auto' or 'profile'", lambda v: v in ("auto", "profile")),
    "starts": constraints.COUNT,
    "evaluations": constraints.COUNT,
}
_BY_PATH = "params", "stderr", "intervals"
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
    """Minimises the loss over all the data, and estimates standard errors and intervals.

    It works on a float64 copy of the model. If the fit does not converge, or the parameters are not
    identifiable, it warns and still returns the result.

    Args:
        model: Its values are the starting point, and its parameters' `bounds` are respected.
        data: A file, a data frame, or arrays by input name. By default, the spec's file.
        start: Other starting values, by path or by element, such as `w[2]`.
        fix: Globs or elements to hold constant, or a mapping from them to their values.
        likelihood: `"sum"` or `"mean"` declares that the loss is a negative log-likelihood.
            Standard errors then come from its Hessian.
        level: The confidence level, 0.95 by default.
        intervals: `"profile"` profiles every interval. By default, only those that need it.
        derived: Vertices that also get estimates, standard errors and intervals.
        starts: The number of starting points.
        evaluations: The approximate limit on loss evaluations for each start.
        plot: A `.png`, `.svg` or `.pdf` file for a plot of the data, the curve and the residuals.
            For an HTML report, give the result to `draw`.
    """
    graph = require_model(model, "fit").graph
    given: dict[str, Any] = {"likelihood": likelihood, "level": level, "intervals": intervals}
    given |= {"starts": starts, "derived": as_paths(derived), "evaluations": evaluations}
    settings = _DEFAULTS | graph.settings.get("fit", {})
    settings |= {key: value for key, value in given.items() if value is not None}
    constraints.require(settings, _CONSTRAINTS)
    if graph.dtype != settings["dtype"]:
        graph = graph.replace(dtype=settings["dtype"])
    loss = computations.scalar(graph, None)
    if plot is not None:
        format_of(plot)
        prediction_and_response(graph)
    for path in settings["derived"]:
        refuse_integer(graph[path])
        if graph[path].type.dtype.is_complex:
            hint = "Name its real part, its imaginary part or its abs."
            raise GraphadError(
                f"'{path}' is complex, and so has no interval", hint, graph[path].location
            )
    dataset = read_data(graph, inputs_for(graph, [loss.name, *settings["derived"]]), data)
    # The result can draw them later, when the caller's own may have changed.
    dataset = replace(dataset, arrays={k: x.copy() for k, x in dataset.arrays.items()})
    values = as_written(model.graph, model.params)
    graph = dataset.described(graph)
    real = with_real_params(graph) if complex_params(graph) else graph
    copy = Model(real, split_values(graph, values), seed=model.seed, backend=model.backend)
    given = {**(start or {}), **(fix if isinstance(fix, Mapping) else {})}
    parameters.assign(copy, split_values(graph, given))
    fixed = split_values(graph, dict.fromkeys([*settings["fix"], *(as_paths(fix) or ())], 0))
    if not (free := parameters.free_elements(copy.graph, fixed)):
        raise GraphadError("the model has no parameters to fit", "Declare them under `params`.")
    standardize(copy, Rows.of(graph, dataset.arrays))
    problem, made = _problem(copy, dataset.arrays, free), coordinates.constrained(copy, free)
    problem.check_start()
    if any(copy.graph[path].arguments["constraint"] == "simplex" for path in made):
        # Their coordinates depend on which share is the largest, so a first fit finds that.
        with np.errstate(all="ignore"):
            x = solve(problem, problem.start, int(settings["evaluations"])).point.x
        problem.at(x)
        copy.params.update(
            problem.model.run(outputs=[*made])
            | {k: v for k, v in problem.by_path(x).items() if k in free}
        )
        problem = _problem(copy, dataset.arrays, free)
    settings["derived"] = [*made, *settings["derived"]]
    with np.errstate(all="ignore"):  # trial steps overflow
        result, inference = _estimate(problem, settings)
        columns = dataset.encodings.get("columns", {})
        plotted = partial(plot_fit, result, problem, inference.covariance, columns)
        if plot is not None:
            plotted(plot)
    result = replace(result, _plot=plotted)
    for warning in inference.warnings:
        warn(warning)
    if made:
        result = _as_written(result, problem, copy, free)
    if real is graph:
        own = Model(graph, result.model.params, seed=model.seed, backend=model.backend)
        return replace(result, model=own)
    values = Joined(copy.params)
    whole = Model(
        graph, {path: values[path] for path in graph.params}, seed=model.seed, backend=model.backend
    )
    return replace(result, model=whole, params=Joined(result.params), stderr=Joined(result.stderr))


def _problem(model: Model, data: Mapping[str, Array], free: Mapping[str, Array]) -> Problem:
    """Its variables have only bounds."""
    if paths := coordinates.constrained(model, free):
        for path in paths:
            coordinates.check_start(model.graph[path], model.params[path], free[path])
        old, model = model.params, coordinates.in_coordinates(model, paths, is_density=False)
        masks = {k: np.full(x.shape, True) for k, x in model.params.items() if k not in old}
        free = {path: mask for path, mask in free.items() if path not in paths} | masks
    return Problem(model, data, free)


def _as_written(result: Fit, problem: Problem, model: Model, free: Mapping[str, Array]) -> Fit:
    """The result in the parameters of the model, from one in their coordinates."""
    paths = [*free, *(path for path in result.params if path not in problem.free)]
    parts: dict[str, Any] = {
        key: {path: getattr(result, key)[path] for path in paths} for key in _BY_PATH
    }
    model.params.update({path: result.params[path] for path in free})
    is_free, covariance = np.concatenate([*free.values()], None), result._covariance
    if covariance:
        x = np.concatenate([result.params[path] for path in problem.free], None)[problem.is_free]
        rows = [dense(problem.function(problem.model.graph[path]).jacobian(x)) for path in free]
        errors = np.concatenate([result.stderr[path] for path in free], None)
        covariance = partial(_mapped, covariance, np.concatenate(rows)[is_free], errors[is_free])
    names = [
        x for path in free for x in parameters.element_names(model.graph, path, free[path].shape)
    ]
    return replace(
        result, model=model, names=names, _covariance=covariance, _is_free=is_free, **parts
    )


def _mapped(covariance: Callable[[], Array], jacobian: Array, errors: Array) -> Array:
    found = jacobian @ np.nan_to_num(covariance()) @ jacobian.T
    return np.where(np.isnan(errors + errors[:, None]), np.nan, found)


def _estimate(problem: Problem, settings: Mapping[str, Any]) -> tuple[Fit, Inference]:
    def solved(start: Array) -> Solution:
        return solve(problem, start, problem.evaluations + int(settings["evaluations"]))

    vertices = [problem.model.graph[path] for path in settings["derived"]]
    derived = {v.name: problem.function(v) for v in vertices if v.name not in problem.free}
    divisor = loss_divisor(problem, settings["likelihood"]) if settings["likelihood"] else 0
    count, profiles_all = int(settings["starts"]), settings["intervals"] == "profile"
    found = [solved(x) for x in starting_points(problem, count)]
    failure = _step_function_fault(problem)
    for attempt in itertools.count():
        best = best_of(found)
        solution, reached = found[best[0]], sum(place < count for place in best)
        if cause := failure or ("The loss keeps falling." if attempt > _RESTARTS else ""):
            solution = solution._replace(status=Status(False, cause))
        inference = Inference(problem, solution, divisor, settings["level"], profiles_all)
        if count > 1:
            tried = min(len(found), count)
            inference.notes.append(f"{reached} of {tried} starts reached this loss.")
        try:
            return inference.result(derived, reached), inference
        except NotMinimum as lower:
            found.append(solved(lower.x))
    raise AssertionError("what has not converged has no profile")


def _step_function_fault(problem: Problem) -> str:
    """Names the parameters that reach the loss only through jumps, such as comparisons."""
    graph = problem.model.graph
    smooth = set(reachable([problem.loss], lambda v: () if cuts_gradient(v) else v.operands))
    through_jumps = set(needed(graph, [problem.loss])) - smooth
    stuck = listing([path for path in problem.free if graph[path] in through_jumps])
    return stuck and (
        f"The gradient cannot move {stuck}, on which the loss depends only through a "
        "comparison, a rounding or a cut. Smooth the step, as with sigmoid((t - at) / width), "
        "or hold it with `fix`."
    )
