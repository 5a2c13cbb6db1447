"""`sample`: its settings, and the way from a model and its data to the draws."""

from __future__ import annotations

import os
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from graphad.data.reading import Source, inputs_for, read_data
from graphad.errors import GraphadError, describe, warn
from graphad.fitting import parameters
from graphad.fitting.problem import Problem
from graphad.graph.graph import Graph
from graphad.graph.splitting import complex_params, split_values, with_real_params
from graphad.io.figures import format_of
from graphad.ir.node import Array
from graphad.model import computations
from graphad.model.gradients import Paths, as_paths
from graphad.model.model import Model, require_model
from graphad.model.params import as_written
from graphad.sampling import diagnostics
from graphad.sampling.chains import Trace
from graphad.sampling.checks import check_posterior
from graphad.sampling.density import Density
from graphad.sampling.libraries import library
from graphad.sampling.plotting import plot_curve, plot_posterior
from graphad.sampling.result import Posterior
from graphad.sampling.stages import drawn
from graphad.sampling.starts import scattered
from graphad.system import capacity, constraints
from graphad.training.rows import Rows, standardize

_DEFAULTS: dict[str, Any] = {"draws": 1000, "tune": 500, "chains": 4, "derived": ()}
_DEFAULTS |= {"max_depth": 10}
_CONSTRAINTS: dict[str, constraints.Constraint] = {
    **dict.fromkeys(["draws", "tune", "chains"], constraints.COUNT),
    "max_depth": ("a whole number from 1 to 30", lambda n: constraints.COUNT[1](n) and n <= 30),
    "seed": ("a whole number", lambda n: isinstance(n, int | np.integer)),
    "target_accept": ("a number between 0 and 1", constraints.number(1e-300, 1)),
}


def sample(
    model: Model,
    data: Source | None = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
    derived: Paths = None,
    target_accept: float | None = None,
    max_depth: int | None = None,
    plot: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Posterior:
    """Draws from the posterior whose negative logarithm is the loss, with NUTS.

    It works on a float64 copy of the model. If the draws cannot be trusted, it warns and still
    returns them. So it does after Ctrl-C. Settings default to those of the spec's `sample` section.

    Args:
        model: The chains start near its values, and keep to its bounds and constraints.
        data: A file, a data frame, or arrays by input name. By default, the spec's file.
        draws: How many each chain keeps: 1000 by default.
        tune: Draws before those, in which the sampler adapts: 500 by default.
        chains: 4 by default.
        seed: By default, the model's.
        derived: Vertices to compute for each draw.
        target_accept: Nearer to 1, steps are shorter, and diverge less often. By default 0.9, and
            after a few divergences a second run with 0.99.
        max_depth: A draw takes at most `2 ** max_depth` gradients: 10 by default.
        plot: A `.png`, `.svg` or `.pdf` file for the marginals and the traces.
        progress: Whether to show a progress bar.
    """
    graph = require_model(model, "sample").graph.replace(dtype="float64")
    given: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "seed": seed}
    given |= {"derived": as_paths(derived), "target_accept": target_accept, "max_depth": max_depth}
    settings = _DEFAULTS | {"seed": model.seed} | graph.settings.get("sample", {})
    settings |= {key: value for key, value in given.items() if value is not None}
    constraints.require({"target_accept": 0.5} | settings, _CONSTRAINTS)
    settings |= {key: int(settings[key]) for key in _CONSTRAINTS if key != "target_accept"}
    loss, others = computations.scalar(graph, None), _derived(graph, settings["derived"])
    if plot is not None:
        format_of(plot)
    if not (size := sum(model.params[path].size for path in graph.trainable)):
        raise GraphadError("the model has no parameters to sample", "Declare them under `params`.")
    count = settings["chains"] * (settings["draws"] + settings["tune"])
    capacity.require(48 * count * size, f"{count:,} draws of {size:,} numbers", "Ask for fewer.")
    library("nutpie")

    dataset = read_data(graph, inputs_for(graph, [loss.name, *others]), data)
    graph = dataset.described(graph)
    values = split_values(graph, as_written(model.graph, model.params))
    real = with_real_params(graph) if complex_params(graph) else graph
    copy = Model(real, values, seed=model.seed, backend=model.backend)
    standardize(copy, Rows.of(graph, dataset.arrays))
    density, random = Density(copy, dataset.arrays), np.random.default_rng(settings["seed"] % 2**64)
    notes = check_posterior(Problem(copy, dataset.arrays, parameters.free_elements(copy.graph, ())))
    starts = scattered(density, settings["chains"], random)
    readers = [
        density.reader(paths, starts[0], settings["seed"])
        for paths in (graph.trainable, others)
        if paths
    ]
    trace, remarks = drawn(density, starts, random, settings, progress=progress)

    found = {path: x for read in readers for path, x in read(trace.points).items()}
    mixing = {path: diagnostics.mixing_of(x) for path, x in found.items()}
    faults = _faults(graph, found, mixing, trace, settings["max_depth"])
    if fault := next(filter(None, map(density.fault_at, trace.failures)), None):
        words = f"The model failed at some points, which were rejected: {fault.message}"
        faults.append(describe(words, "Rule them out with bounds or priors.", fault.location))
    if trace.is_interrupted:
        notes.append(
            f"Interrupted: these are the first {trace.points.shape[1]:,} draws of each chain."
        )
    result = Posterior(
        draws=found,
        rhat={path: each.rhat for path, each in mixing.items()},
        ess={path: each.ess for path, each in mixing.items()},
        divergences=int(trace.statistics["diverging"].sum()),
        converged=not faults,
        interrupted=trace.is_interrupted,
        notes=[*faults, *remarks, *notes],
        _graph=graph,
        _statistics=trace.statistics,
        _plot=partial(plot_curve, copy, deepcopy(dataset.arrays), found) if real is graph else None,
    )
    if plot is not None:
        plot_posterior(result, plot)
    if faults:
        warn("\n".join(["these draws are not to be trusted.", *faults]))
    return result


def _derived(graph: Graph, paths: Any) -> list[str]:
    for vertex in (graph[path] for path in paths if graph[path].type.parts):
        hint = "Unpack it, and name its items."
        raise GraphadError(
            f"'{vertex.name}' is a tuple, so it cannot be derived", hint, vertex.location
        )
    return [
        x for x in dict.fromkeys(graph[path].name for path in paths) if x not in graph.trainable
    ]


def _faults(
    graph: Graph,
    draws: Mapping[str, Array],
    mixing: Mapping[str, diagnostics.Mixing],
    trace: Trace,
    max_depth: int,
) -> list[str]:
    """Only the parameters count, since a derived vertex may be a constant or a rare event."""
    paths, lead = graph.trainable, trace.points.shape[:2]
    names = [x for path in paths for x in parameters.element_names(graph, path, graph[path].shape)]
    columns = np.concatenate([draws[path].real.reshape(*lead, -1) for path in paths], -1)
    joined = (np.concatenate(each, None) for each in zip(*(mixing[k] for k in paths), strict=True))
    return list(
        diagnostics.faults(names, columns, diagnostics.Mixing(*joined), trace.statistics, max_depth)
    )
