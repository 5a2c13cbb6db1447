"""Opening a model from a spec or a saved file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphad.dsl.loader import parse_spec, read_spec
from graphad.errors import GraphadError
from graphad.model import storage
from graphad.model.model import Model

Values = Mapping[str, Any] | str | os.PathLike[str] | None


def load(
    path: str | os.PathLike[str],
    *,
    vars: Mapping[str, Any] | None = None,
    params: Values = None,
    seed: int | None = None,
    backend: str = "auto",
) -> Model:
    """A model from a spec or a saved `.safetensors`.

    `vars` replaces vars of the spec. `params` is a mapping, or a `.safetensors` or `.npz` file.
    `seed` is 0 unless given, or saved with the model.
    """
    if Path(path).suffix.lower() not in (".safetensors", ".npz"):
        return Model(read_spec(path, vars), _values(params), seed=seed or 0, backend=backend)
    saved = storage.read(path)
    if saved.spec is None:
        raise GraphadError(
            f"'{path}' holds parameters but no spec",
            "Load the spec, and give this file as its params (--params on the command line).",
        )
    graph = parse_spec(saved.spec, os.fspath(path), vars)
    values = saved.params if params is None else _values(params)
    return Model(graph, values, seed=(saved.seed or 0) if seed is None else seed, backend=backend)


def loads(
    text: str,
    *,
    vars: Mapping[str, Any] | None = None,
    params: Values = None,
    seed: int = 0,
    backend: str = "auto",
) -> Model:
    """A model from the text of a spec, with the arguments of `load`."""
    return Model(parse_spec(text, "<spec>", vars), _values(params), seed=seed, backend=backend)


def _values(params: Values) -> Mapping[str, Any] | None:
    return storage.read(params).params if isinstance(params, str | os.PathLike) else params
