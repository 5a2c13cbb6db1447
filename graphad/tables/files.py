"""Opening a data file by what it holds: a table, or arrays."""

from __future__ import annotations

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array

if TYPE_CHECKING:
    from graphad.tables.layout import Expected
    from graphad.tables.table import Table

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods are zip files; xls is not


def _suffix(file: str) -> str:
    return Path(file.lower().removesuffix(".gz")).suffix


def holds_arrays(file: str) -> bool:
    return _suffix(file) in (".npy", ".npz", ".safetensors") or Path(file).is_dir()


def read_arrays(file: str) -> Mapping[str, Array] | Array:
    """Arrays by name, or the one of an `.npy` file. Those stay on the disk until they are read."""
    import safetensors.numpy

    if Path(file).is_dir():
        found = {each.stem: read_arrays(str(each)) for each in sorted(Path(file).glob("*.npy"))}
        if not found:
            hint = "Name a file, or a folder with an .npy file for each input."
            raise GraphadError(f"cannot read '{file}': it is a folder without .npy files", hint)
        return {name: np.asanyarray(array) for name, array in found.items()}
    with _reading(file):
        try:
            if _suffix(file) == ".safetensors":
                return safetensors.numpy.load(_content(file))
            is_packed = file.lower().endswith(".gz")
            source = io.BytesIO(_content(file)) if is_packed else file
            loaded = np.load(source, mmap_mode=None if is_packed else "r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            with loaded:
                return dict(loaded)
        except (ValueError, KeyError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
            cause = "it holds Python objects, or no arrays" if "pickle" in str(error) else error
            message = f"'{file}' is damaged or is no {_suffix(file)} file of numbers: {cause}"
            raise GraphadError(message) from None


def read_table(file: str, expected: Expected) -> Table:
    """The first bytes tell the format, since people rename files."""
    from graphad.tables import text, typed

    with _reading(file):
        content = _content(file)
    if content.startswith(_WORKBOOKS):
        return typed.read_workbook(content, file, expected)
    if content.startswith(_PARQUET) and (content.endswith(_PARQUET) or _suffix(file) == ".parquet"):
        return typed.read_parquet(content, file)
    return text.read_text(content, file, expected)


def _content(file: str) -> bytes:
    content = Path(file).read_bytes()
    return gzip.decompress(content) if content.startswith(_GZIP) else content


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise GraphadError(f"'{file}' is damaged or cut short: {error}") from None
    except OSError as error:
        raise GraphadError(f"cannot read '{file}': {error.strerror or error}") from None
