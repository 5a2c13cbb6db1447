"""`graphad schema`."""

from __future__ import annotations

from pathlib import Path

import click

from graphad.cli import options, printing


@click.command("schema")
@options.out_file(".json", help="Write it to a .json file.")
def command(out: Path | None) -> None:
    """Print the JSON Schema of specs, with which editors complete and check them.

    \b
    With --out graphad.schema.json, begin a spec beside that file with:
        # yaml-language-server: $schema=graphad.schema.json
    """
    from importlib.resources import files

    text = files("graphad.dsl").joinpath("schema.json").read_text("utf-8")
    if out is None:
        click.echo(text, nl=False)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    printing.wrote(out)
