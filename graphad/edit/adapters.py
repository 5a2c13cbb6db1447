"""Low-rank adapters (LoRA): training a few numbers beside weights that stay as they are."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from graphad.edit.state import Subject, TrainState
from graphad.errors import GraphadError
from graphad.graph import initial
from graphad.graph.splitting import rebuilt
from graphad.graph.vertex import OPS, Type, Vertex
from graphad.ir.dtypes import FLOAT
from graphad.model.gradients import Paths, as_paths, matching
from graphad.system import constraints


def add_lora(
    subject: Subject,
    layers: Paths,
    rank: int = 8,
    *,
    alpha: float | None = None,
    train: Paths = None,
) -> Subject:
    """Adds `alpha / rank * (b @ a)` to the weights of some layers, and fixes all other parameters.

    `b` starts at zero, so the model computes what it did.

    Args:
        layers: Globs of layers, or of weights with two axes or more.
        alpha: By default, the rank.
        train: Globs of other parameters that go on training, such as a new head.
    """
    state, alpha = TrainState(subject), rank if alpha is None else alpha
    constraints.require(
        {"rank": rank, "alpha": alpha}, {"rank": constraints.COUNT, "alpha": constraints.POSITIVE}
    )
    graph = state.model.graph
    adapters = {x for v in graph.expressions if v.op == "low_rank" for x in v.operands}
    weights = defaultdict(set)  # by their own paths, and by those of their layers
    for path, param in graph.params.items():
        if len(param.shape) > 1 and param not in adapters:
            for name in filter(None, (path, path.rpartition(".")[0])):
                weights[name].add(param)
    globs, noun = as_paths(layers) or (), "layer with a weight to adapt"
    chosen = {x for glob in globs for name in matching(glob, weights, noun) for x in weights[name]}
    if not chosen:
        raise GraphadError("add_lora was given no layers")
    kept = {x for glob in as_paths(train) or () for x in matching(glob, graph.params, "parameter")}

    def factor(
        weight: Vertex, key: str, shape: tuple[int, int], init: initial.Init | float
    ) -> Vertex:
        path = f"{weight.name.removesuffix('.weight')}.lora_{key}"
        state.values[path] = initial.draw(init, shape, state.model.seed, path)
        state.renew(path)
        arguments = {"shape": shape, "init": init, "trainable": True}
        return Vertex(OPS["param"], arguments, Type(shape, FLOAT), path, weight.location)

    def adapted(old: Vertex) -> Vertex | None:
        if old not in chosen and (old.op != "param" or old in adapters):
            return None
        is_statistic = old.name.endswith(("running_mean", "running_var"))
        fixed = _with_trainable(old, old.name in kept and old not in chosen and not is_statistic)
        if old not in chosen:
            return fixed
        rows, columns = old.shape[0], math.prod(old.shape[1:])
        a = factor(old, "a", (int(rank), columns), initial.fan_in_uniform(columns))
        arguments = {"weight": fixed, "a": a, "b": factor(old, "b", (rows, int(rank)), 0.0)}
        scale = {} if alpha == rank else {"scale": alpha / rank}
        return Vertex(OPS["low_rank"], arguments | scale, old.type, "", old.location)

    return state.bound_to(rebuilt(graph, adapted))


def merge_lora(subject: Subject) -> Subject:
    """Adds each adapter into its weight, which trains again. Other parameters stay fixed."""
    state = TrainState(subject)
    graph = state.model.graph
    merging = [
        v
        for v in graph.expressions
        if v.op == "low_rank" and all(x.op == "param" for x in v.operands)
    ]
    if not merging:
        raise GraphadError("the model has no adapters to merge", "ga.edit.add_lora adds them.")
    readers = Counter(x for v in graph.expressions for x in v.operands)
    for vertex in merging:
        weight, a, b = (state.values[x.name].astype("float64") for x in vertex.operands)
        if readers[old := vertex.operands[0]] > 1:
            raise GraphadError(
                f"'{old.name}' is also read without its adapter, so it cannot be merged"
            )
        state.values[old.name] = weight + vertex.arguments.get("scale", 1) * (b @ a).reshape(
            weight.shape
        )
        state.renew(old.name)
    gone = {x for vertex in merging for x in vertex.operands}
    merged = rebuilt(
        graph,
        lambda v: _with_trainable(v.operands[0], True) if v in merging else None,
        without=gone,
    )
    return state.bound_to(merged)


def _with_trainable(param: Vertex, trainable: bool) -> Vertex:
    arguments = {**param.arguments, "trainable": trainable}
    return Vertex(param.definition, arguments, param.type, param.name, param.location)
