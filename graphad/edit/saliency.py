"""The saliency of each class of channels, which the manual calls its utility."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphad.data.dataset import batch_axis
from graphad.data.reading import Source, inputs_for, read_data
from graphad.edit.channels import Classes
from graphad.errors import GraphadError
from graphad.graph.lowering import Lowering, Watch, needed
from graphad.graph.vertex import Vertex
from graphad.ir.leaves import full_like
from graphad.ir.node import Array, Node
from graphad.ir.primitives.reductions import total
from graphad.ir.primitives.views import permute
from graphad.model import computations, gradients
from graphad.model.jit import Jitted
from graphad.model.model import Model
from graphad.model.stages import Computation, Outputs
from graphad.training.rows import Rows

_USUAL_BATCH = 32


def saliency_of(model: Model, classes: Classes, data: Source | None) -> Array:
    found = _by_weights(model, classes) if data is None else _by_data(model, classes, data)
    if not np.isfinite(found).all():
        what = "parameters" if data is None else "values or gradients on this data"
        raise GraphadError(
            f"the channels cannot be ranked, since the model's {what} are not finite",
            "graphad doctor finds where that starts.",
        )
    return found


def _by_weights(model: Model, classes: Classes) -> Array:
    """The norm of a class's weights, each beside the others of its array, so layers compare."""
    squares, counts = np.zeros((2, len(classes.roots)))
    for path in model.graph.trainable:
        value = model.params[path]
        for place, axis in enumerate(classes.ties.axes[model.graph[path]]):
            members = classes.of(axis)
            # A bias says little, and that of a layer without one would count for nothing.
            if path.rpartition(".")[2].startswith("bias") or not classes.is_free[members].any():
                continue
            indices = list(range(value.ndim))
            energy = np.einsum(value, indices, value, indices, [place]).astype(float)
            np.add.at(squares, members, energy / (energy.mean() or 1))
            np.add.at(counts, members, 1)
    norms: Array = np.sqrt(squares / np.maximum(counts, 1))
    return norms


def _by_data(model: Model, classes: Classes, data: Source) -> Array:
    """Value times gradient wherever a class is read: the first-order cost of masking it there."""
    graph = model.graph
    loss = computations.scalar(graph, None)
    read = {
        carrier: summed
        for reader, summed, _ in classes.sums
        if classes.is_free[classes.of(summed)].any()
        for carrier in classes.summands(reader, summed)
    }
    used = set(needed(graph, [loss]))
    vertices = list(dict.fromkeys(vertex for vertex, _ in read if vertex in used))

    def build(lowering: Lowering) -> Outputs:
        value = lowering.values[loss]
        slopes, _ = gradients.reverse_pass(lowering, value, full_like(value, 1), vertices)
        found = {v: lowering.values[v] * g for v, g in zip(vertices, slopes, strict=True) if g}
        keys = [key for key in read if key[0] in found]
        return Outputs([_by_row(found[v], v, place) for v, place in keys] + [value], aux=keys)

    watch = Watch({loss, *vertices}, set(vertices))
    options: dict[str, Any] = {"training": False, "backend": model.backend, "reproducible": True}
    jitted = Jitted(graph, Computation([loss], watch, build), model.params, **options)
    rows = Rows.of(graph, read_data(graph, inputs_for(graph, [loss.name]), data).arrays)
    saliency = np.zeros(len(classes.roots))
    for batch in rows.batches(graph.settings.get("train", {}).get("batch", _USUAL_BATCH)):
        arrays, keys = jitted(batch.data(), model.seed, 0)
        for key, array in zip(keys, arrays, strict=False):
            members, places = np.unique(classes.of(read[key]), return_inverse=True)
            sums = np.zeros((len(members), array.size // len(places)))
            np.add.at(sums, places, array.reshape(len(places), -1))
            saliency[members] += np.abs(sums).sum(axis=1) * len(batch) / len(rows)
    return saliency


def _by_row(product: Node, vertex: Vertex, place: int) -> Node:
    """`[channels, batch]`. Axes count from the end, since a loop stacks its steps in front."""
    batch, extra = batch_axis(vertex), product.ndim - len(vertex.shape)
    kept: Sequence[int] = [product.ndim + place, *([] if batch is None else [batch + extra])]
    rest = [axis for axis in range(product.ndim) if axis not in kept]
    return total(permute(product, [*kept, *rest]), range(len(kept), product.ndim))
