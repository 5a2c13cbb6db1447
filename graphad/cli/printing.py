"""Tables and JSON on standard output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click


def table(header: Sequence[str], rows: Sequence[Sequence[str]], *, text_columns: int) -> None:
    """The first `text_columns` are flush left and the rest, which hold numbers, flush right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()

    click.echo("\n".join([click.style(line(header), bold=True), *map(line, rows)]))


def json(value: dict[str, Any]) -> None:
    from graphad.data.writing import strict_json

    click.echo(strict_json(value))


def wrote(path: object) -> None:
    click.echo(f"wrote {path}", err=True)
