"""Built-in hooks, for `hooks=` wherever a model runs or trains."""

from graphad.debug.hooks.gradients import clip_gradient, reverse_gradient, scale_gradient
from graphad.debug.hooks.monitors import nan_guard, trace
from graphad.debug.hooks.recording import record
from graphad.debug.hooks.statistics import statistics

__all__ = [
    "clip_gradient",
    "nan_guard",
    "record",
    "reverse_gradient",
    "scale_gradient",
    "statistics",
    "trace",
]
