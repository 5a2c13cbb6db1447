"""`graphad convert`."""

from __future__ import annotations

from pathlib import Path

import click

import graphad as ga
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
    from graphad.graph.splitting import rebuilt
    from graphad.model.storage import SPECS

    if out.suffix.lower() not in saving.SUFFIXES:
        raise GraphadError(f"cannot convert to '{out}'", "Use .onnx, .safetensors or .yaml.")
    model = source.model()
    params = model.graph.params.items()
    ambiguities = {path: x.arguments["doubt"] for path, x in params if "doubt" in x.arguments}
    if ambiguities and out.suffix.lower() in SPECS:  # which is for the user to correct
        model = ga.Model(rebuilt(model.graph, _without_doubt), model.params, seed=model.seed)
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


def _without_doubt(old: ga.Vertex) -> ga.Vertex | None:
    if "doubt" not in old.arguments:
        return None
    arguments = {key: value for key, value in old.arguments.items() if key != "doubt"}
    return ga.Vertex(old.definition, arguments, old.type, old.name, old.location)
