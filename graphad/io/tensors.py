"""The `.safetensors` files that graphad saves: arrays, and metadata that names their format."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping

import numpy as np

from graphad.errors import GraphadError, abridge
from graphad.io import archives
from graphad.io.formats import FORMAT_KEY, KIND_KEY, MODEL, Format
from graphad.ir.node import Array

_HEADER_BYTES = 100_000_000  # beyond which no reader opens a .safetensors file


def tensors_content(arrays: Mapping[str, Array], metadata: dict[str, str]) -> bytes:
    """Equal arguments give equal bytes, which the library's own order of metadata does not."""
    import safetensors.numpy

    if "__metadata__" in arrays:
        raise GraphadError("a .safetensors file cannot hold '__metadata__'", "Rename it.")
    content = memoryview(safetensors.numpy.save(dict(itertools.starmap(_storable, arrays.items()))))
    end = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(bytes(content[8:end])) | {"__metadata__": metadata}
    header = json.dumps(entries, separators=(",", ":")).encode()
    if len(header) >= _HEADER_BYTES:
        message = f"a .safetensors file holds at most {_HEADER_BYTES:,} bytes of spec"
        raise GraphadError(message, "Make large constants parameters, with `trainable: false`.")
    header += b" " * (-len(header) % 8)
    return b"".join([len(header).to_bytes(8, "little"), header, content[end:]])


def _storable(name: str, array: Array) -> tuple[str, Array]:
    if array.dtype.kind != "c":
        return name, array
    return name + archives.COMPLEX_SUFFIX, np.stack([array.real, array.imag], -1)


def read_metadata(path: str | os.PathLike[str], format: Format) -> dict[str, str]:
    with open(path, "rb") as file:
        start = file.read(8)
        header = start + file.read(min(int.from_bytes(start, "little"), _HEADER_BYTES))
    return _metadata(header, path, format)


def read_tensors(
    path: str | os.PathLike[str], format: Format
) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the metadata of a file with the format's stamp. Weights need none."""
    content = archives.content_of(path)
    metadata = _metadata(content, path, format)
    return archives.tensors_of(content, path), metadata


def _metadata(content: bytes, path: str | os.PathLike[str], format: Format) -> dict[str, str]:
    metadata = archives.metadata_of(content, path)
    kind = metadata.get(KIND_KEY, MODEL.kind)
    if kind != format.kind:
        hint = "A model lies beside it, as best.safetensors." if format == MODEL else ""
        raise GraphadError(f"'{path}' is a {abridge(kind, 20)}, not a {format.kind}", hint)
    format.check(metadata.get(FORMAT_KEY, "1"), f"'{path}'")
    return metadata
