"""The bundled Llama-style model, against the benchmark's own in PyTorch."""

from pathlib import Path

import numpy as np
import pytest
import torch

import graphad as ga
from benchmarks.jobs.pytorch import llama

SPEC = Path(__file__).parent.parent / "specs" / "llama.yaml"
SIZES = {"vocab": 50, "width": 32, "depth": 2, "heads": 4, "kv_heads": 2, "hidden": 24}


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_decoding_with_the_cache_is_reading_the_whole_text(backend):
    model, tokens = ga.load(SPEC, vars=SIZES, backend=backend), np.arange(30).reshape(2, 15)
    weights = {path: torch.tensor(array) for path, array in model.params.items()}
    past = np.zeros((2, 2, 0, 32))
    for start, end in (0, 9), (9, 10), (10, 11), (11, 12), (12, 15):
        last, past = model.run({"tokens": tokens[:, start:end], "past": past}).values()
        expected = llama(weights, torch.tensor(tokens[:, :end]), [], head=8)[0]
        np.testing.assert_allclose(last, expected, 0, 1e-4)


def test_it_learns_to_count():
    model, tokens = ga.load(SPEC, vars=SIZES), np.arange(40).reshape(4, 10)
    trainer = ga.Trainer(model, ga.optim.adam(0.02))
    batch = {"tokens": tokens, "next_tokens": tokens + 1, "past": np.zeros((4, 2, 0, 32))}
    for _ in range(60):
        trainer.step(batch)
    np.testing.assert_array_equal(model.run(batch)["last"].argmax(1), tokens[:, -1] + 1)
