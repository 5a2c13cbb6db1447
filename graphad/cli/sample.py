"""`graphad sample`."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import graphad as ga
from graphad.cli import options, printing, saving
from graphad.cli.errors import FAILED, INTERRUPTED
from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.sampling.result import Posterior

_MOST_ROWS = 60
_ENDS = 0.025, 0.975


@click.command("sample")
@options.model_file
@options.data
@options.count("--draws", "For each chain. By default 1000.")
@options.count("--tune", "Draws before those, to adapt in. By default 500.")
@options.count("--chains", "By default 4.")
@click.option("--derived", multiple=True, metavar="PATH", help="Draw this vertex too.")
@click.option("--target-accept", type=float, metavar="P", help="Nearer to 1, steps are shorter.")
@options.count("--max-depth", "A draw takes at most 2 ** N gradients. By default 10.")
@click.option("--plot", metavar="FILE", help="The traces: .png, .svg, .pdf, or an .html report.")
@options.out_file(".nc", help="Save the draws for ArviZ, as NetCDF.")
@options.flag("--overwrite", "Replace the file in --out.")
@options.json
def command(
    file: options.ModelFile, out: Path | None, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Draw from the posterior, whose negative logarithm is the loss.

    The exit status is 1 if the draws cannot be trusted.
    """
    if out and out.exists() and not overwrite:
        raise saving.already_there(out)
    if out and not out.parent.is_dir():
        raise GraphadError(f"cannot write '{out}': there is no folder '{out.parent}'")
    settings |= {"derived": settings["derived"] or None, "seed": file.options["seed"]}
    plot, report = saving.plot_or_report(settings.pop("plot"))
    with warnings.catch_warnings():
        if not as_json:  # the table has it among its notes
            warnings.filterwarnings("ignore", "these draws are not to be trusted")
        found = ga.sample(model := file.model(), plot=plot, **settings)
    if out:
        found.save(out)
    if as_json:
        printing.json(_as_json(found))
    else:
        _as_text(found)
    if report:
        ga.draw(model, report, run=found)
    for path in filter(None, [plot, report, out]):
        printing.wrote(path)
    if found.interrupted or not found.converged:
        sys.exit(INTERRUPTED if found.interrupted else FAILED)


def _as_json(found: Posterior) -> dict[str, Any]:
    import numpy as np

    def summary(path: str) -> dict[str, Any]:
        x, figures = found.draws[path], {"rhat": found.rhat[path], "ess": found.ess[path]}
        ends = None if np.iscomplexobj(x) else list(np.quantile(x + 0.0, _ENDS, axis=(0, 1)))
        return {"mean": x.mean((0, 1)), "sd": x.std((0, 1)), "interval": ends, **figures}

    plain = {
        key: getattr(found, key) for key in ("converged", "interrupted", "divergences", "notes")
    }
    chains, draws = next(iter(found.draws.values())).shape[:2]
    return {
        "params": {path: summary(path) for path in found.draws},
        "chains": chains,
        "draws": draws,
        **plain,
    }


def _as_text(found: Posterior) -> None:
    import numpy as np

    from graphad.fitting.result import formatted
    from graphad.sampling.result import elements, shown

    chains, draws = next(iter(found.draws.values())).shape[:2]
    state = "converged" if found.converged else "not to be trusted"
    click.echo(f"{state}: {chains} chains of {draws:,} draws, {found.divergences:,} divergent\n")
    rows = [
        [
            name,
            *(
                formatted(x, 10 * xs.std(), 4)
                for x in (xs.mean(), xs.std(), *np.quantile(xs, _ENDS))
            ),
            *(("-", "-") if np.isnan(rhat) else (f"{ess:,.0f}", f"{rhat:.3f}")),
        ]
        for name, xs, rhat, ess in shown(found, _MOST_ROWS)
    ]
    printing.table(
        ["parameter", "mean", "sd", "95% from", "to", "effective", "R-hat"], rows, text_columns=1
    )
    if (count := sum(1 for _ in elements(found))) > len(rows):
        click.echo(f"... of {count:,}; --json gives all")
    for note in found.notes:
        click.echo(f"\n{note}")
