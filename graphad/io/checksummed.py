"""Checkpoints and search states: arrays and JSON in one file, under one checksum."""

from __future__ import annotations

import dataclasses
import json
import typing
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphad.errors import GraphadError, abridge
from graphad.io.formats import Format
from graphad.io.tensors import read_metadata, read_tensors, tensors_content
from graphad.ir.node import Array

_T = TypeVar("_T")
_CONTENT_KEY, _CHECKSUM_KEY = "graphad.content", "graphad.checksum"


def checksummed_content(format: Format, content: Any, arrays: Mapping[str, Array]) -> bytes:
    text = json.dumps(content)
    metadata = {**format.stamp, _CONTENT_KEY: text, _CHECKSUM_KEY: checksum(text, arrays)}
    return tensors_content(arrays, metadata)


def read_checksummed(
    path: Path, format: Format, build: Callable[[Any, dict[str, Array]], _T], remedy: str
) -> _T:
    """What `build` makes of the content and the arrays. If it fails, the file is damaged."""
    arrays, metadata = read_tensors(path, format)
    try:
        is_stamped = format.stamp.keys() <= metadata.keys()
        if metadata[_CHECKSUM_KEY] != checksum(metadata[_CONTENT_KEY], arrays) or not is_stamped:
            raise ValueError("its checksum does not match")
        return build(json.loads(metadata[_CONTENT_KEY]), arrays)
    except (LookupError, ValueError, TypeError, RecursionError, GraphadError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise GraphadError(f"'{path}' is damaged: {abridge(cause, 200)}", remedy) from None


def content_only(path: Path, format: Format) -> Any:
    """Without reading the arrays, and so unchecked."""
    return json.loads(read_metadata(path, format)[_CONTENT_KEY])


def checksum(text: str, arrays: Mapping[str, Array]) -> str:
    """Of the content and the arrays, whatever their order in the file."""
    checksum = zlib.crc32(json.dumps(text).encode())
    for name, array in sorted(arrays.items()):
        label = json.dumps([name, array.dtype.name, array.shape]).encode()
        checksum = zlib.crc32(np.ascontiguousarray(array).data, zlib.crc32(label, checksum))
    return f"{checksum:08x}"


def typed(kind: type[_T], value: Any) -> _T:
    """Plain data as that type, if it is of the types declared for it, all the way down."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    made: Any = value
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        made = kind(**{name: typed(hint, value[name]) for name, hint in hints.items()})
    elif origin is list and isinstance(value, list):
        made = [typed(parts[0], each) for each in value]
    elif origin is dict and isinstance(value, dict):
        made = {key: typed(parts[1], each) for key, each in value.items()}
    elif kind is not Any and (origin in (list, dict) or type(value) not in (parts or [kind])):
        raise ValueError(f"it holds {abridge(repr(value), 40)} in the wrong place")
    return typing.cast("_T", made)
