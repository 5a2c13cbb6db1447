"""`graphad gradcheck`."""

from __future__ import annotations

import sys

import click

import graphad as ga
from graphad.cli import options, printing
from graphad.cli.errors import FAILED


@click.command("gradcheck")
@options.model
@options.data
@options.wrt
@options.training
@options.json
def command(
    model: ga.Model, data: str | None, wrt: tuple[str, ...], training: bool, as_json: bool
) -> None:
    """Test the gradients against finite differences.

    It works in float64, and names the first vertex that disagrees.
    """
    options.say_if_random(model, data)
    result = ga.gradcheck(model, data, wrt=wrt or None, training=training)
    if as_json:
        entries = [entry._asdict() for entry in result.entries]
        printing.json({"ok": result.ok, "vertex": result.vertex, "entries": entries})
    else:
        click.echo(result)
    if not result.ok:
        sys.exit(FAILED)
