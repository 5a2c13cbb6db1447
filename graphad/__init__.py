"""Automatic differentiation over a declarative computation graph.

Names load on first use, so that the command line starts at once.
"""

import importlib
import importlib.machinery
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphad._public import *  # noqa: F403

__version__ = "0.1.0"

# The module of each public name that is no op.
_HOMES = {
    "GraphadError": "graphad.errors",
    "GraphadWarning": "graphad.errors",
    "Graph": "graphad.graph.graph",
    "Vertex": "graphad.graph.vertex",
    "block": "graphad.ops.blocks",
    "op": "graphad.ops.custom",
    "external": "graphad.ops.custom",
    "Model": "graphad.model.model",
    "Hook": "graphad.model.hooks",
    "load": "graphad.loading",
    "loads": "graphad.loading",
    "function": "graphad.interop.functions",
    "from_torch": "graphad.interop.pytorch.module",
    "gradcheck": "graphad.debug.gradcheck.check",
    "profile": "graphad.debug.profiling",
    "Trainer": "graphad.training.trainer",
    "train": "graphad.training.run",
    "fit": "graphad.fitting.fit",
    "sample": "graphad.sampling.sample",
    "prune": "graphad.edit.pruning",
    "search": "graphad.searching.run",
    "load_data": "graphad.data.predicting",
    "predict": "graphad.data.predicting",
    "draw": "graphad.viz.drawing",
    "diagnose": "graphad.debug.diagnosis.doctor",
}
_MODULES = ("edit", "hooks", "optim")


def _ops() -> dict[str, Any]:
    importlib.import_module("graphad.ops")
    registry = importlib.import_module("graphad.graph.vertex").OPS
    return {name: op for name, op in registry.items() if op.is_public}


def _is_submodule(name: str) -> bool:
    """`from graphad import errors` asks for it here first, when the ops may be half imported."""
    return importlib.machinery.PathFinder.find_spec(name, globals()["__path__"]) is not None


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [*_HOMES, *_MODULES, *_ops()]
    if name in _HOMES:
        value = getattr(importlib.import_module(_HOMES[name]), name)
    elif name in _MODULES:
        value = importlib.import_module(f"graphad.{name}")
    elif not name.startswith("_") and not _is_submodule(name) and name in _ops():
        value = _ops()[name].public
    else:
        raise AttributeError(f"module 'graphad' has no attribute '{name}'")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
