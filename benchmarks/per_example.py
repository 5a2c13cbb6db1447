"""Times the gradient of each row's loss, in float32, beside torch.func and jax.vmap.

It measures as `python -m benchmarks` does, and then times one call of a tiny objective. The exit
status is 1 if graphad fails or a peer disagrees with it.
"""

import functools
import statistics
import sys

import numpy as np

import graphad as ga
from benchmarks import groups
from benchmarks.per_example_models import NETWORKS
from benchmarks.report import ratio
from benchmarks.worker import timed_turn, warm_up

PEERS = {"eager": "torch.func", "jax": "jax.vmap"}


def as_markdown(results):
    return groups.table(
        [
            {
                "Network": f"`{name}`",
                **groups.step_cells(figures, PEERS),
                "Best peer over graphad": groups.ratio_cell(ratio(figures, "step", PEERS)),
            }
            for name, figures in results.items()
        ]
    )


def tiny_objective():
    """The squared error of a line through 8 points."""
    x, y = ga.input("x", [8]), ga.input("y", [8])
    loss = ga.mse(ga.param("slope", 0.5) * x + ga.param("intercept", 0.1), y)
    data = {"x": np.linspace(0, 1, 8), "y": np.linspace(1, 3, 8)}
    return ga.Model(ga.Graph([], loss=loss, dtype="float64")).objective(data)


def main(arguments=None):
    command = "python -m benchmarks.per_example"
    options = groups.parse_options(arguments, command, __doc__, NETWORKS, list(PEERS))
    failed = groups.run(options, NETWORKS, as_markdown)
    objective = tiny_objective()
    call = functools.partial(objective.value_and_grad, objective.x0)
    warm_up(call, slow_calls=2)
    seconds = statistics.median(timed_turn(call, 0.2 * options.repeats))
    print(f"\n`objective.value_and_grad` of a line through 8 points takes {seconds * 1e6:.1f} µs.")
    return failed


if __name__ == "__main__":
    sys.exit(int(main()))
