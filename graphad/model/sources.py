"""The files that a graph came from and names, and what a saved copy may say of them."""

from __future__ import annotations

import os
from pathlib import Path

from graphad.graph.graph import Graph
from graphad.io.references import FileReference


def spec_file(graph: Graph) -> Path | None:
    """The file from which the graph was loaded."""
    location = graph.expressions[-1].location
    path = Path(location.file if location else "")
    return path if path.suffix != ".py" and os.path.isfile(path) else None


def data_file(graph: Graph, key: str = "file") -> Path | None:
    """The file that the spec names, which is relative to the spec."""
    file, spec = graph.settings.get("data", {}).get(key), spec_file(graph)
    if isinstance(file, FileReference):
        return file.holder.parent / file
    return None if file is None else (spec.parent if spec else Path()) / os.path.expanduser(file)


def portable(graph: Graph) -> Graph:
    """The graph to save, without what holds only for the file that it was trained on."""
    settings = graph.settings
    local = ("file", "validation", "sheet")
    section = {key: value for key, value in settings.pop("data", {}).items() if key not in local}
    return graph.replace(settings=settings | ({"data": section} if section else {}))


def moved(graph: Graph, folder: Path) -> Graph:
    """The graph to save in a folder. A model may name only data that lies in its own."""
    source, folder = data_file(graph), folder.resolve()
    if source and (source := source.parent.resolve() / source.name).is_relative_to(folder):
        settings = graph.settings
        settings["data"]["file"] = source.relative_to(folder).as_posix()
        settings["data"].pop("validation", None)
        if (held := data_file(graph, "validation")) and held.resolve().is_relative_to(folder):
            settings["data"]["validation"] = held.resolve().relative_to(folder).as_posix()
        return graph.replace(settings=settings)
    return portable(graph)
