"""`graphad grad`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

import graphad as ga
from graphad.cli import options, printing, saving

if TYPE_CHECKING:
    from graphad.ir.node import Array

_FIGURES = ("norm", "min", "max")


@click.command("grad")
@options.model_file
@options.data
@options.wrt
@options.flag("--trace", "Log each vertex in the forward and backward pass.")
@options.out_file(".npz", help="Write the gradients to an .npz file.")
@options.overwrite
@options.training
@options.json
def command(
    source: options.ModelFile,
    data: str | None,
    wrt: tuple[str, ...],
    trace: bool,
    out: Path | None,
    overwrite: bool,
    training: bool,
    as_json: bool,
) -> None:
    """Compute the loss and its gradients."""
    from graphad.data.fallback import read_or_random
    from graphad.model.computations import scalar
    from graphad.model.gradients import variables

    model = source.model()
    source.protect_inputs(out, data)
    paths = [vertex.name for vertex in variables(model.graph, wrt or None)]
    needs = [scalar(model.graph, None).name, *(p for p in paths if p in model.graph.inputs)]
    options.say_if_random(model, data)
    inputs = read_or_random(model.graph, needs, data, model.seed).arrays
    hooks = [_tracing_hook()] if trace else []
    loss, gradients = model.value_and_grad(inputs, paths, hooks=hooks, training=training, step=0)
    if out:
        saving.save_results(out, gradients, overwrite=overwrite)
    figures = {path: _figures(gradient) for path, gradient in gradients.items()}
    if as_json:
        described = {path: {"shape": g.shape, **figures[path]} for path, g in gradients.items()}
        printing.json({"loss": loss, "gradients": described})
        return
    click.echo(f"loss {model.graph.loss} = {loss!s}\n")
    rows = [
        [path, str(gradient.shape), *(f"{value:.6g}" for value in figures[path].values())]
        for path, gradient in gradients.items()
    ]
    printing.table(["gradient", "shape", *_FIGURES], rows, text_columns=2)


def _figures(gradient: Array) -> dict[str, float]:
    import numpy as np

    from graphad.ir.primitives.pairs import as_ordered

    values = as_ordered(gradient).astype("float64").ravel() if gradient.size else np.zeros(1)
    with np.errstate(all="ignore"):
        figures = np.linalg.norm(values), values.min(), values.max()
    return dict(zip(_FIGURES, map(float, figures), strict=True))


def _tracing_hook() -> ga.Hook:
    import logging

    class Echo(logging.Handler):
        # A StreamHandler would print a traceback for each line sent to a closed pipe.
        def emit(self, record: logging.LogRecord) -> None:
            click.echo(self.format(record), err=True)

    logger = logging.Logger("graphad.trace")
    logger.addHandler(Echo())
    return ga.hooks.trace(logger=logger)
