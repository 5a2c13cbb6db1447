"""What an ONNX export records of how its model reads a table."""

from __future__ import annotations

import json
import re

from graphad.graph.graph import Graph
from graphad.graph.lowering import needed
from graphad.graph.vertex import Vertex
from graphad.model.encodings import columns_of, logits_for

_EXPORTED: tuple[str, ...] = ("columns", "classes", "infer_classes", "fill", "missing", "predicts")
_EXPORTED += ("missing_values", "decimal", "header", "all_rows")


def _exported(graph: Graph, vertex: Vertex) -> str:
    """Its name in an exported file, where an output that merely repeats it takes its place."""
    outputs = (graph[path] for path in graph.outputs)
    return next((x for x in outputs if x.op == "alias" and vertex in x.operands), vertex).name


def for_export(graph: Graph) -> str:
    """The `data` section as JSON, for a file that has only what the outputs need."""
    section = {k: v for k, v in graph.settings.get("data", {}).items() if k in _EXPORTED}
    kept = set(needed(graph, [graph[path] for path in graph.outputs]))
    for name in (name for name, vertex in graph.inputs.items() if vertex not in kept):
        column, *others = columns_of(section, name)
        if not others and column in section.get("classes", {}):
            scores = (_exported(graph, x) for x in logits_for(graph, graph[name]) if x in kept)
            width = (len(section["classes"][column]),)
            wide = (path for path in graph.outputs if graph[path].shape[1:] == width)
            if path := next(scores, None) or next(wide, None):
                section.setdefault("predicts", {})[column] = path
            else:
                del section["classes"][column]
        for key in ("columns", "fill"):
            section.get(key, {}).pop(name, None)
    section = {key: value for key, value in section.items() if value != {}}
    text = json.dumps(section, ensure_ascii=False) if section else ""
    # It is read back as YAML, which takes neither these characters nor surrogate pairs.
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff-\uffff]", lambda c: f"\\u{ord(c[0]):04x}", text)
