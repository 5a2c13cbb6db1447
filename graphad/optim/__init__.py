"""Optimisers. Each is a chain of small rules, which a `Trainer` compiles into its step.

Where PyTorch has the rule, the arguments, defaults and steps are its own. A spec spells the same
calls, without `ga.optim.`. Every optimiser also takes these keywords:

- `clip_value`, and then `clip_norm`: limits on each gradient, and on the norm of them all.
- `accumulate`: the batches whose mean gradient makes one update.
- `average`: the decay of a moving average of the weights, such as 0.999.
- `freeze`: globs of the parameters to leave alone.
- `groups`: a list of `group`.
"""

from graphad.optim.factories import *  # noqa: F403
from graphad.optim.optimizer import Group, Optimizer
from graphad.optim.schedules import Schedule

__all__ = [  # noqa: F405
    "Group",
    "Optimizer",
    "Schedule",
    "adabelief",
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "amsgrad",
    "cosine",
    "group",
    "linear",
    "lion",
    "nadam",
    "plateau",
    "radam",
    "rmsprop",
    "rprop",
    "sgd",
    "step_decay",
    "warmup",
]
