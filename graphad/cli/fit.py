"""`graphad fit`."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphad as ga
from graphad.cli import options, printing, saving
from graphad.cli.errors import FAILED
from graphad.errors import GraphadWarning

if TYPE_CHECKING:
    from graphad.fitting.result import Fit

_MOST_ROWS, _MOST_IN_MATRIX, _MOST_PAIRS = 60, 12, 10
_MOST_CORRELATED = 2000


@click.command("fit")
@options.model
@options.data
@click.option("--start", multiple=True, metavar="PATH=VALUE", help="Another starting value.")
@click.option("--fix", multiple=True, metavar="GLOB[=VALUE]", help="Hold these, or `w[2]`.")
@click.option(
    "--likelihood",
    type=click.Choice(["sum", "mean"]),
    help="The loss is a negative log-likelihood, summed or averaged.",
)
@click.option("--level", type=float, metavar="P", help="Of the intervals. By default 0.95.")
@click.option(
    "--intervals",
    type=click.Choice(["auto", "profile"]),
    help="Follow the profile of the loss for all, or by default where it is needed.",
)
@click.option("--derived", multiple=True, metavar="PATH", help="Estimate this vertex too.")
@options.count("--starts", "Search from so many points.")
@options.count("--evaluations", "Roughly when to give up.")
@click.option("--plot", metavar="FILE", help="The curve: .png, .svg, .pdf, or an .html report.")
@options.out_file(".safetensors", help="Save the fitted model.")
@options.flag("--overwrite", "Replace the file in --out.")
@options.json
def command(
    model: ga.Model,
    start: tuple[str, ...],
    fix: tuple[str, ...],
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Estimate the parameters, with standard errors.

    The exit status is 1 if the fit does not converge.
    """
    if out and out.exists() and not overwrite:
        raise saving.already_there(out)
    values = options.assigned("--start", [*start, *(each for each in fix if "=" in each)])
    fixed = [each.partition("=")[0].strip() for each in fix]
    plot, report = saving.plot_or_report(settings.pop("plot"))
    with warnings.catch_warnings(record=True) as caught:
        settings["derived"] = settings["derived"] or None
        found = ga.fit(model, start=values, fix=fixed, plot=plot, **settings)
    for each in caught:  # the table has the fit's own among its notes
        if as_json or str(each.message) not in found.notes:
            warnings.showwarning(each.message, GraphadWarning, each.filename, each.lineno)
    if as_json:
        printing.json(_as_json(found))
    else:
        _as_text(found)
    if out:
        saving.save_model(found.model, out)
    if report:
        ga.draw(found.model, report, run=found)
    if plot or report:
        printing.wrote(plot or report)
    if not found.converged:
        sys.exit(FAILED)


def _as_json(found: Fit) -> dict[str, Any]:
    params = {
        path: {"value": value, "stderr": found.stderr[path], "interval": found.intervals[path]}
        for path, value in found.params.items()
    }
    plain = ["converged", "identifiable", "loss", "level", "degrees_of_freedom", "method"]
    plain += ["evaluations", "starts_at_best", "notes", "names"]
    correlation = found.correlation if _has_correlations(found, 0) else None
    return {"params": params, **{k: getattr(found, k) for k in plain}, "correlation": correlation}


def _has_correlations(found: Fit, beyond: int) -> bool:
    known = sum((errors > 0).sum() for errors in found.stderr.values())
    return bool(known > beyond and len(found.names) <= _MOST_CORRELATED)


def _as_text(found: Fit) -> None:
    import numpy as np

    from graphad.fitting.result import formatted, rows

    state = "converged" if found.converged else "did not converge"
    freedom = (
        f", {found.degrees_of_freedom:,} degrees of freedom" if found.degrees_of_freedom else ""
    )
    click.echo(f"{state}: {found.method}, {found.evaluations:,} evaluations")
    click.echo(f"loss {found.model.graph.loss} = {found.loss:.8g}{freedom}\n")
    lines = list(rows(found))
    # Derived quantities come last, and are shown however many parameters there are.
    count = len(found.names)
    shown = [*lines[:count][:_MOST_ROWS], *lines[count:][:_MOST_ROWS]]
    header = ["parameter", "estimate", "std. error", f"{100 * found.level:g}% from", "to"]
    width = len(header) if any(np.isfinite(line[2]) for line in lines) else 2
    cells = [
        [name, *("-" if np.isnan(x) else formatted(x, numbers[1], 7) for x in numbers)][:width]
        for name, *numbers in shown
    ]
    printing.table(header[:width], cells, text_columns=1)
    if len(lines) > len(shown):
        click.echo(f"... of {len(lines):,}; --json gives all")
    if _has_correlations(found, 1) and (known := found.covariance.diagonal() > 0).sum() > 1:
        click.echo()
        _correlations(
            np.array(found.names)[known].tolist(), found.correlation[np.ix_(known, known)]
        )
    for note in found.notes:
        click.echo(f"\n{note}")


def _correlations(names: list[str], matrix: Any) -> None:
    """The lower triangle, or the strongest pairs if that is too wide."""
    if len(names) <= _MOST_IN_MATRIX and sum(max(len(name), 6) + 2 for name in names) <= 100:
        rows = [
            [name, *(f"{matrix[i, j]:.3f}" if j < i else "" for j in range(len(names) - 1))]
            for i, name in enumerate(names)
        ]
        printing.table(["correlation", *names[:-1]], rows[1:], text_columns=1)
        return
    import numpy as np

    first, second = np.triu_indices(len(names), 1)
    best = np.argsort(-abs(matrix[first, second]), kind="stable")[:_MOST_PAIRS]
    pairs = zip(first[best], second[best], strict=True)
    rows = [[names[i], names[j], f"{matrix[i, j]:.4f}"] for i, j in pairs]
    printing.table(["strongest", "pairs", "correlation"], rows, text_columns=2)
