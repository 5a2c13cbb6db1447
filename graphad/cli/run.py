"""`graphad run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

import graphad as ga
from graphad.cli import options, printing, saving

if TYPE_CHECKING:
    from graphad.ir.node import Array

_MOST_ROWS, _MOST_COLUMNS = 20, 12


@click.command("run")
@options.model_file
@options.data
@options.out_file(".csv", ".npz", help="Write the outputs to a .csv or .npz file.")
@options.overwrite
@options.training
@options.json
def command(
    source: options.ModelFile,
    data: str | None,
    out: Path | None,
    overwrite: bool,
    training: bool,
    as_json: bool,
) -> None:
    """Compute the outputs of a model.

    A model that was trained on a column of text also gives the name of each row's class.
    """
    from graphad.model.params import is_untrained

    model = source.model()
    source.protect_inputs(out, data)
    if is_untrained(model.graph, model.params, model.seed):
        click.echo(
            f"the model is untrained: its weights are drawn from seed {model.seed}", err=True
        )
    outputs = ga.predict(model, data, training=training)
    if out:
        saving.save_results(out, outputs, overwrite=overwrite)
    if as_json:
        printing.json({"outputs": outputs})
    elif not out:
        for index, (name, array) in enumerate(outputs.items()):
            click.echo("\n" if index else "", nl=False)
            _preview(name, array)


def _preview(name: str, array: Array) -> None:
    from graphad.data.writing import as_columns

    columns = as_columns(name, array)
    titles = list(columns)[:_MOST_COLUMNS]
    spelling = "{:.6g}" if array.dtype.kind in "fc" else "{}"
    shown = [columns[title][:_MOST_ROWS].tolist() for title in titles]
    cells = [["" if cell is None else spelling.format(cell) for cell in each] for each in shown]
    rows = list(zip(*cells, strict=True))
    printing.table(titles, rows, text_columns=int(array.dtype.kind == "U"))
    if len(titles) * len(rows) < sum(map(len, columns.values())):
        click.echo(f"... of {array.shape}; --out or --json gives all")
