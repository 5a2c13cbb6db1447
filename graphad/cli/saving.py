"""The files that a command writes, and those that it leaves alone."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphad.cli import printing
from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.ir.node import Array
    from graphad.model.model import Model

SUFFIXES = (".safetensors", ".onnx", ".yaml", ".yml")


def already_there(path: Path) -> GraphadError:
    return GraphadError(f"'{path}' exists already", "Choose another name, or --overwrite.")


def contents_for(model: Model, out: Path) -> dict[Path, bytes]:
    from graphad.model import sources, storage

    source, kept = map(sources.data_file, (model.graph, sources.moved(model.graph, out.parent)))
    if source and not kept and out.suffix.lower() in storage.SPECS:
        click.echo(f"'{source.resolve()}' is not beside '{out}', so give it with --data", err=True)
    return storage.contents_for(model, out)


def write_results(out: Path, arrays: Mapping[str, Array], *, overwrite: bool) -> None:
    """Without `overwrite`, it replaces only earlier results: a file with the same names in it."""
    import tempfile

    from graphad.data.writing import write_arrays

    if out.exists() and out.stat().st_size and not overwrite:
        with tempfile.TemporaryDirectory() as folder:
            sample = Path(folder, out.name)
            write_arrays(sample, {name: x[:1] if x.ndim else x for name, x in arrays.items()})
            if _names_in(sample) != _names_in(out):
                message = f"'{out}' holds something other than these results"
                raise GraphadError(message, "Choose another name, or --overwrite.")
    write_arrays(out, arrays)
    printing.wrote(out)


def _names_in(file: Path) -> object:
    import zipfile

    if zipfile.is_zipfile(file):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return archive.namelist()
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.readline()


def write(contents: Mapping[Path, bytes]) -> None:
    from graphad.io.atomic import write_atomically

    for path, content in contents.items():
        write_atomically(path, content)
        printing.wrote(path)
