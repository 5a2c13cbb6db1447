"""Models and parameters in files."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from graphad.errors import GraphadError, abridge
from graphad.graph.graph import Graph
from graphad.io import archives, lending
from graphad.io.atomic import write_atomically
from graphad.io.formats import MODEL, SPEC_KEY
from graphad.io.references import beside
from graphad.io.tensors import read_metadata, read_tensors, tensors_content
from graphad.ir.node import Array
from graphad.model.encodings import export_metadata
from graphad.model.sources import moved

SPECS = (".yaml", ".yml")
_SEED_KEY, _LOAN_KEY = "graphad.seed", "graphad.loan"


class Saved(NamedTuple):
    params: dict[str, Array]
    spec: str | None = None  # absent from files that hold only weights
    seed: int | None = None


def save(
    graph: Graph, params: Mapping[str, Array], seed: int, path: str | os.PathLike[str]
) -> None:
    out = Path(path)
    # The user named only `out`, so the values never replace a file that is not this spec's.
    for values in (values_file(out, number) for number in itertools.count(1)):
        contents = contents_for(graph, params, seed, out, values)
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


def contents_for(
    graph: Graph, params: Mapping[str, Array], seed: int, out: Path, values: Path | None = None
) -> dict[Path, bytes]:
    """The files of a model, in the format that the suffix names.

    The values come first, so that no spec names a file that is not there yet.
    """
    suffix, graph = out.suffix.lower(), moved(graph, out.parent)
    if suffix == ".onnx":
        from graphad.onnx import content

        return {out: content(graph, params, export_metadata(graph))}
    if suffix not in (".safetensors", *SPECS):
        raise GraphadError(f"cannot save a model as '{out}'", "Use .safetensors, .onnx or .yaml.")
    spec, values = graph.to_yaml(), values or values_file(out)
    if values != out and not params:
        return {out: spec.encode()}
    contents = {values: model_content(params, spec, seed)}
    return contents if values == out else contents | {out: spec.encode() + _weights_line(values)}


def model_content(
    params: Mapping[str, Array], spec: str, seed: int, loan: Mapping[str, Any] = {}
) -> bytes:
    """Without the arrays that the `loan` names."""
    metadata, lent = (
        {**MODEL.stamp, SPEC_KEY: spec, _SEED_KEY: str(seed)},
        set(loan.get("names", ())),
    )
    own = {path: array for path, array in params.items() if path not in lent}
    return tensors_content(own, metadata | ({_LOAN_KEY: json.dumps(loan)} if loan else {}))


def read(path: str | os.PathLike[str]) -> Saved:
    """The contents of a `.safetensors` or `.npz` file, or of the shards that an index lists."""
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        return Saved(_shards(Path(path)))
    if suffix not in (".safetensors", ".npz"):
        raise GraphadError(
            f"cannot read parameters from '{path}'",
            "Use .safetensors, .npz, or the .json index of shards.",
        )
    if suffix == ".npz":
        params = archives.numpy_arrays(path)
        if not isinstance(params, dict):
            raise GraphadError(f"'{path}' holds one array, without a name", "Use numpy.savez.")
        return Saved(params)
    params, metadata = read_tensors(path, MODEL)
    if _LOAN_KEY in metadata:
        params |= lending.borrowed(Path(path), _from_json(metadata[_LOAN_KEY]))
    return _saved(params, metadata, path)


def _from_json(text: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)


def _shards(index: Path) -> dict[str, Array]:
    found = _from_json(archives.content_of(index))
    homes = found.get("weight_map") if isinstance(found, dict) else None
    if not isinstance(homes, dict):
        raise GraphadError(f"'{index}' is no index of shards: it has no `weight_map`")
    files = (
        beside(index, file, "Keep the shards beside their index.")
        for file in dict.fromkeys(map(str, homes.values()))
    )
    return {
        name: x
        for file in files
        for name, x in read_tensors(file, MODEL)[0].items()
        if name in homes
    }


def read_head(path: str | os.PathLike[str]) -> Saved:
    """The spec and the seed, without the arrays. `read` says what is wrong with a bad file."""
    with suppress(OSError, GraphadError):
        return _saved({}, read_metadata(path, MODEL), path)
    return Saved({})


def _saved(
    params: dict[str, Array], metadata: Mapping[str, str], path: str | os.PathLike[str]
) -> Saved:
    seed = metadata.get(_SEED_KEY)
    if seed is not None and not re.fullmatch(r"-?[0-9]{1,1000}", seed):
        raise GraphadError(f"'{path}' is damaged: its seed is '{abridge(seed, 20)}'")
    return Saved(params, metadata.get(SPEC_KEY), None if seed is None else int(seed))
