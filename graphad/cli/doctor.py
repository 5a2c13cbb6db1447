"""`graphad doctor`."""

from __future__ import annotations

import sys

import click

import graphad as ga
from graphad.cli import options, printing
from graphad.cli.errors import FAILED


@click.command("doctor")
@options.model
@options.data
@options.training
@click.option(
    "--ignore",
    multiple=True,
    metavar="KIND[:GLOB]",
    help="Leave out a kind of finding, everywhere or at the vertices that match.",
)
@options.json
def command(
    model: ga.Model, data: str | None, training: bool, ignore: tuple[str, ...], as_json: bool
) -> None:
    """Find what is wrong with the gradients, and where it starts.

    It looks for NaNs and infinities, parameters without a gradient, vanishing and exploding
    gradients, dead and saturated units, a softmax in place of logits, and mixed rows.
    """
    options.say_if_random(model, data)
    diagnosis = ga.diagnose(model, data, training=training, ignore=ignore)
    if as_json:
        findings = [finding.as_dict() for finding in diagnosis.findings]
        printing.json({"ok": diagnosis.ok, "findings": findings})
    else:
        click.echo(diagnosis)
    if not diagnosis.ok:
        sys.exit(FAILED)
