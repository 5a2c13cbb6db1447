"""The files of a model that a command makes. A spec holds no values, so they go beside it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphad.cli import printing
from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.graph.graph import Graph
    from graphad.model.model import Model

SPECS = (".yaml", ".yml")
SUFFIXES = (".safetensors", ".onnx", *SPECS)


def values_file(out: Path) -> Path:
    return out.with_suffix(".safetensors") if out.suffix.lower() in SPECS else out


def already_there(path: Path) -> GraphadError:
    return GraphadError(f"'{path}' exists already", "Choose another name, or --overwrite.")


def contents_for(model: Model, out: Path) -> dict[Path, bytes]:
    """The values come first, so that no spec names a file that is not there yet."""
    from graphad.dsl.emitter import quoted
    from graphad.model.model import Model
    from graphad.model.storage import content_for

    moved = Model(_moved(model.graph, out), model.params, seed=model.seed)
    contents, values = {out: content_for(moved, out)}, values_file(out)
    if out == values or not model.params:
        return contents
    contents[out] += f"weights: {quoted(values.name)}\n".encode()
    return {values: content_for(moved, values), **contents}


def _moved(graph: Graph, out: Path) -> Graph:
    """A model may name only data that lies in its own folder."""
    from graphad.tables.reading import data_file, portable

    source, folder = data_file(graph), out.parent.resolve()
    if source and (source := source.parent.resolve() / source.name).is_relative_to(folder):
        settings = graph.settings
        settings["data"]["file"] = source.relative_to(folder).as_posix()
        return graph.replace(settings=settings)
    if source and out.suffix.lower() in SPECS:
        click.echo(f"'{source}' is not beside '{out}', so give it with --data", err=True)
    return portable(graph)


def write(contents: Mapping[Path, bytes]) -> None:
    from graphad.model.storage import write_atomically

    for path, content in contents.items():
        write_atomically(path, content)
        printing.wrote(path)
