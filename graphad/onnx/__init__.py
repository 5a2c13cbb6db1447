"""ONNX files in and out. The `onnx` package is an extra, and is imported only through here."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphad.errors import GraphadError

if TYPE_CHECKING:
    from graphad.graph.graph import Graph
    from graphad.ir.node import Array
    from graphad.onnx.reading.model import Imported


def read(path: str | os.PathLike[str]) -> Imported:
    _require_onnx()
    from graphad.onnx.reading.model import imported

    return imported(os.fspath(path))


def content(graph: Graph, params: Mapping[str, Array], data: str) -> bytes:
    """The ONNX file that computes the graph's outputs in inference mode."""
    _require_onnx()
    from graphad.onnx.writing.model import exported

    return exported(graph, params, data)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise GraphadError(
            "ONNX files need the onnx package",
            'Install it with `pip install onnx`, or `pip install ".[onnx]"` in a clone of graphad.',
        )
