"""What is measured: specs with batch sizes, and the weights and data that every engine gets."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

_HERE = Path(__file__).parent


class Workload(NamedTuple):
    spec: str
    batch: int | None
    goal: float  # the step ratio to reach

    def __str__(self):
        return self.spec if self.batch is None else f"{self.spec}:{self.batch}"


WORKLOADS = [
    Workload("mlp_small", 8, 5),
    Workload("predator_prey", None, 10),
    Workload("burgers", 1024, 2),
    Workload("mixture", 1000, 2),
    Workload("alphazero", 256, 2),
    Workload("resnet18", 16, 2),
    Workload("resnet18", 1, 1.5),
    Workload("fork_cnn", 1, 1.5),
    Workload("fork_cnn", 32, 1.5),
    Workload("transformer", 8, 1.3),
    Workload("mlp_wide", 128, 1.1),
    # Other kinds of work, so that tuning is not fitted to the shared specs.
    Workload("separable_cnn", 16, 1),
    Workload("recurrent", 32, 1),
    Workload("mlp_odd", 250, 1),
]

# Inputs that are not normal floats: (generator, shape) -> array.
_DRAWS = {
    "alphazero": {
        "board": lambda rng, shape: rng.random(shape) < 0.3,
        "legal": lambda rng, shape: rng.permuted(np.arange(7) < np.full(shape, 5), axis=1),
        "visits": lambda rng, shape: rng.dirichlet(np.ones(7), shape[0]),
        "outcome": lambda rng, shape: rng.integers(-1, 2, shape),
    },
    "burgers": {
        "t": lambda rng, shape: rng.uniform(0, 1, shape),
        "x": lambda rng, shape: rng.uniform(-1, 1, shape),
    },
    "mlp_wide": {"digit": lambda rng, shape: rng.integers(0, 10, shape)},
    "predator_prey": {"observed": lambda rng, shape: rng.uniform(0.5, 5, shape)},
    "resnet18": {"label": lambda rng, shape: rng.integers(0, 1000, shape)},
    "separable_cnn": {"label": lambda rng, shape: rng.integers(0, 10, shape)},
    "transformer": {
        "tokens": lambda rng, shape: rng.integers(0, 512, shape),
        "next_tokens": lambda rng, shape: rng.integers(0, 512, shape),
    },
}


def spec_file(spec):
    own = _HERE / "specs" / f"{spec}.yaml"
    return own if own.exists() else _HERE.parent / "specs" / f"{spec}.yaml"


def seeded_data(spec, graph, batch):
    rng, data = np.random.default_rng(0), {}
    for name, vertex in graph.inputs.items():
        draw = _DRAWS.get(spec, {}).get(name, lambda rng, shape: rng.normal(size=shape))
        shape = [batch if size == "batch" else size for size in vertex.shape]
        data[name] = draw(rng, shape).astype(vertex.dtype)
    return data


def seeded_weights(model):
    """The model's starting values, but no plain zeros or ones, which could hide a mistake."""
    rng, weights = np.random.default_rng(1), {}
    for path, values in model.params.items():
        noise = rng.uniform(-0.1, 0.1, values.shape) if np.ptp(values) == 0 else 0
        weights[path] = (values + noise).astype(values.dtype)
    return weights
