"""Ready hooks, for `hooks=` wherever a model runs or trains."""

from graphad.debug.hooks.changing import clip_gradient, reverse_gradient, scale_gradient
from graphad.debug.hooks.guarding import nan_guard
from graphad.debug.hooks.recording import record
from graphad.debug.hooks.summarizing import statistics
from graphad.debug.hooks.tracing import trace

__all__ = [
    "clip_gradient",
    "nan_guard",
    "record",
    "reverse_gradient",
    "scale_gradient",
    "statistics",
    "trace",
]
