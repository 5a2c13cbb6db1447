"""The plot of a posterior: each element's marginal for each chain, beside its trace."""

from __future__ import annotations

import os

import numpy as np

from graphad.io.figures import canvas, literal
from graphad.sampling.result import Posterior, elements, shown

_MOST_ROWS, _BINS = 12, 30


def plot_posterior(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    rows, count = shown(posterior, _MOST_ROWS), sum(1 for _ in elements(posterior))
    diverging = posterior._statistics["diverging"]
    title = f"{len(diverging)} chains of {diverging.shape[1]:,} draws"
    title += "" if posterior.converged else " (not converged)"
    title += f"; {len(rows)} of {count:,} elements" if count > len(rows) else ""
    with canvas(path, 9, 0.9 + 1.35 * len(rows)) as figure:
        axes = figure.subplots(len(rows), 2, squeeze=False, width_ratios=[2, 3])
        for (marginal, trace), (name, draws, rhat, ess) in zip(axes, rows, strict=True):
            draws = np.where(np.isfinite(draws), draws, np.nan)
            # A heavy tail would squeeze the rest into one bin.
            span = np.nanquantile(draws, [0.002, 0.998]) if np.isfinite(draws).any() else (0, 1)
            for i, chain in enumerate(draws):
                marginal.hist(chain, _BINS, tuple(span), histtype="step", color=f"C{i}")
                trace.plot(chain, color=f"C{i}", linewidth=0.4, alpha=0.7, rasterized=True)
            marks = trace.plot(np.nonzero(diverging)[1], draws[diverging], "kx", markersize=4)
            marginal.set(yticks=[])
            marginal.set_title(literal(name), loc="left", fontsize="medium", fontweight="bold")
            trace.set_title(
                f"R-hat {rhat:.3f}, {ess:,.0f} effective", loc="right", fontsize="small"
            )
            trace.margins(x=0)
        axes[-1, 1].set_xlabel("draw")
        figure.suptitle(title)
        if diverging.any():
            figure.legend(marks, [f"{diverging.sum():,} divergent"], loc="outside lower right")
