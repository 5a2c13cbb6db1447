"""Losses that are no posterior, though a fit would take them."""

from __future__ import annotations

import contextlib

import numpy as np

from graphad.errors import GraphadError
from graphad.fitting.likelihood import divisors
from graphad.fitting.problem import Problem
from graphad.fitting.residuals import NoResiduals, residual_form
from graphad.graph.lowering import Lowering, needed
from graphad.graph.vertex import bounds_of
from graphad.ir.node import ancestors, size_of
from graphad.ir.primitives import pointwise as p
from graphad.model.stages import Outputs


def check_posterior(problem: Problem) -> list[str]:
    """Raises an error, or gives notes."""
    _check_graph(problem)
    location, (counts, is_undone) = problem.loss.location, divisors(problem, "mean", of_sums=False)
    # Without inputs, a mean of the data cannot be told from one within a prior.
    if (max if problem.data else min)(counts, default=1) > 1 and not is_undone:
        raise GraphadError(
            f"the loss is a mean of {max(counts):,.0f} terms, so it is no negative log posterior",
            "The data would count as one observation. Write it as a sum of log densities, such as "
            "-sum(normal_logpdf(measured, curve, noise)).",
            location,
        )
    weights = _weights_of_squares(problem)
    if 1 in weights:
        raise GraphadError(
            "the loss is a sum of squares with no scale, so it is no negative log posterior",
            "Nothing in it says how large the noise is. Write "
            "-sum(normal_logpdf(measured, curve, noise)), where noise is a number or a parameter.",
            location,
        )
    if 0.5 in weights:
        return ["The loss is half a sum of squares, so the noise is taken to have a scale of 1."]
    return []


def _check_graph(problem: Problem) -> None:
    graph = problem.model.graph
    used = set(needed(graph, [problem.loss]))
    for vertex in (v for v in used if v.op in ("random_normal", "random_uniform")):
        hint = "Make a latent effect a parameter, with a prior."
        raise GraphadError(
            "the loss draws random numbers, so it is no density", hint, vertex.location
        )
    for param in (graph[path] for path in problem.free):
        low, high = bounds_of(param)
        is_proper = np.isfinite(high - low).all() or param.arguments.get("constraint") == "simplex"
        if param not in used and not is_proper:
            raise GraphadError(
                f"the loss does not depend on '{param.name}', so that has no posterior",
                "Give it a prior, or say `trainable: false`.",
                param.location,
            )


def _weights_of_squares(problem: Problem) -> set[float]:
    """Of each sum of squared differences from data that has one weight, and was written out."""

    def build(lowering: Lowering) -> Outputs:
        form = residual_form(
            lowering.values[problem.loss], problem.anchors(lowering), of_squares=True
        )
        return Outputs(
            [
                weights
                for residuals, weights, _ in form.blocks
                if residuals.prim in (p.subtract, p.add) and size_of(residuals) > 1
                if not (residuals.origin and residuals.origin.op.endswith("_logpdf"))
                if any(
                    x not in form.varying and x.shape and not x.args for x in ancestors([residuals])
                )
            ]
        )

    with contextlib.suppress(NoResiduals):
        found = (np.unique(x[x != 0]) for x in problem.inspect(build, problem.start)[0])
        return {each.item() for each in found if len(each) == 1}
    return set()
