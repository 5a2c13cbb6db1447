"""Opening a model from a spec, a saved model or an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphad.dsl.files import Opened
from graphad.dsl.loader import TEXT, open_model, open_text, with_weights
from graphad.errors import GraphadError
from graphad.model import storage
from graphad.model.model import Model
from graphad.model.params import starting_values
from graphad.model.weights import Rename, match_weights

Values = Mapping[str, Any] | str | os.PathLike[str] | None


def load(
    path: str | os.PathLike[str],
    *,
    vars: Mapping[str, Any] | None = None,
    params: Values = None,
    rename: Rename | None = None,
    strict: bool = True,
    seed: int | None = None,
    backend: str = "auto",
) -> Model:
    """Loads a model from a spec, a saved `.safetensors` file or an `.onnx` file.

    Args:
        vars: Overrides the spec's vars.
        params: A mapping, or a `.safetensors` or `.npz` file, such as PyTorch's weights. A
            model that graphad saved also supplies its column encodings and its seed.
        rename: Maps prefixes of the names in `params` to prefixes of paths. None drops them.
        strict: If false, weights that are unknown or of the wrong shape are skipped, and missing
            ones keep their initial values. One warning lists them.
        seed: By default, the seed saved with the model, or 0.
        backend: As for `Model`.
    """
    return model_of(open_model(path, vars), params, rename, strict, seed, backend)


def loads(
    text: str,
    *,
    vars: Mapping[str, Any] | None = None,
    params: Values = None,
    rename: Rename | None = None,
    strict: bool = True,
    seed: int = 0,
    backend: str = "auto",
) -> Model:
    """Loads a model from the text of a spec. The other arguments are as for `load`."""
    return model_of(open_text(text, TEXT, vars, Path(TEXT)), params, rename, strict, seed, backend)


def model_of(
    opened: Opened,
    params: Values = None,
    rename: Rename | None = None,
    strict: bool = True,
    seed: int | None = None,
    backend: str = "auto",
) -> Model:
    if params is None and (rename or not strict):
        raise GraphadError("rename and strict apply to params, but none were given")
    values = dict(opened.values()) if params is None or not strict else {}
    if isinstance(params, str | os.PathLike):
        given = match_weights(opened.graph, storage.read(params).params, rename, strict)
        opened = with_weights(opened, params, is_whole=len(given) == len(opened.graph.params))
        values |= given
    elif params is not None:
        values |= match_weights(opened.graph, params, rename, strict)
    graph, seed = opened.graph, (opened.seed or 0) if seed is None else seed
    if not values:
        return Model(graph, seed=seed, backend=backend)
    fresh = starting_values(graph, seed, [path for path in graph.params if path not in values])
    return Model(graph, values | fresh, seed=seed, backend=backend)
