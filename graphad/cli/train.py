"""`graphad train`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from graphad.cli import hooking, options, printing
from graphad.cli.failures import FAILED, fail

if TYPE_CHECKING:
    from graphad.model.hooks import Hook
    from graphad.model.model import Model
    from graphad.training.run import Run


@click.command("train")
@options.model
@options.data
@click.option("--out", metavar="DIR", help="The run's folder. By default, a new one under runs/.")
@click.option("--epochs", type=click.IntRange(min=1), metavar="N", help="In place of the spec's.")
@click.option("--resume", is_flag=True, help="Go on with the run in DIR, or else the latest.")
@click.option("--overwrite", is_flag=True, help="Replace a run that DIR already holds.")
@hooking.hooks
@options.json
def command(
    model: Model,
    data: str | None,
    out: str | None,
    epochs: int | None,
    resume: bool,
    overwrite: bool,
    hooks: list[Hook],
    as_json: bool,
) -> None:
    """Train a model on a table.

    DIR gets the last model as model.safetensors, the one with the lowest validation loss as
    best.safetensors, a line for each epoch in metrics.jsonl, their plot as curves.png, and a
    checkpoint from which --resume goes on exactly.
    """
    from graphad.training.run import DivergedError, train

    try:
        run = train(
            model, data, out=out, epochs=epochs, hooks=hooks, resume=resume, overwrite=overwrite
        )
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
