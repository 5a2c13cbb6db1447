"""The files that a command writes, and those that it leaves alone."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import graphad as ga
from graphad.cli import printing
from graphad.errors import GraphadError

SUFFIXES = (".safetensors", ".onnx", ".yaml", ".yml")


def already_there(path: Path) -> GraphadError:
    return GraphadError(f"'{path}' exists already", "Choose another name, or --overwrite.")


def save_model(model: ga.Model, out: Path, *, overwrite: bool = True) -> list[Path]:
    """Gives the files that it wrote. Without `overwrite`, it replaces none that differs."""
    from graphad.io.atomic import write_atomically
    from graphad.model import sources, storage

    source, kept = map(sources.data_file, (model.graph, sources.moved(model.graph, out.parent)))
    if source and not kept and out.suffix.lower() in storage.SPECS:
        click.echo(f"'{source.resolve()}' is not beside '{out}', so give it with --data", err=True)
    contents = storage.contents_for(model.graph, model.params, model.seed, out)
    for path, content in contents.items():
        if not overwrite and path.is_file() and path.read_bytes() != content:
            raise already_there(path)
    for path, content in contents.items():
        write_atomically(path, content)
        printing.wrote(path)
    return list(contents)


def save_results(out: Path, arrays: Mapping[str, Any], *, overwrite: bool) -> None:
    """Without `overwrite`, it replaces only earlier results: a file with the same names in it."""
    from graphad.data.writing import holds_same_names, write_arrays

    if out.exists() and out.stat().st_size and not (overwrite or holds_same_names(out, arrays)):
        message = f"'{out}' holds something other than these results"
        raise GraphadError(message, "Choose another name, or --overwrite.")
    write_arrays(out, arrays)
    printing.wrote(out)


def plot_or_report(file: str | None) -> tuple[Any, Any]:
    """A `--plot` as the figure or as the HTML report, with None for the other."""
    if file is None or Path(file).suffix.lower() != ".html":
        return file, None
    if not Path(file).parent.is_dir():
        raise GraphadError(f"cannot write '{file}': there is no folder '{Path(file).parent}'")
    return None, file
