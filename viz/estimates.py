"""A fit or a posterior, for the HTML report."""

from __future__ import annotations

import base64
import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.fitting import result as fits
from graphad.fitting.result import Fit, formatted
from graphad.graph.splitting import whole_of
from graphad.ir.node import Array
from graphad.sampling import result as posteriors
from graphad.sampling.plotting import plot_posterior
from graphad.sampling.result import Posterior
from graphad.viz.boxes import Tree
from graphad.viz.history import is_same_model

_MOST_ROWS, _MOST_CORRELATED, _MOST_IN_COVARIANCE = 200, 12, 2000
_CURVE = "The data, the curve with its band, and the residuals"


def described(found: Fit | Posterior, tree: Tree) -> dict[str, Any]:
    """Each row starts with an element's name, and has the path of its box beside it."""
    graph = found.model.graph if isinstance(found, Fit) else found._graph
    if not is_same_model(graph, tree.graph):
        raise GraphadError("these are the estimates of another model", "Draw their own model.")
    content = _of_fit(found) if isinstance(found, Fit) else _of_posterior(found)
    paths = (whole_of(graph, row[0].partition("[")[0]) for row in content["rows"])
    content["boxes"] = [
        tree.leaf_of[tree.graph[x]].path if x in tree.graph else None for x in paths
    ]
    return content | {"converged": found.converged, "notes": found.notes}


def _of_fit(fit: Fit) -> dict[str, Any]:
    lines, count = list(fits.rows(fit)), len(fit.names)
    rows = [
        [name, *("-" if np.isnan(x) else formatted(x, numbers[1], 5) for x in numbers)]
        for name, *numbers in (*lines[:count][:_MOST_ROWS], *lines[count:][:_MOST_ROWS])
    ]
    state = "Converged" if fit.converged else "Did not converge"
    return {
        "title": "Fit",
        "summary": f"{state}: {fit.method}, with a loss of {fit.loss:.6g}.",
        "header": ["", "estimate", "std. error", f"{100 * fit.level:g}% from", "to"],
        "rows": rows,
        "more": len(lines) - len(rows),
        "figures": list(_figures({_CURVE: fit._plot})),
        "correlation": count <= _MOST_IN_COVARIANCE and _strongest(fit.names, fit.correlation),
    }


def _of_posterior(posterior: Posterior) -> dict[str, Any]:
    elements = posteriors.shown(posterior, _MOST_ROWS)
    rows = [
        [
            name,
            *(formatted(x, 10 * xs.std(), 3) for x in (xs.mean(), xs.std())),
            *(formatted(x, 10 * xs.std(), 3) for x in np.quantile(xs, [0.025, 0.975])),
            *(f"{rhat:.3f}", f"{ess:,.0f}"),
        ]
        for name, xs, rhat, ess in elements
    ]
    own = [
        *itertools.islice(posteriors.elements(posterior, posterior._graph.trainable), _MOST_ROWS)
    ]
    covariance = np.atleast_2d(np.cov([each.draws.ravel() for each in own]))
    chains, draws = elements[0].draws.shape
    state = "Converged" if posterior.converged else "Not to be trusted"
    plots = {_CURVE: posterior._plot, "Marginals and traces": partial(plot_posterior, posterior)}
    return {
        "title": "Posterior",
        "summary": f"{state}: {chains} chains of {draws:,} draws, "
        f"{posterior.divergences:,} divergent.",
        "header": ["", "mean", "sd", "2.5%", "97.5%", "R-hat", "effective"],
        "rows": rows,
        "more": sum(1 for _ in posteriors.elements(posterior)) - len(rows),
        "figures": list(_figures(plots)),
        "correlation": _strongest([x.name for x in own], fits.correlation_of(covariance)),
    }


def _figures(plots: dict[str, Callable[[Path], None] | None]) -> Iterator[tuple[str, str]]:
    """As images, in which no name can become markup. Not every model has a curve."""
    with tempfile.TemporaryDirectory() as folder:
        for title, plot in plots.items():
            if plot:
                with contextlib.suppress(GraphadError), np.errstate(all="ignore"):
                    plot(file := Path(folder, "figure.png"))
                    content = base64.b64encode(file.read_bytes()).decode()
                    yield title, f"data:image/png;base64,{content}"


def _strongest(names: Sequence[str], matrix: Array) -> dict[str, Any] | None:
    """The part of the matrix with the elements that are most correlated with another."""
    known = np.flatnonzero(np.isfinite(matrix.diagonal()))
    strengths = np.abs(matrix[np.ix_(known, known)] - np.eye(len(known))).max(1, initial=0)
    kept = np.sort(known[np.argsort(-strengths, kind="stable")[:_MOST_CORRELATED]])
    if len(kept) < 2:
        return None
    values = np.nan_to_num(matrix[np.ix_(kept, kept)]).round(3).tolist()
    return {"names": [names[i] for i in kept], "values": values, "isPart": len(kept) < len(known)}
