"""`graphad train`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import click

import graphad as ga
from graphad.cli import hooks, options, printing
from graphad.cli.errors import FAILED, fail

if TYPE_CHECKING:
    from graphad.training.run import Run


@click.command("train")
@options.model
@options.data
@click.option("--out", metavar="DIR", help="The run's folder. By default, a new one under runs/.")
@click.option("--validation", metavar="FILE", help="Separate rows, or the fraction to hold out.")
@options.count("--epochs", "In place of the spec's.")
@options.flag("--resume", "Go on with the run in DIR, or else the latest.")
@options.flag("--overwrite", "Replace a run that DIR already holds.")
@hooks.hook_options
@options.json
def command(model: ga.Model, as_json: bool, **settings: Any) -> None:
    """Train a model on a table.

    DIR gets the last model as model.safetensors, the best by `monitor` (by default, the
    validation loss) as best.safetensors, a line for each epoch in metrics.jsonl, their plot as
    curves.png, and a checkpoint from which --resume goes on exactly.
    """
    from graphad.training.run import DivergedError

    with contextlib.suppress(TypeError, ValueError):
        settings["validation"] = float(settings["validation"])
    try:
        run = ga.train(model, **settings)
    except DivergedError as error:
        if as_json:
            _as_json(error.run, error.message)
        fail(error, FAILED)
    if as_json:
        _as_json(run, None)
    else:
        _as_text(run)


def _as_json(run: Run, error: str | None) -> None:
    last = run.history[-1] if run.history else {"epoch": 0, "loss": None, "validation": {}}
    ending = {"best_epoch": run.best_epoch, "stopped_early": run.stopped_early, "error": error}
    printing.json(last | ending | {"out": str(run.out)})


def _as_text(run: Run) -> None:
    from graphad.training.folder import BEST, CURVES, LAST

    last = run.history[-1]
    early = " (stopped early: the patience ran out)" if run.stopped_early else ""
    click.echo(f"epoch {last['epoch']}: loss {run.loss:.4g}{early}")
    for rows in ("validation", "training"):
        if scores := last.get(rows):
            click.echo(f"{rows}: {', '.join(f'{k} {v:.4g}' for k, v in scores.items())}")
    click.echo(f"last model: {run.out / LAST}")
    click.echo(f"best model: {run.out / BEST} (epoch {run.best_epoch})")
    click.echo(f"curves: {run.out / CURVES}")
