"""`graphad convert`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphad.cli import options, printing, saving
from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.model.model import Model

_MOST_ROWS = 40


@click.command("convert")
@options.loadable
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace files that exist and differ.")
@options.json
def command(source: options.Loadable, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write a model as .onnx, .safetensors or .yaml, and list its parameters.

    A spec holds no values, so they go into a .safetensors file beside it, which it names.
    """
    from graphad.dsl.loader import open_model
    from graphad.loading import model_of

    if out.suffix.lower() not in saving.SUFFIXES:
        raise GraphadError(f"cannot convert to '{out}'", "Use .onnx, .safetensors or .yaml.")
    opened = open_model(source.path, source.vars, shows_ambiguities=True)
    model = model_of(opened, **source.options)
    contents = saving.contents_for(model, out)
    for path, content in contents.items():
        if not overwrite and path.is_file() and path.read_bytes() != content:
            raise saving.already_there(path)
    saving.write(contents)
    _describe(model, dict(opened.ambiguities), list(contents), as_json)


def _describe(model: Model, doubts: dict[str, str], files: list[Path], as_json: bool) -> None:
    trainable = set(model.graph.trainable)
    if as_json:
        entries = {
            p: {"shape": x.shape, "trainable": p in trainable} for p, x in model.params.items()
        }
        printing.json({"files": list(map(str, files)), "params": entries, "doubts": doubts})
        return
    rows = [[p, str(x.shape), "yes" if p in trainable else "no"] for p, x in model.params.items()]
    if rows:
        printing.table(["parameter", "shape", "trains"], rows[:_MOST_ROWS], text_columns=3)
    if rows[_MOST_ROWS:]:
        click.echo(f"... and {len(rows) - _MOST_ROWS:,} more; --json gives all")
    count = sum(model.params[path].size for path in trainable)
    fixed = sum(x.size for x in model.params.values()) - count
    click.echo(f"{count:,} trainable parameters{f' and {fixed:,} that do not train' * bool(fixed)}")
    if doubts:
        click.echo("These may not train as they did before the export:")
    for path, doubt in list(doubts.items())[:_MOST_ROWS]:
        click.echo(f"  {path} {doubt}")
    if len(doubts) > _MOST_ROWS:
        click.echo(f"  ... and {len(doubts) - _MOST_ROWS:,} more; --json gives all")
