"""Models and parameters in files. Nothing here is ever unpickled."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphad.errors import GraphadError
from graphad.ir.node import Array

if TYPE_CHECKING:
    from graphad.model.model import Model

FORMAT = 1
_FORMAT_KEY, SPEC_KEY, _SEED_KEY = "graphad.format", "graphad.spec", "graphad.seed"
CHECKPOINT_KEY = "graphad.checkpoint"  # has the format of a checkpoint


class Saved(NamedTuple):
    params: dict[str, Array]
    spec: str | None = None  # absent from files that hold only weights
    seed: int | None = None


def save(model: Model, path: str | os.PathLike[str]) -> None:
    write_atomically(path, content_for(model, path))


def content_for(model: Model, path: str | os.PathLike[str]) -> bytes:
    """The model in the format that the suffix names."""
    suffix = Path(path).suffix.lower()
    if suffix in (".yaml", ".yml"):
        return model.graph.to_yaml().encode()
    if suffix == ".safetensors":
        return model_content(model.params, model.graph.to_yaml(), model.seed)
    if suffix == ".onnx":
        from graphad.onnx import content

        return content(model)
    raise GraphadError(f"cannot save a model as '{path}'", "Use .safetensors, .onnx or .yaml.")


def model_content(params: Mapping[str, Array], spec: str, seed: int) -> bytes:
    return tensors_content(params, {_FORMAT_KEY: str(FORMAT), SPEC_KEY: spec, _SEED_KEY: str(seed)})


def tensors_content(arrays: Mapping[str, Array], metadata: dict[str, str]) -> bytes:
    """Equal arguments give equal bytes, though the library orders the metadata at random."""
    import safetensors.numpy

    content = memoryview(safetensors.numpy.save(dict(arrays), metadata))
    end = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(bytes(content[8:end])) | {"__metadata__": metadata}
    header = json.dumps(entries, separators=(",", ":")).encode()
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
    import safetensors

    suffix = Path(path).suffix.lower()
    if suffix not in (".safetensors", ".npz"):
        raise GraphadError(f"cannot read parameters from '{path}'", "Use .safetensors or .npz.")
    try:
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return Saved(dict(archive))
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata: Mapping[str, str] = file.metadata() or {}
            if CHECKPOINT_KEY in metadata:
                hint = "Use the model.safetensors beside it, or train with --resume."
                raise GraphadError(f"'{path}' is a run's checkpoint, not a model", hint)
            if int(metadata.get(_FORMAT_KEY, FORMAT)) > FORMAT:
                raise GraphadError(
                    f"'{path}' has model format {metadata[_FORMAT_KEY]}, "
                    f"and this graphad reads up to {FORMAT}",
                    "Upgrade graphad.",
                )
            kinds = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
            params = {key: file.get_tensor(key) for key in kinds if kinds[key] != "BF16"}
        if len(params) < len(kinds):  # NumPy has no bfloat16, which is the upper half of a float32
            raw = safetensors.deserialize(Path(path).read_bytes())  # type: ignore[no-untyped-call]
            for key, entry in raw:
                if key not in params:
                    bits = np.frombuffer(entry["data"], "<u2").astype("uint32") << 16
                    params[key] = bits.view("float32").reshape(entry["shape"])
        seed = int(metadata[_SEED_KEY]) if _SEED_KEY in metadata else None
    except OSError as error:
        raise GraphadError(f"cannot read '{path}': {error.strerror or error}") from None
    except (
        ValueError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        safetensors.SafetensorError,
    ) as error:
        raise GraphadError(f"'{path}' is damaged or is no {suffix} file: {error}") from None
    return Saved(params, metadata.get(SPEC_KEY), seed)
