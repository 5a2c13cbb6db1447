"""ONNX files in and out. The `onnx` package is an extra, and is imported only through here."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.graph.graph import Graph
    from graphad.ir.node import Array
    from graphad.model.model import Model

# Metadata of an exported file: a JSON list of the parameters that do not train.
FIXED_KEY = "graphad.fixed"


def read(path: str | os.PathLike[str]) -> tuple[Graph, dict[str, Array]]:
    """The graph of an ONNX file, and the values of its parameters."""
    _require_onnx()
    from graphad.onnx.reading.model import imported

    return imported(os.fspath(path))


def content(model: Model) -> bytes:
    """The ONNX file that computes the model's outputs in inference mode."""
    _require_onnx()
    from graphad.onnx.writing.model import exported

    return exported(model)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise GraphadError(
            "ONNX files need the onnx package",
            'Install it with `pip install onnx`, or `pip install ".[onnx]"` in a clone of graphad.',
        )
