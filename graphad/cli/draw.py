"""`graphad draw`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphad as ga
from graphad.cli import options, printing

_FORMATS = (".dot", ".svg", ".png", ".pdf", ".html")
_MOST_EVALUATED = 2000  # vertices of a report, unless the user asks


@click.command("draw")
@options.model_file
@options.out_file(*_FORMATS, required=True, help=".dot, .svg, .png, .pdf, or .html for the report.")
@click.option(
    "--pass",
    "passes",
    type=click.Choice(["forward", "backward", "both"]),
    help="By default forward, and in the report both.",
)
@options.depth
@options.globs("--focus", "Only these vertices or blocks, and neighbours.")
@click.option(
    "--radius",
    type=click.IntRange(min=0),
    default=1,
    metavar="N",
    help="How many links from the focus a neighbour may be. By default 1.",
)
@click.option(
    "--level",
    type=click.Choice(["vertices", "primitives", "kernels"]),
    default="vertices",
    help="The vertices (the default), the primitives that they lower to, or the fused kernels.",
)
@options.data
@click.option(
    "--evaluate/--no-evaluate",
    default=None,
    help="Run the model, and colour by gradient norm. By default, with --data, --params or .html.",
)
@options.training
@click.option(
    "--run",
    metavar="DIR",
    help="A training run for the report to chart. By default, the one that MODEL is in.",
)
def command(
    source: options.ModelFile,
    out: Path,
    data: str | None,
    evaluate: bool | None,
    run: str | Path | None,
    **look: Any,
) -> None:
    """Draw the forward pass, the backward pass or both."""
    from graphad.training.folder import BEST, LAST, METRICS

    is_report, folder = out.suffix.lower() == ".html", Path(source.path).parent
    is_of_run = Path(source.path).name in (LAST, BEST) and (folder / METRICS).is_file()
    if is_report and run is None and is_of_run:
        run = folder
    has_values = data is not None or source.options["params"] is not None
    if evaluate is False and has_values:
        raise click.UsageError("--data and --params have no effect with --no-evaluate.")
    if evaluate is None and (has_values or not is_report):
        evaluate = has_values
    subject = source.graph() if evaluate is False else source.model()
    if isinstance(subject, ga.Model):
        if evaluate or len(subject.graph.vertices) <= _MOST_EVALUATED:
            options.say_if_random(subject, data)
            look["data"] = ga.diagnose(subject, data, training=look["training"])
        else:
            click.echo("the graph is large, so it is not run; --evaluate adds statistics", err=True)
    ga.draw(subject, out, run=run, **look)
    printing.wrote(out)
