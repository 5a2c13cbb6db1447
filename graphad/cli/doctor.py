"""`graphad doctor`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from graphad.cli import options, printing
from graphad.cli.failures import FAILED

if TYPE_CHECKING:
    from graphad.debug.diagnosis.findings import Diagnosis
    from graphad.model.model import Model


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
    model: Model, data: str | None, training: bool, ignore: tuple[str, ...], as_json: bool
) -> None:
    """Find what is wrong with the gradients, and where it starts.

    It looks for NaNs and infinities, parameters without a gradient, vanishing and exploding
    gradients, dead and saturated units, a softmax in place of logits, and mixed rows.
    """
    diagnosis = diagnosed(model, data, training, ignore)
    if as_json:
        findings = [finding.as_dict() for finding in diagnosis.findings]
        printing.json({"ok": diagnosis.ok, "findings": findings})
    else:
        click.echo(diagnosis)
    if not diagnosis.ok:
        sys.exit(FAILED)


def diagnosed(
    model: Model, file: str | None, training: bool, ignore: tuple[str, ...] = ()
) -> Diagnosis:
    from graphad.debug.diagnosis.doctor import diagnose

    options.say_if_random(model, file)
    return diagnose(model, file, training=training, ignore=ignore)
