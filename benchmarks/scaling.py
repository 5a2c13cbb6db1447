"""Time and memory at a usual size and at ten times that, for vertices, parameters and rows."""

import copy
import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

import graphad as ga

_HEAD = "dtype: float64\nparams: {w: 0.5}\nvertices:\n"


def chain_spec(count):
    lines = [f"  v{i}: sin({f'v{i - 1}' if i else 'w'})\n" for i in range(count)]
    return f"{_HEAD}{''.join(lines)}loss: v{count - 1}\n"


def ladder_spec(count):
    rung = "  left{i}: sin({x}) / 2\n  right{i}: {x} / 2\n  v{i}: left{i} + right{i}\n"
    lines = [rung.format(i=i, x=f"v{i - 1}" if i else "w") for i in range(count)]
    return f"{_HEAD}{''.join(lines)}loss: v{count - 1}\n"


def _first_gradient(text):
    def job():
        model = ga.loads(text)
        model.value_and_grad()
        repr(pickle.loads(pickle.dumps(copy.deepcopy(model))))

    return job


def _steps(inputs, vertices, block="f(z): z"):
    text = f"inputs: {{x: [batch, {inputs}]}}\nblocks:\n  {block}\n"
    text += f"vertices:\n  h: {vertices}\n  error: mean(h * h)\nloss: error\n"

    def job():
        trainer = ga.Trainer(ga.loads(text), ga.optim.adam())
        for _ in range(3):
            trainer.step({"x": np.ones((8, inputs), "float32")})
        trainer.model.save("model.safetensors")
        ga.load("model.safetensors")

    return job


def _epoch(rows, columns):
    random = np.random.default_rng(0)
    with open("rows.csv", "w") as file:
        print(*(f"x{i}" for i in range(columns)), "y", sep=",", file=file)
        for _ in range(rows // 100):
            np.savetxt(file, random.random((100, columns + 1)), "%.4f", ",")
    text = f"inputs: {{x: [batch, {columns}], y: [batch]}}\nloss: error\n"
    text += "vertices:\n  error: mse(dense(relu(dense(x, 32)), 1)[:, 0], y)\n"
    text += 'data: {file: rows.csv, columns: {x: "x*"}, standardize: [x]}\n'
    return lambda: ga.train(ga.loads(text), epochs=1, progress=False, plot=False)


# The usual size, and what makes the job for a size.
CASES = {
    "Vertices in a chain": (10_000, lambda n: _first_gradient(chain_spec(n))),
    "Diamonds in a ladder": (300, lambda n: _first_gradient(ladder_spec(n))),
    "Layers": (100, lambda n: _steps(4, f"repeat(f, x, {n})", "f(z): z + tanh(dense(z, 4))")),
    "Parameters": (5_000_000, lambda n: _steps(1000, f"dense(x, {n // 1000})")),
    "Rows of 10 columns": (100_000, lambda n: _epoch(n, 10)),
    "Columns of 100 rows": (1000, lambda n: _epoch(100, n)),
}


def _peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _measure(name, size):
    """After a small run of the same job, which imports the libraries and compiles the kernels."""
    usual, make = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make(usual // 50)()
        job = make(size)
        before, start = _peak_megabytes(), time.perf_counter()
        job()
        print(json.dumps([time.perf_counter() - start, _peak_megabytes() - before]))


def main():
    print("| What grows | Usual size | Seconds | At ten times | Megabytes | At ten times |")
    print("| --- " * 6 + "|")
    for name, (usual, _) in CASES.items():
        command = [sys.executable, "-m", "benchmarks.scaling", name]
        runs = (subprocess.check_output([*command, str(size)]) for size in (usual, 10 * usual))
        seconds, megabytes = zip(*map(json.loads, runs), strict=True)
        cells = [*(f"{each:.2f}" for each in seconds), *(f"{each:,.0f}" for each in megabytes)]
        print(f"| {name} | {usual:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    _measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
