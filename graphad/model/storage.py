"""Models and parameters in files."""

from __future__ import annotations

import itertools
import json
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphad.errors import GraphadError, abridge
from graphad.ir.node import Array
from graphad.model import archives, metadata
from graphad.model.formats import FORMAT_KEY, KIND_KEY, MODEL, SPEC_KEY, Format
from graphad.model.sources import moved

if TYPE_CHECKING:
    from graphad.model.model import Model

SPECS = (".yaml", ".yml")
_SEED_KEY = "graphad.seed"
_HEADER_BYTES = 100_000_000  # beyond which no reader opens a .safetensors file
# If it is set, `read` adds each file to it.
files_read: ContextVar[list[Path]] = ContextVar("files_read")


class Saved(NamedTuple):
    params: dict[str, Array]
    spec: str | None = None  # absent from files that hold only weights
    seed: int | None = None


def save(model: Model, path: str | os.PathLike[str]) -> None:
    out = Path(path)
    # The user named only `out`, so the values never replace a file that is not this spec's.
    for values in (values_file(out, number) for number in itertools.count(1)):
        contents = contents_for(model, out, values)
        if values == out or values not in contents or not os.path.lexists(values):
            break
        if _holds(values, contents[values]) or _holds(out, _weights_line(values)):
            break
    for file, content in contents.items():
        write_atomically(file, content)


def values_file(out: Path, number: int = 1) -> Path:
    """A spec holds no values, so they go beside it."""
    ending = f"-{number}" * (number > 1) + ".safetensors"
    return out.with_name(out.stem + ending) if out.suffix.lower() in SPECS else out


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes().endswith(content)


def _weights_line(values: Path) -> bytes:
    return f"weights: {json.dumps(values.name, ensure_ascii=False)}\n".encode()


def contents_for(model: Model, out: Path, values: Path | None = None) -> dict[Path, bytes]:
    """The files of a model, in the format that the suffix names.

    The values come first, so that no spec names a file that is not there yet.
    """
    suffix, graph = out.suffix.lower(), moved(model.graph, out.parent)
    if suffix == ".onnx":
        from graphad.onnx import content

        return {out: content(graph, model.params, metadata.for_export(graph))}
    if suffix not in (".safetensors", *SPECS):
        raise GraphadError(f"cannot save a model as '{out}'", "Use .safetensors, .onnx or .yaml.")
    spec, values = graph.to_yaml(), values or values_file(out)
    if values != out and not model.params:
        return {out: spec.encode()}
    contents = {values: model_content(model.params, spec, model.seed)}
    return contents if values == out else contents | {out: spec.encode() + _weights_line(values)}


def model_content(params: Mapping[str, Array], spec: str, seed: int) -> bytes:
    return tensors_content(params, {**MODEL.stamp, SPEC_KEY: spec, _SEED_KEY: str(seed)})


def tensors_content(arrays: Mapping[str, Array], metadata: dict[str, str]) -> bytes:
    """Equal arguments give equal bytes, which the library's own order of metadata does not."""
    import safetensors.numpy

    if "__metadata__" in arrays:
        raise GraphadError("a .safetensors file cannot hold '__metadata__'", "Rename it.")
    content = memoryview(safetensors.numpy.save(dict(arrays)))
    end = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(bytes(content[8:end])) | {"__metadata__": metadata}
    header = json.dumps(entries, separators=(",", ":")).encode()
    if len(header) >= _HEADER_BYTES:
        message = f"a .safetensors file holds at most {_HEADER_BYTES:,} bytes of spec"
        raise GraphadError(message, "Make large constants parameters, with `trainable: false`.")
    header += b" " * (-len(header) % 8)
    return b"".join([len(header).to_bytes(8, "little"), header, content[end:]])


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A failure or a full disk leaves what was at `path` whole."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise GraphadError(f"cannot write '{path}': {error.strerror or error}") from None
    finally:
        if draft.parent.is_dir():
            draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Saved:
    """The contents of a `.safetensors` or `.npz` file."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".safetensors", ".npz"):
        raise GraphadError(f"cannot read parameters from '{path}'", "Use .safetensors or .npz.")
    files_read.get([]).append(Path(path))
    if suffix == ".npz":
        params = archives.numpy_arrays(path)
        if not isinstance(params, dict):
            raise GraphadError(f"'{path}' holds one array, without a name", "Use numpy.savez.")
        return Saved(params)
    params, metadata = read_tensors(path, MODEL)
    return _saved(params, metadata, path)


def read_head(path: str | os.PathLike[str]) -> Saved:
    """The spec and the seed, without the arrays. `read` says what is wrong with a bad file."""
    with suppress(OSError, GraphadError), open(path, "rb") as file:
        start = file.read(8)
        header = start + file.read(min(int.from_bytes(start, "little"), _HEADER_BYTES))
        return _saved({}, _metadata(header, path, MODEL), path)
    return Saved({})


def _saved(
    params: dict[str, Array], metadata: Mapping[str, str], path: str | os.PathLike[str]
) -> Saved:
    seed = metadata.get(_SEED_KEY)
    if seed is not None and not re.fullmatch(r"-?[0-9]{1,1000}", seed):
        raise GraphadError(f"'{path}' is damaged: its seed is '{abridge(seed, 20)}'")
    return Saved(params, metadata.get(SPEC_KEY), None if seed is None else int(seed))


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
