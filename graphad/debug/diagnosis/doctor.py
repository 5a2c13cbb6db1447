"""`diagnose`: every check, on one model and its data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import get_args

import numpy as np

from graphad.data.fallback import lacks_data, read_or_random
from graphad.data.reading import Source
from graphad.debug.diagnosis import activations, batch_mixing, gradient_flow, logits, non_finite
from graphad.debug.diagnosis.findings import Diagnosis, Finding, Kind
from graphad.debug.diagnosis.observation import Observation, Observer
from graphad.debug.diagnosis.structure import ends
from graphad.errors import GraphadError, did_you_mean
from graphad.graph.graph import Graph
from graphad.ir.node import Array
from graphad.ir.sizes import evaluate
from graphad.model.inputs import sizes_from
from graphad.model.model import Model, require_model
from graphad.training.rows import standardized

_KINDS: Sequence[str] = get_args(Kind)
_MOST_ELEMENTS = 1 << 25  # in all vertices at once; more data than that goes through in batches
_FEWEST_ROWS = 4
_RUNNING_STATISTICS = (
    "Batch norm used its running statistics, which normalise nothing before training, "
    "so first try --training (training=True). "
)


def diagnose(
    model: Model,
    data: Source | None = None,
    *,
    training: bool = False,
    ignore: str | Iterable[str] = (),
) -> Diagnosis:
    """Runs both passes, and finds what is wrong with the gradients and where it starts.

    Args:
        model: It is not changed.
        data: Arrays by input name, or a file: by default the spec's, or else random inputs.
        training: Whether to use batch statistics and dropout.
        ignore: Kinds of finding to leave out, each as `kind` or as `kind:glob` of vertices.
    """
    graph, is_ignored = require_model(model, "diagnose").graph, _matcher(ignore)
    dataset = read_or_random(graph, ends(graph), data, model.seed)
    seen, numbers = _observed(standardized(model, dataset.arrays), dataset.arrays, bool(training))
    if dataset.kept is not None:
        numbers = np.flatnonzero(dataset.kept)[numbers].tolist()

    found = [*non_finite.findings(graph, seen, numbers), *batch_mixing.findings(graph)]
    found += [*logits.findings(graph), *gradient_flow.unreached(graph, seen)]
    if seen.fault is None:  # or else the numbers tell only of that
        flow = gradient_flow.Flow(graph, seen)
        flat = list(activations.findings(graph, seen.activities))
        found += [*flat, *flow.blocked([each.vertex for each in flat])]
        has_norms = any(vertex.op == "batchnorm" for vertex in graph.expressions)
        caveat = _RUNNING_STATISTICS if has_norms and not training else ""
        found += [replace(each, remedy=caveat + each.remedy) for each in flow.out_of_scale()]
    found.sort(key=lambda each: _KINDS.index(each.kind))
    kept = [each for each in found if not is_ignored(each)]
    return Diagnosis(kept, seen.values, seen.gradients, lacks_data(graph, data))


def _matcher(ignore: str | Iterable[str]) -> Callable[[Finding], bool]:
    pairs = [str(each).partition(":") for each in ([ignore] if isinstance(ignore, str) else ignore)]
    for kind, _, _ in pairs:
        if kind not in _KINDS:
            raise GraphadError(f"there is no kind of finding '{kind}'", did_you_mean(kind, _KINDS))
    return lambda f: any(f.kind == k and fnmatchcase(f.vertex, glob or "*") for k, _, glob in pairs)


def _observed(
    model: Model, arrays: Mapping[str, Array], training: bool
) -> tuple[Observation, Sequence[int]]:
    """The first batch that is not finite, or else the first of all, and its rows' numbers."""
    graph, observer = model.graph, Observer(model, training=training)

    def batch(numbers: Sequence[int]) -> dict[str, Array]:
        return {
            name: np.take(array, numbers, shape.index("batch")) if "batch" in shape else array
            for name, array in arrays.items()
            for shape in [graph[name].shape]
        }

    first, *others = _batches(graph, arrays)
    seen = observer.observe(batch(first))
    for numbers in others if seen.fault is None else ():
        if not observer.is_finite(batch(numbers)):
            return observer.observe(batch(numbers)), numbers
    return seen, first


def _batches(graph: Graph, arrays: Mapping[str, Array]) -> list[range]:
    """Each takes every n-th row, so that a sorted table gives fair samples."""
    inputs = [graph[name] for name in arrays]
    sizes = sizes_from(inputs, [array.shape for array in arrays.values()])
    if sizes.get("batch") == 0:
        raise GraphadError("the data has no rows")
    count = sizes.get("batch", 1)
    lengths = defaultdict(lambda: 1, sizes)
    shapes = (vertex.type.shape for vertex in graph.expressions if "batch" in vertex.type.shape)
    elements = sum(math.prod(evaluate(size, lengths) for size in shape) for shape in shapes)
    batches = max(1, min(math.ceil(elements / _MOST_ELEMENTS), count // _FEWEST_ROWS))
    return [range(start, count, batches) for start in range(batches)]
