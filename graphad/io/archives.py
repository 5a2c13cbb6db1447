"""Arrays from `.safetensors`, `.npz` and `.npy` files. Nothing here is ever unpickled."""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from graphad.errors import GraphadError, abridge
from graphad.ir.node import Array
from graphad.system import capacity

File = str | os.PathLike[str]

# Beyond the first of these, a gzipped file may unpack to only so many times its size.
UNPACKED_BYTES, UNPACKED_RATIO = 200_000_000, 100
_GZIP, _NPY = b"\x1f\x8b", b"\x93NUMPY"
_EMPTY_PLACES = 1_000_000
_PIECE_BYTES = 1 << 24
COMPLEX_SUFFIX = ":complex"  # of an array whose last axis has the two parts
_DTYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_DTYPES |= {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)}
# What zipfile and NumPy raise for a header that makes no sense.
_NONSENSE = (zipfile.BadZipFile, tokenize.TokenError, SyntaxError, RuntimeError, OverflowError)


@contextmanager
def reading(file: File, kind: str = "") -> Iterator[None]:
    """Gives the errors of the system, and of the libraries that unpack a `kind` of file, a name."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise GraphadError(f"'{file}' is damaged or cut short: {error}") from None
    except OSError as error:
        raise GraphadError(f"cannot read '{file}': {error.strerror or error}") from None
    except MemoryError as error:
        raise GraphadError(f"'{file}' is too large for the memory. {error}".strip()) from None
    except (ValueError, TypeError, LookupError, *_NONSENSE) as error:
        cause = "it holds Python objects, or no arrays" if "pickle" in str(error) else str(error)
        if not kind:
            raise GraphadError(f"cannot read {os.fspath(file)!r}: {abridge(cause)}") from None
        message = f"'{file}' is damaged or is no {kind} file: {abridge(cause, 200)}"
        raise GraphadError(message) from None


def content_of(file: File, growth: int = 2) -> bytes:
    """Its bytes, unpacked. Making sense of them will take `growth` times as much memory."""
    with reading(file), open(file, "rb") as stream:
        _require_room(file, growth * os.fstat(stream.fileno()).st_size)
        content = b"".join(_pieces(file, stream, growth))
        if not content.startswith(_GZIP) or _has_header(content):
            return content
        most, unpacked = max(UNPACKED_BYTES, UNPACKED_RATIO * len(content)), io.BytesIO()
        for piece in _pieces(file, gzip.GzipFile(fileobj=io.BytesIO(content)), growth):
            if unpacked.tell() + len(piece) > most:
                message = f"'{file}' unpacks to more than {UNPACKED_RATIO} times its size"
                raise GraphadError(message, "If that is right, unpack it first.")
            unpacked.write(piece)
        return unpacked.getvalue()


def _pieces(file: File, stream: IO[bytes] | gzip.GzipFile, growth: int) -> Iterator[bytes]:
    """A pipe does not tell its size, and may never end."""
    size = 0
    while piece := stream.read(_PIECE_BYTES):
        size += len(piece)
        _require_room(file, growth * size)
        yield piece


def _require_room(file: File, size: int) -> None:
    hint = "Use a smaller file. Data in a folder of .npy files is read a batch at a time."
    capacity.require(size, f"reading '{file}'", hint)


def _has_header(content: bytes) -> bool:
    """A `.safetensors` file starts with the length of its header, which can look like any mark."""
    return content[4:9] == b"\0\0\0\0{"


def metadata_of(content: bytes, file: File) -> dict[str, str]:
    """Read apart from the arrays, since the library may not know those of a later format."""
    with reading(file, ".safetensors"):
        if not _has_header(content):
            raise ValueError("it does not start with a header")
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = header.get("__metadata__") or {}
        if not isinstance(metadata, dict) or not all(type(v) is str for v in metadata.values()):
            raise ValueError("its metadata is not text")
        return metadata


def tensors_of(content: bytes, file: File) -> dict[str, Array]:
    import safetensors

    arrays = {}
    with reading(file, ".safetensors"):
        try:
            entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise ValueError(error) from None
        for name, entry in sorted(entries, key=lambda pair: pair[0]):
            if entry["dtype"] == "BF16":  # which NumPy lacks; it is the upper half of a float32
                flat = (np.frombuffer(entry["data"], "<u2").astype("u4") << 16).view("f4")
            elif entry["dtype"] in _DTYPES:
                flat = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
            else:
                message = f"'{file}' holds '{abridge(name)}' as {entry['dtype']}"
                raise GraphadError(message, "Save it in bfloat16, float16, float32 or float64.")
            array = _checked(flat.reshape(entry["shape"]), file)
            if name.endswith(COMPLEX_SUFFIX) and array.shape[-1:] == (2,):
                name, array = name.removesuffix(COMPLEX_SUFFIX), array[..., 0] + 1j * array[..., 1]
            arrays[name] = np.asarray(array)
    return arrays


def numpy_arrays(file: File) -> dict[str, Array] | Array:
    """Those of an `.npz` file, or the one of an `.npy` file, which stays on the disk if it can."""
    is_packed = os.fspath(file).lower().endswith(".gz")
    with (
        reading(file, "NumPy"),
        io.BytesIO(content_of(file)) if is_packed else open(file, "rb") as stream,
        warnings.catch_warnings(action="ignore"),
    ):
        is_mapped = not is_packed and stream.read(len(_NPY)) == _NPY
        stream.seek(0)
        loaded = np.load(
            file if is_mapped else stream, "r" if is_mapped else None, allow_pickle=False
        )
        if isinstance(loaded, np.ndarray):
            return _checked(loaded, file)
        _require_room(file, sum(member.file_size for member in loaded.zip.infolist()))
        found = ((name, loaded[name]) for name in loaded.files)
        return {name: _checked(each, file) for name, each in found if isinstance(each, np.ndarray)}


def _checked(array: Array, file: File) -> Array:
    """An array without bytes can claim any shape."""
    if not array.nbytes and math.prod(filter(None, array.shape)) > _EMPTY_PLACES:
        raise GraphadError(f"'{file}' holds an array of shape {array.shape} with nothing in it")
    return array
