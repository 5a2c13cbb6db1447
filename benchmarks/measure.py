"""One workload on all its engines: started one by one, checked, and then timed in turns."""

import contextlib
import dataclasses
import pickle
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import graphad as ga
from benchmarks.engines import ENGINES, OURS, Problem
from benchmarks.processes import EngineFailure, Worker
from benchmarks.worker import PROBLEM_FILE, gradients_file
from benchmarks.workloads import seeded_data, seeded_weights, spec_file

TURN_SECONDS = 0.2
PAUSE_SECONDS = 0.12  # for the last engine's threads to stop spinning; OpenBLAS takes 105 ms
# In float32, an activation that rounds to the other side of a relu's corner moves the gradients
# of a deep net by up to a percent or so. A different model moves them by far more.
AGREEMENT = {"float32": 0.03, "float64": 1e-8}


@dataclasses.dataclass
class Figures:
    """Of one engine on one workload. Times are in seconds; all but `step` count from its start."""

    step: float | None = None
    first_gradient: float | None = None
    full_speed_cold: float | None = None
    full_speed_warm: float | None = None
    peak_bytes: int | None = None
    wait_warm: float | None = None  # `full_speed_warm`, from the start of the first call
    disagreement: float | None = None  # with graphad
    failure: str | None = None
    details: str | None = None


def make_problem(workload, trains=False, on_gpu=False):
    model = ga.load(spec_file(workload.spec), backend="numpy")
    fixed = seeded_weights(model)
    trainable = {path: fixed.pop(path) for path in model.graph.trainable}
    data = seeded_data(workload.spec, model.graph, workload.batch)
    return Problem(workload.spec, trainable, fixed, data, trains, on_gpu)


def measure(workload, peers, repeats, time_limit, trains=False, on_gpu=False):
    """The figures by engine."""
    problem = make_problem(workload, trains, on_gpu)
    engines = [name for name in (OURS, *peers) if ENGINES[name].suits(problem)]
    dtype = next(iter(problem.trainable.values())).dtype.name
    return race(problem, engines, dtype, repeats, time_limit, on_gpu)


def race(problem, engines, dtype, repeats, time_limit, on_gpu=False):
    """`problem` is anything that pickles, and whose `prepare(engine)` gives `step` and `unpack`."""
    figures = {name: Figures() for name in engines}
    workers, early_calls, durations = {}, {}, {name: [] for name in figures}

    def for_each_engine(action):
        for name in [name for name, found in figures.items() if not found.failure]:
            time.sleep(PAUSE_SECONDS)
            try:
                action(name)
            except EngineFailure as failure:
                figures[name].failure, figures[name].details = failure.args

    def start(name):
        workers[name] = cleanup.enter_context(Worker(name, folder, time_limit, on_gpu))
        early_calls[name] = _warmed_up(workers[name])
        figures[name].first_gradient = early_calls[name][0][0]

    def check(name):
        workers[name].ask(gradients=True)
        if name != OURS and not figures[OURS].failure:
            results = (pickle.loads(gradients_file(folder, n).read_bytes()) for n in (name, OURS))
            figures[name].disagreement = error = disagreement(*results)
            if not error <= AGREEMENT[dtype]:
                raise EngineFailure("disagrees", f"differs from graphad by {error:.2g}")

    def take_turn(name):
        turn = workers[name].ask(seconds=TURN_SECONDS)
        durations[name] += turn["durations"]
        figures[name].step = statistics.median(durations[name])
        figures[name].peak_bytes = turn["peak_bytes"]

    def finish(name):
        workers[name].stop()
        if name == OURS:
            ours = figures[name]
            ours.full_speed_cold = full_speed(early_calls[name], ours.step)
            with Worker(name, folder, time_limit, on_gpu) as again:
                calls = _warmed_up(again)
            ours.full_speed_warm = full_speed(calls, ours.step)
            ours.wait_warm = ours.full_speed_warm - (calls[0][0] - calls[0][1])

    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (folder / PROBLEM_FILE).write_bytes(pickle.dumps(problem))
        for action in (start, *[take_turn] * repeats, check, finish):
            for_each_engine(action)
    return figures


def _warmed_up(worker):
    return [(end - worker.started, duration) for end, duration in worker.answer()["calls"]]


def full_speed(calls, step):
    """When the first call was over, and the last that was slower than noise explains."""
    slow = [end for end, duration in calls if duration > 1.5 * step + 0.02]
    return max([calls[0][0], *slow])


def disagreement(theirs, ours):
    """The largest relative distance between the losses, or the gradients of one parameter."""
    (their_loss, their_gradients), (loss, gradients) = theirs, ours
    if their_gradients is None:  # an engine that times the function alone
        return float(abs(their_loss / loss - 1))
    # A gradient that is mathematically zero holds only rounding, so it is judged beside the rest.
    floor = 1e-3 * np.linalg.norm([np.linalg.norm(g) for g in gradients.values()])
    distances = [
        np.linalg.norm(their_gradients[path] - g) / max(np.linalg.norm(g), floor)
        for path, g in gradients.items()
    ]
    return float(np.max([abs(their_loss / loss - 1), *distances]))
