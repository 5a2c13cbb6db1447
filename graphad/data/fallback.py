"""Data for the tools that examine a model, which make do with random inputs."""

from __future__ import annotations

from collections.abc import Iterable

from graphad.data.dataset import Dataset
from graphad.data.reading import Source, inputs_for, read_data
from graphad.graph.graph import Graph
from graphad.model.samples import random_inputs
from graphad.model.sources import data_file


def lacks_data(graph: Graph, data: Source | None) -> bool:
    return bool(graph.inputs) and data is None and data_file(graph) is None


def read_or_random(graph: Graph, paths: Iterable[str], data: Source | None, seed: int) -> Dataset:
    """What these vertices need: from `data`, or else the spec's file, or else the seed."""
    source = random_inputs(graph, seed) if lacks_data(graph, data) else data
    return read_data(graph, inputs_for(graph, paths), source)
