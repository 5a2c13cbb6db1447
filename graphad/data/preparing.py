"""The inputs that a table gives through `images` or `text`, and not as numbers or classes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphad.data import images, tokens
from graphad.data.columns import Columns
from graphad.data.dataset import InputArray
from graphad.data.tables.table import Table
from graphad.errors import GraphadError
from graphad.graph.vertex import Vertex
from graphad.io.references import is_inside


def prepared(
    table: Table, finder: Columns, inputs: Sequence[Vertex], section: Mapping[str, Any]
) -> dict[Vertex, InputArray]:
    found, by_name = dict[Vertex, InputArray](), {vertex.name: vertex for vertex in inputs}
    for vertex in (
        x for x in inputs if x.name in {*section.get("images", ()), *section.get("text", ())}
    ):
        indices = finder.of(vertex.name)
        is_text = vertex.name in section.get("text", ())
        cells = [_sentences(table, i) if is_text else table.text(i).to_pylist() for i in indices]
        header = [table.header[i] for i in indices]
        gaps = np.transpose([[cell is None for cell in column] for column in cells])
        if not is_text:
            files = [cell and _located(table, cell, section) for cell in cells[0]]
            array, is_broken = images.checked_images(vertex, files, section["images"][vertex.name])
            found[vertex] = InputArray(array, gaps, header, is_broken)
            continue
        arrays, lengths = tokens.tokenized(vertex, cells, section["text"][vertex.name])
        for other in (by_name[name] for name in arrays if name in by_name):
            found[other] = InputArray(
                arrays[other.name].astype(other.dtype), gaps, header, None, lengths
            )
    return _augmented_alike(_padded_alike(found))


def _sentences(table: Table, column: int) -> list[str | None]:
    """Here `?` and `N/A` are text like any other."""
    cells = zip(table.text(column).to_pylist(), table.columns[column].to_pylist(), strict=True)
    kept = (text or (raw.strip() if isinstance(raw, str) else None) for text, raw in cells)
    return [text if text and text not in table.missing else None for text in kept]


def _augmented_alike(found: dict[Vertex, InputArray]) -> dict[Vertex, InputArray]:
    """An image and its mask must be cropped and mirrored together."""
    files = {vertex: x for vertex, x in found.items() if isinstance(x.array, images.Images)}
    joint = sum(each.array.checksums for each in files.values())
    return found | {
        v: x._replace(array=replace(x.array, checksums=joint)) for v, x in files.items()
    }


def _located(table: Table, name: str, section: Mapping[str, Any]) -> str:
    home = Path(section.get("home", ""))
    file = home / name.replace("\\", "/")
    if section.get("is_confined") and not is_inside(
        file, [home, Path(os.path.realpath(table.file)).parent]
    ):
        hint = "Put the images in the table's folder or below it, or give the table with --data."
        raise GraphadError(f"{table.file}: the image '{name}' lies outside its folder", hint)
    return str(file)


def _padded_alike(found: dict[Vertex, InputArray]) -> dict[Vertex, InputArray]:
    """Texts whose inputs name the same size get the same width, in every batch too."""
    texts = {vertex: each for vertex, each in found.items() if each.lengths is not None}
    for vertex, each in texts.items():
        lengths = np.max(
            [
                x.lengths
                for v, x in texts.items()
                if v.shape[1:] == vertex.shape[1:] and x.lengths is not None
            ],
            0,
        )
        if len(vertex.shape) == 2 and not isinstance(vertex.shape[1], int):
            places = np.minimum(np.arange(max(lengths.max(), 1)), each.array.shape[1] - 1)
            found[vertex] = each._replace(array=each.array[:, places], lengths=lengths)
        else:
            found[vertex] = each._replace(lengths=None)
    return found
