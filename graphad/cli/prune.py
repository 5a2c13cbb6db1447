"""`graphad prune`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphad as ga
from graphad.cli import options, printing, saving
from graphad.errors import GraphadError


@click.command("prune")
@options.model_file
@options.data
@options.out_file(*saving.SUFFIXES, help="The smaller model.", required=True)
@click.option("--fraction", type=float, metavar="F", help="The share of the channels to drop.")
@click.option("--max-params", type=float, metavar="N", help="A budget; below 1, a share.")
@click.option("--max-flops", type=float, metavar="N", help="A budget; below 1, a share.")
@click.option(
    "--by",
    type=click.Choice(["gradient", "norm"]),
    help="Activation times gradient (the default, if there is data), or the norm of the weights.",
)
@options.globs("--protect", "Keep these vertices' widths.")
@options.count("--multiple", "Round widths up to it.", default=1)
@options.flag("--overwrite", "Replace --out, and the values beside a .yaml.")
@options.json
def command(
    source: options.ModelFile,
    data: str | None,
    out: Path,
    by: str | None,
    overwrite: bool,
    as_json: bool,
    **goal: Any,
) -> None:
    """Drop the least useful channels, ranked over the whole model.

    Prints the size, the FLOPs, the time of a training step and the loss, before and after. Rows
    that the spec holds out from training give the loss, and have no say in the ranking. A .yaml
    file holds no values, so they go into a .safetensors file beside it, which it names.
    """
    from graphad.edit.measuring import measured, rows_for
    from graphad.model.storage import values_file
    from graphad.training.rows import standardize

    model, values = source.model(), values_file(out)
    if values != out and values.exists() and values.samefile(source.path):
        message = f"the values of '{out}' would replace the whole model in '{values}'"
        raise GraphadError(message, "Choose another name.")
    for path in (out, values):
        source.protect_inputs(path, data)
        if path.exists() and not overwrite:
            raise saving.already_there(path)
    split = rows_for(model, data)
    if by == "gradient" and split is None:
        hint = "Give a file with --data, or rank with --by norm."
        raise GraphadError("ranking by gradient needs data and a loss", hint)
    if by is None and split is None:
        click.echo("there is no data or no loss, so channels rank by their weights", err=True)
    if split:  # as training would start
        standardize(model, split[0])
    ranking = split[0].data() if split and by != "norm" else None
    small = ga.prune(model, data=ranking, **goal)
    saving.save_model(small, out)
    before, after = measured([model, small], split and (split[1] or split[0]))
    shapes = {
        path: [list(each.graph[path].shape) for each in (model, small)]
        for path in model.graph.trainable
        if model.graph[path].shape != small.graph[path].shape
    }
    if as_json:
        ranked = "norm" if ranking is None else "gradient"
        figures = {"before": before, "after": after, "by": ranked}
        printing.json(figures | {"shapes": shapes, "out": str(out)})
        return
    step = "training step, ms" if model.graph.loss else "forward pass, ms"
    rows = [
        [name, *(format(each[key] * scale, style) for each in (before, after))]
        for name, key, scale, style in (
            ("parameters", "parameters", 1, ","),
            ("FLOPs", "flops", 1, ","),
            (step, "step_seconds", 1e3, ".3f"),
            ("loss on held-out rows" if split and split[1] else "loss", "loss", 1, ".4g"),
        )
        if before[key] is not None
    ]
    rows += [[k, f"{v:.4g}", f"{after['metrics'][k]:.4g}"] for k, v in before["metrics"].items()]
    printing.table(["", "before", "after"], rows, text_columns=1)
