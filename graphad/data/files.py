"""Opening a data file by what it holds: a table, or arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphad.errors import GraphadError
from graphad.io import archives
from graphad.ir.node import Array

if TYPE_CHECKING:
    from graphad.data.tables.table import ReadOptions, Table

_GROWTH = 8  # about how many times its size a table takes in memory while it is read
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods are zip files; xls is not


def _suffix(file: str) -> str:
    return Path(file.lower().removesuffix(".gz")).suffix


def holds_arrays(file: str) -> bool:
    return _suffix(file) in (".npy", ".npz", ".safetensors") or os.path.isdir(file)


def read_arrays(file: str) -> Mapping[str, Array] | Array:
    """Arrays by name, or the one of an `.npy` file. Those stay on the disk until they are read."""
    if os.path.isdir(file):
        members = sorted(each for each in Path(file).glob("*.npy") if each.is_file())
        found = {each.stem: archives.numpy_arrays(each) for each in members}
        if not found:
            hint = "Name a file, or a folder with an .npy file for each input. For a folder of "
            hint += "images, name their input in the spec, as in `data: {images: {photo: {}}}`."
            raise GraphadError(f"cannot read '{file}': it is a folder without .npy files", hint)
        return {name: np.asanyarray(array) for name, array in found.items()}
    if _suffix(file) == ".safetensors":
        return archives.tensors_of(archives.content_of(file), file)
    return archives.numpy_arrays(file)


def read_table(file: str, options: ReadOptions) -> Table:
    """The first bytes tell the format, since people rename files."""
    from graphad.data.tables import text, typed

    content = archives.content_of(file, _GROWTH)
    if content.startswith(_WORKBOOKS):
        return typed.read_workbook(content, file, options)
    if content.startswith(_PARQUET) and (content.endswith(_PARQUET) or _suffix(file) == ".parquet"):
        return typed.read_parquet(content, file)
    return text.read_text(content, file, options)
