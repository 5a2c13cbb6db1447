"""`graphad run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphad.cli import options, printing

if TYPE_CHECKING:
    from graphad.ir.node import Array
    from graphad.model.model import Model

_MOST_ROWS, _MOST_COLUMNS = 20, 12


@click.command("run")
@options.model
@options.data
@options.out_file(".csv", ".npz", help="Write the outputs to a .csv or .npz file.")
@options.training
@options.json
def command(
    model: Model, data: str | None, out: Path | None, training: bool, as_json: bool
) -> None:
    """Compute the outputs of a model."""
    from graphad.tables.reading import inputs_for, read_data
    from graphad.tables.writing import write_arrays

    inputs = read_data(model.graph, inputs_for(model.graph, model.graph.outputs), data).arrays
    outputs: dict[str, Array] = {}
    for name, value in model.run(inputs, training=training).items():
        is_tuple = isinstance(value, tuple)
        outputs |= {f"{name}[{i}]": v for i, v in enumerate(value)} if is_tuple else {name: value}
    if out:
        write_arrays(out, outputs)
        printing.wrote(out)
    if as_json:
        printing.json({"outputs": outputs})
    elif not out:
        for index, (name, array) in enumerate(outputs.items()):
            click.echo("\n" if index else "", nl=False)
            _preview(name, array)


def _preview(name: str, array: Array) -> None:
    from graphad.tables.writing import as_columns

    columns = as_columns(name, array)
    titles = list(columns)[:_MOST_COLUMNS]
    spelling = "{:.6g}" if array.dtype.kind == "f" else "{}"
    cells = [map(spelling.format, columns[title][:_MOST_ROWS]) for title in titles]
    rows = list(zip(*cells, strict=True))
    printing.table(titles, rows, text_columns=0)
    if len(titles) * len(rows) < array.size:
        click.echo(f"... of {array.shape}; --out or --json gives all")
