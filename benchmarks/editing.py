"""An edit and the gradient after it, beside PyTorch and JAX; and edits of ResNet-18.

The peers have no such edit, so theirs is written out for each net, and has no analysis to pay for.
Growth keeps the function, so every loss of every engine must be the first one.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import graphad as ga

RESNET = Path(__file__).parent.parent / "specs" / "resnet18.yaml"
SPEC = """
inputs: {{x: {shape}, y: {{shape: [batch], dtype: int}}}}
vertices:
  hidden: relu({layer})
  logits: dense(flatten(hidden), 10)
  error: cross_entropy(logits, y)
loss: error
"""
NETS = {
    "784-256-10, batch 128": ((128, 784), "dense(x, 256)"),
    "convolution of 32, batch 32": ((32, 3, 16, 16), "conv2d(x, 32, padding=same)"),
}
STEP = 8


def with_graphad(model, x, y):
    while True:
        model = ga.edit.resize(model, "hidden", len(model.params["hidden.bias"]) + STEP)
        yield model.value_and_grad({"x": x, "y": y})[0]


def grown(params, random):
    w, b, v, c = params
    rows = random.uniform(-0.05, 0.05, (STEP, *w.shape[1:])).astype("float32")
    columns = np.zeros((len(v), v.shape[1] // len(w) * STEP), "float32")
    return [np.concatenate([w, rows]), np.pad(b, (0, STEP)), np.concatenate([v, columns], 1), c]


def with_pytorch(model, x, y):
    import torch
    from torch.nn import functional

    params, random = list(model.params.values()), np.random.default_rng(0)
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    while True:
        params = grown(params, random)
        w, b, v, c = (torch.from_numpy(each).requires_grad_() for each in params)
        h = functional.linear(x, w, b) if x.ndim == 2 else functional.conv2d(x, w, b, padding=1)
        loss = functional.cross_entropy(functional.linear(h.relu().flatten(1), v, c), y)
        loss.backward()
        yield loss.item()


def with_jax(model, x, y):
    import jax

    @jax.jit
    @jax.value_and_grad
    def gradient(params, x, y):
        w, b, v, c = params
        h = x @ w.T + b if x.ndim == 2 else jax.lax.conv(x, w, (1, 1), "SAME") + b[:, None, None]
        logits = jax.nn.relu(h).reshape(len(x), -1) @ v.T + c
        return -jax.nn.log_softmax(logits)[np.arange(len(y)), y].mean()

    params, random = list(model.params.values()), np.random.default_rng(0)
    while True:
        params = grown(params, random)
        yield float(jax.block_until_ready(gradient(params, x, y))[0])


ENGINES = {"graphad": with_graphad, "torch": with_pytorch, "jax": with_jax}


def median_ms(call, turns):
    """After one call that is not timed, which pays for imports."""
    times = []
    for _ in range(turns + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times[1:]) * 1e3:.1f} ms"


def edit_and_gradient(turns):
    print("| Grow by 8, then a gradient | graphad | PyTorch eager | jax.jit |")
    print("| --- | --- | --- | --- |")
    for name, (shape, layer) in NETS.items():
        model = ga.loads(SPEC.format(shape=["batch", *shape[1:]], layer=layer))
        random = np.random.default_rng(0)
        x, y = random.normal(size=shape).astype("float32"), random.integers(0, 10, shape[0])
        expected, cells = model.value_and_grad({"x": x, "y": y})[0], []
        for package, engine in ENGINES.items():
            if importlib.util.find_spec(package) is None:
                cells.append("not installed")
                continue
            loop = engine(model, x, y)
            cells.append(median_ms(loop.__next__, turns))
            np.testing.assert_allclose(next(loop), expected, rtol=1e-4)
            time.sleep(0.2)  # for its threads to stop spinning
        print(f"| {name} | {' | '.join(cells)} |")


def edits_of_resnet(turns):
    model, branch = ga.load(RESNET), "_ + conv2d(relu(_), 256, padding=1)"
    edits = {
        "Grow `layer4` to 600": lambda: ga.edit.resize(model, "layer4", 600),
        "Shrink `layer4` to 400": lambda: ga.edit.resize(model, "layer4", 400),
        "Insert a residual convolution": lambda: ga.edit.insert(model, "layer3", branch),
        "Remove a block": lambda: ga.edit.remove(model, "layer3.1"),
        "Connect two stages": lambda: ga.edit.connect(model, "layer2", "layer3"),
        "A kernel of 5": lambda: ga.edit.set_kernel(model, "layer4.1.conv1", 5),
        "Prune to half the parameters": lambda: ga.prune(model, max_params=0.5),
    }
    print("| ResNet-18 | Time |\n| --- | --- |")
    for name, edit in edits.items():
        print(f"| {name} | {median_ms(edit, turns)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["loop", "resnet"])
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["GRAPHAD_CACHE"]:
        if options.only != "loop":
            edits_of_resnet(options.turns)
            print()
        if options.only != "resnet":
            edit_and_gradient(options.turns)


if __name__ == "__main__":
    main()
