"""Named arrays as the columns of a table, as `.csv` or `.npz` files, and as JSON."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphad.errors import GraphadError
from graphad.io.atomic import write_atomically
from graphad.ir.node import Array

_MISREAD = re.compile(r"\s*[-=+@]|[\t\r]|0[0-9]+$|[0-9]{16,}$|[0-9]+([-/:eE][0-9]+)+$")


def as_columns(name: str, array: Array) -> dict[str, Array]:
    """Rows go along the first axis. The rest of the index joins the name: `logits[3]`."""
    if array.dtype.kind == "c":
        return as_columns(f"{name}.real", array.real) | as_columns(f"{name}.imag", array.imag)
    rows = np.atleast_1d(array)
    indices = np.ndindex(rows.shape[1:])
    return {f"{name}{list(index) or ''}": rows[:, *index] for index in indices}


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Array]) -> None:
    encode = {".csv": _csv, ".npz": _npz}.get(Path(path).suffix.lower())
    if encode is None:
        raise GraphadError(f"cannot write arrays to '{path}'", "Use .csv or .npz.")
    write_atomically(path, encode(arrays))


def holds_same_names(path: Path, arrays: Mapping[str, Array]) -> bool:
    """Whether the file has the members or the header that these arrays would give it."""
    if path.suffix.lower() == ".npz":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return archive.namelist() == [f"{name}.npy" for name in arrays]
        return False
    sample = _csv({name: x[:1] if x.ndim else x for name, x in arrays.items()})
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        return text.readline() == io.StringIO(sample.decode("utf-8-sig")).readline()


def _npz(arrays: Mapping[str, Array]) -> bytes:
    # numpy.savez takes the names as keywords, and so refuses a vertex called `file`.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.ma.filled(array), allow_pickle=False)
    return content.getvalue()


def _csv(arrays: Mapping[str, Array]) -> bytes:
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"'{name}' has {length}" for name, length in lengths.items())
        raise GraphadError(f"a CSV file needs equal numbers of rows, but {found}", "Use .npz.")
    length = max(lengths.values(), default=1)
    columns = {
        _as_text(title): _cells(column, length)
        for name, array in arrays.items()
        for title, column in as_columns(name, array).items()
    }
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    # Without the mark, Excel reads accents as a legacy code page.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _cells(column: Array, length: int) -> list[str]:
    cells: list[str] = np.broadcast_to(np.ma.filled(column.astype(str), ""), length).tolist()
    return list(map(_as_text, cells)) if column.dtype.kind == "U" else cells


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula, or making a number or date of it."""
    return f"'{cell}" if _MISREAD.match(cell) else cell


def strict_json(value: Any) -> str:
    """One line of JSON, with arrays as lists and null for the numbers that JSON lacks."""
    return json.dumps(_plain(value), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "c":
            return {"real": _plain(value.real), "imag": _plain(value.imag)}
        known = ~np.ma.getmaskarray(value) & (
            value.dtype.kind == "U" or np.isfinite(np.ma.getdata(value))
        )
        return np.where(known, np.asarray(value).astype(object), np.array(None)).tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
