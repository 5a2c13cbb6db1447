"""Ready hooks, for `hooks=` wherever a model runs or trains."""

from graphad.hooks.changing import clip_gradient, reverse_gradient, scale_gradient
from graphad.hooks.guarding import nan_guard
from graphad.hooks.recording import record
from graphad.hooks.summarizing import statistics
from graphad.hooks.tracing import trace

__all__ = [
    "clip_gradient",
    "nan_guard",
    "record",
    "reverse_gradient",
    "scale_gradient",
    "statistics",
    "trace",
]
