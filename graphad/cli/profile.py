"""`graphad profile`."""

from __future__ import annotations

from typing import Any

import click

import graphad as ga
from graphad.cli import options, printing


@click.command("profile")
@options.model
@options.data
@options.count("--batch", "Repeat or cut the rows to this many.")
@click.option("--all", "shows_all", is_flag=True, help="List every vertex, not the slowest 40.")
@options.training
@options.json
def command(
    model: ga.Model, data: str | None, shows_all: bool, as_json: bool, **settings: Any
) -> None:
    """Show the time and memory of each vertex in each pass.

    It measures native code, whatever the back end.
    """
    options.say_if_random(model, data)
    found = ga.profile(model, data, **settings)
    if not as_json:
        click.echo(found.table() if shows_all else found)
        return
    costs = [{key.rstrip("_"): v for key, v in cost._asdict().items()} for cost in found.costs]
    figures = {key: getattr(found, key) for key in ("seconds", "peak_flops", "arena_bytes")}
    printing.json({**figures, "costs": costs})
