"""`graphad profile`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from graphad.cli import options, printing

if TYPE_CHECKING:
    from graphad.model.model import Model


@click.command("profile")
@options.model
@options.data
@click.option(
    "--batch", type=click.IntRange(min=1), metavar="N", help="Repeat or cut the rows to this many."
)
@click.option("--all", "shows_all", is_flag=True, help="List every vertex, not the slowest 40.")
@options.training
@options.json
def command(
    model: Model,
    data: str | None,
    batch: int | None,
    shows_all: bool,
    training: bool,
    as_json: bool,
) -> None:
    """Show the time and memory of each vertex in each pass.

    It measures native code, whatever the back end.
    """
    from graphad.debug.profiling import profile

    options.say_if_random(model, data)
    found = profile(model, data, batch=batch, training=training)
    if not as_json:
        click.echo(found.table() if shows_all else found)
        return
    costs = [{key.rstrip("_"): v for key, v in cost._asdict().items()} for cost in found.costs]
    figures = {key: getattr(found, key) for key in ("seconds", "peak_flops", "arena_bytes")}
    printing.json({**figures, "costs": costs})
