"""A training step on one process and on several single-threaded ranks of this machine.

The two take turns inside one job, so that drift hits both alike. The exit status is 1 if their
losses disagree.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import graphad as ga
from benchmarks.workloads import seeded_data, spec_file
from graphad.distributed.launch import current_world
from graphad.training.monitoring import MonitoredTrainer
from graphad.training.ranks import SharedTrainer
from graphad.training.rows import Rows


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def measure(world, spec, batch, turns):
    models = [ga.load(spec_file(spec), backend="native") for _ in range(2)]
    graph, optimizer = models[0].graph, ga.optim.adam(lr=1e-4)
    rows = Rows.of(graph, seeded_data(spec, graph, batch))
    alone, shared = (
        MonitoredTrainer(models[0], optimizer),
        SharedTrainer(world, models[1], optimizer),
    )
    gradient = np.concatenate([models[0].params[path].ravel() for path in graph.trainable])
    share = rows[: batch // world.size]

    def whole_step():
        return alone.step(rows.data())

    def turn():
        one = world.from_first(lambda: timed(whole_step))  # while the other ranks sleep
        return one, timed(shared.step, rows), timed(world.sum, gradient), timed(unconnected_step)

    def unconnected_step():
        """What the cores give with no messages: each rank trains on a share by itself."""
        world.from_all(alone.step(share.data()))

    found = [turn() for _ in range(turns + 1)]
    (_, expected), (_, loss), *_ = found[0]  # which also compiles
    one, many, sending, apart = np.array([[each[0] for each in row] for row in found[1:]]).T
    low, ratio, high = np.percentile(one / many, [25, 50, 75])
    cells = {
        "Step": f"{spec}:{batch}",
        "1 process": f"{np.median(one) * 1e3:.3g} ms",
        f"{world.size} ranks": f"{np.median(many) * 1e3:.3g} ms",
        "Ratio (quartiles)": f"{ratio:.2f} ({low:.2f} to {high:.2f})",
        "With no messages": f"{np.median(one / apart):.2f}",
        "Gradients": f"{gradient.nbytes / 1e6:.2g} MB",
        "Their all-reduce": f"{np.median(sending) * 1e3:.2g} ms",
    }
    if world.is_first:
        for line in (cells, ["---"] * len(cells), cells.values()):
            print(f"| {' | '.join(line)} |")
    if not np.isclose(loss, expected, rtol=1e-4):
        sys.exit(f"the ranks have a loss of {loss}, and one process has {expected}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("workload", nargs="?", default="alphazero:256", metavar="SPEC:BATCH")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    spec, _, batch = options.workload.partition(":")
    if options.ranks < 2 or not batch.isdecimal() or not spec_file(spec).exists():
        parser.error("give a bundled spec with its batch, and at least two ranks")
    if (world := current_world()).size > 1:
        return measure(world, spec, int(batch), options.turns)
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not launcher:
        parser.error("there is no mpiexec: pip install mpi4py mpich")
    job = [launcher, "-n", str(options.ranks), sys.executable, "-m", "benchmarks.ranks"]
    variables = os.environ | {"GRAPHAD_THREADS": "1", "GRAPHAD_MPI": "1"}
    return subprocess.run([*job, *sys.argv[1:]], env=variables).returncode


if __name__ == "__main__":
    sys.exit(main())
