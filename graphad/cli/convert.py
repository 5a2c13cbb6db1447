"""`graphad convert`."""

from __future__ import annotations

from pathlib import Path

import click

from graphad.cli import options, printing, saving
from graphad.errors import GraphadError

_MOST_ROWS = 40


@click.command("convert")
@options.model_file
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@options.flag("--overwrite", "Replace files that exist and differ.")
@options.json
def command(source: options.ModelFile, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write a model as .onnx, .safetensors or .yaml, and list its parameters.

    A spec holds no values, so they go into a .safetensors file beside it, which it names.
    """
    if out.suffix.lower() not in saving.SUFFIXES:
        raise GraphadError(f"cannot convert to '{out}'", "Use .onnx, .safetensors or .yaml.")
    source.shows_ambiguities = True
    model, ambiguities = source.model(), dict(source.opened.ambiguities)
    files = saving.save_model(model, out, overwrite=overwrite)
    trainable = set(model.graph.trainable)
    if as_json:
        entries = {
            p: {"shape": x.shape, "trainable": p in trainable} for p, x in model.params.items()
        }
        printing.json({"files": list(map(str, files)), "params": entries, "doubts": ambiguities})
        return
    rows = [[p, str(x.shape), "yes" if p in trainable else "no"] for p, x in model.params.items()]
    if rows:
        printing.table(["parameter", "shape", "trains"], rows[:_MOST_ROWS], text_columns=3)
    if rows[_MOST_ROWS:]:
        click.echo(f"... and {len(rows) - _MOST_ROWS:,} more; --json gives all")
    count = sum(model.params[path].size for path in trainable)
    fixed = sum(x.size for x in model.params.values()) - count
    click.echo(f"{count:,} trainable parameters{f' and {fixed:,} that do not train' * bool(fixed)}")
    if ambiguities:
        click.echo("These may not train as they did before the export:")
    for path, reason in list(ambiguities.items())[:_MOST_ROWS]:
        click.echo(f"  {path} {reason}")
    if len(ambiguities) > _MOST_ROWS:
        click.echo(f"  ... and {len(ambiguities) - _MOST_ROWS:,} more; --json gives all")
