"""What some things cost graphad beside itself: a changed graph, its safety tests, busy cores."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from unittest import mock

import graphad as ga
from benchmarks.clock import seconds
from benchmarks.processes import cores
from benchmarks.workloads import seeded_data, spec_file
from graphad.ir.primitives.assertions import tested

_SECONDS = 6  # for each comparison


def stepper(spec, batch, model=None):
    model = model or ga.load(spec_file(spec))
    data = seeded_data(spec, model.graph, batch)
    return lambda: model.value_and_grad(data, training=True)


def warmed(step):
    for _ in range(3):
        step()
    return step


def ratio(step, other):
    """The median over turns that alternate, so that drift hits both alike."""
    ratios, end = [], time.perf_counter() + _SECONDS
    while time.perf_counter() < end or len(ratios) < 10:
        a, b, c, d = map(seconds, (step, other, other, step))
        ratios.append((a + d) / (b + c))
    return statistics.median(ratios)


def extra_wait(step):
    """What the first three calls take beyond three later ones."""
    calls = [seconds(step) for _ in range(12)]
    return sum(calls[:3]) - 3 * statistics.median(calls[3:])


def changes():
    for batch in (1, 32):
        model = ga.load(spec_file("fork_cnn"))
        warmed(stepper("fork_cnn", batch, model))
        wait = extra_wait(stepper("fork_cnn", batch + 5, model))
        yield f"`fork_cnn`, from a batch of {batch} to {batch + 5}", f"{wait:.2f} s"
        wait = extra_wait(stepper("fork_cnn", batch, ga.edit.resize(model, "v4b3", 300)))
        yield f"`fork_cnn:{batch}`, one layer from 256 to 300 wide", f"{wait:.2f} s"


def safety_tests():
    for spec, batch in (("mlp_small", 8), ("mlp_wide", 128), ("burgers", 1024), ("resnet18", 1)):
        usual = warmed(stepper(spec, batch))
        with mock.patch.object(tested, "build", lambda x: x):
            untested = warmed(stepper(spec, batch))
        yield f"`{spec}:{batch}`, testing the gradients", f"{ratio(usual, untested) - 1:+.1%}"


def busy_cores():
    spinning = [sys.executable, "-c", "while True: pass"]
    for spec, batch in (("burgers", 1024), ("fork_cnn", 32)):
        threaded = warmed(stepper(spec, batch))
        with mock.patch.dict(os.environ, GRAPHAD_THREADS="1"):
            single = warmed(stepper(spec, batch))
        rivals = [subprocess.Popen(spinning) for _ in range(cores())]
        try:
            # Turns of many steps, since one can fit between two slices of a rival's time.
            count = 1 + int(0.1 / seconds(single))
            turns = (lambda s=s, n=count: [s() for _ in range(n)] for s in (threaded, single))
            found = ratio(*turns)
        finally:
            for rival in rivals:
                rival.kill()
        yield f"`{spec}:{batch}`, all threads over one, on busy cores", f"{found:.2f} times"


def main():
    print("| Case | Extra time |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPHAD_CACHE"] = folder
        for measure in (changes, safety_tests, busy_cores):
            if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
                for row in measure():
                    print("| {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
