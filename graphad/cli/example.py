"""`graphad example`."""

from __future__ import annotations

from pathlib import Path

import click

from graphad.cli import printing


@click.command("example")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the bundled specs, or copy one here."""
    from graphad import specs

    if name is None:
        printing.table(["name", "description"], list(specs.descriptions().items()), text_columns=2)
        return
    for path in specs.copy(name, Path()):
        printing.wrote(path)
