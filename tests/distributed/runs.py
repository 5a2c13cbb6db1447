"""A net with batch norm, dropout and a penalty, and how two runs of it are compared."""

import json

import numpy as np
from safetensors.numpy import load_file

# Of 49 rows, 10 are held out. Batches of 37 and 2 rows give three ranks uneven and empty shares.
SPEC = """
dtype: float64
vars: {rate: 0.05}
inputs: {x: [batch, 5], y: {shape: [batch], dtype: int}}
vertices:
  hidden: dropout(relu(batchnorm(dense(x, 8, bias=false))), 0.25)
  logits: dense(hidden, 3)
  error: cross_entropy(logits, y) + 0.01 * l2_penalty(logits)
  correct: accuracy(logits, y)
outputs: [logits]
loss: error
data: {file: rows.npz, standardize: [x]}
train:
  optimizer: adam(lr=rate)
  epochs: 4
  batch: 37
  validation: 0.2
  metrics: [correct]
"""


def rows():
    x = np.random.default_rng(0).normal(size=(49, 5))
    return {"x": x, "y": x[:, :3].argmax(1)}


def write_project(folder):
    (folder / "net.yaml").write_text(SPEC)
    np.savez(folder / "rows.npz", **rows())
    return folder


def _numbers(value):
    return (
        [x for each in value.values() for x in _numbers(each)] if type(value) is dict else [value]
    )


def assert_same_lines(found, expected):
    lines = [map(json.loads, file.read_text().splitlines()) for file in (found, expected)]
    for pair in zip(*lines, strict=True):
        for a, b in zip(*map(_numbers, pair), strict=True):
            assert a == b or abs(a - b) < 1e-9, pair


def assert_same_run(found, expected):
    for name in ("model.safetensors", "best.safetensors"):
        arrays, wanted = load_file(found / name), load_file(expected / name)
        assert arrays.keys() == wanted.keys()
        for path, array in arrays.items():
            np.testing.assert_allclose(array, wanted[path], 1e-15, 1e-9, err_msg=path)
    assert_same_lines(found / "metrics.jsonl", expected / "metrics.jsonl")
