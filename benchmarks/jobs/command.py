"""Times whole jobs beside eager PyTorch and torch.compile, and prints a table.

Each engine runs in a fresh process with empty caches, on the same weights and data. After four
steps on other data, the engines take turns, and their times are added up. The exit status is 1 if
graphad fails or a peer disagrees with it.
"""

import contextlib
import multiprocessing
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import groups, report
from benchmarks.engines import ENGINES, OURS
from benchmarks.jobs.catalogue import JOBS, WARM_UP
from benchmarks.measure import PAUSE_SECONDS
from benchmarks.worker import peak_bytes

PEERS = ["eager", "compile"]
AGREEMENT = 0.01


def _serve(name, engine, folder, pipe):
    os.environ.update(GRAPHAD_CACHE=folder, TORCHINDUCTOR_CACHE_DIR=folder)
    with Path(folder, "weights").open("rb") as file:
        job, given = JOBS[name], pickle.load(file)
    step = job.on_graphad(*given) if engine == OURS else job.on_pytorch(*given, engine == "compile")
    while numbers := pipe.recv():
        start = time.perf_counter()
        for number in numbers:
            figures = step(number)
        pipe.send((time.perf_counter() - start, figures(), peak_bytes()))


def measure(name, engines, turns, time_limit):
    """By engine: the seconds of the warm-up and of the job, and the peak bytes; or a failure."""
    job, context, found = JOBS[name], multiprocessing.get_context("spawn"), {}
    parts = np.array_split(np.arange(job.steps) + WARM_UP, min(turns, job.steps))
    with contextlib.ExitStack() as cleanup:
        folder, pipes = cleanup.enter_context(tempfile.TemporaryDirectory()), {}
        with Path(folder, "weights").open("wb") as file:
            pickle.dump(job.weights(), file)
        for turn, numbers in enumerate([range(WARM_UP), *parts]):
            expected = None
            for engine in (each for each in engines if "failure" not in found.get(each, ())):
                if not turn:
                    pipes[engine], theirs = context.Pipe()
                    process = context.Process(target=_serve, args=(name, engine, folder, theirs))
                    process.start()
                    cleanup.callback(process.kill)
                    theirs.close()
                time.sleep(PAUSE_SECONDS)
                pipes[engine].send(list(map(int, numbers)))
                try:
                    if not pipes[engine].poll(time_limit):
                        raise EOFError
                    seconds, figures, peak = pipes[engine].recv()
                except (EOFError, OSError):
                    found[engine] = {"failure": "no result"}
                    continue
                expected = expected or figures
                own = found.setdefault(engine, {"warm-up": seconds, "job": -seconds})
                own |= {"job": own["job"] + seconds, "peak": peak}
                if not np.allclose(figures, expected, AGREEMENT, 0):
                    found[engine] = {"failure": "disagrees"}
    return found


def _row(name, found):
    def ratio(field):
        theirs = [each[field] for engine, each in found.items() if engine != OURS and field in each]
        return groups.ratio_cell(
            theirs and field in found[OURS] and min(theirs) / found[OURS][field]
        )

    times = {
        f"{ENGINES[e].title}, s": x.get("failure") or f"{x['job']:.3g}" for e, x in found.items()
    }
    return {
        "Job": f"`{name}`",
        "Steps": str(JOBS[name].steps),
        **times,
        "Ratio": ratio("job"),
        "Goal": f"{JOBS[name].goal:g}",
        "Ratio of the warm-up": ratio("warm-up"),
        "Ratio of memory": ratio("peak"),
    }


def main(arguments=None):
    options = groups.parse_options(
        arguments, "python -m benchmarks --group jobs", __doc__, JOBS, PEERS
    )
    rows, failed = [], False
    for name in options.names:
        found = measure(name, [OURS, *options.peers], options.repeats, options.time_limit)
        print(name, found, file=sys.stderr)
        rows.append(_row(name, found))
        failed |= "failure" in found[OURS] or {"failure": "disagrees"} in found.values()
    print(groups.heading(report.setting(options.peers)), groups.table(rows), sep="\n\n")
    return failed
