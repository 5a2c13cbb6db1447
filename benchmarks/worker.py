"""One engine on one problem, in a process of its own: `python -m benchmarks.worker ENGINE FOLDER`.

It answers with a line of JSON when it has warmed up, and then with one for each turn that it is
given on standard input. Between turns it waits, and other engines have the cores.
"""

import json
import os
import pickle
import resource
import sys
import time
from pathlib import Path

from benchmarks.engines import OURS

PROBLEM_FILE = "problem.pickle"
_WARM_UP_SECONDS = 0.3


def gradients_file(folder, engine):
    return Path(folder, f"{engine}.pickle")


def warm_up(step, slow_calls):
    """The end, on the clock that all processes share, and the duration of each early call."""

    def call():
        start = time.perf_counter()
        step()
        return time.time(), time.perf_counter() - start

    calls = [call() for _ in range(slow_calls)]
    deadline = time.time() + _WARM_UP_SECONDS
    while time.time() < deadline:
        calls.append(call())
    return calls


def timed_turn(step, seconds):
    durations, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not durations:
        step()
        durations.append(time.perf_counter() - start)
    return durations


def peak_bytes():
    # On Linux, getrusage would also count the parent's memory from before the exec.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(engine, folder):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not mix with the answers

    def answer(**fields):
        print(json.dumps(fields), file=answers, flush=True)

    with Path(folder, PROBLEM_FILE).open("rb") as file:
        step, unpack = pickle.load(file).prepare(engine)
    # graphad's default back end starts on NumPy, and compiles in a later call.
    answer(calls=warm_up(step, slow_calls=2 if engine == OURS else 1))
    for request in map(json.loads, sys.stdin):
        if "seconds" in request:
            answer(durations=timed_turn(step, request["seconds"]), peak_bytes=peak_bytes())
        else:
            with gradients_file(folder, engine).open("wb") as file:
                pickle.dump(unpack(step()), file)
            answer()


if __name__ == "__main__":
    main(*sys.argv[1:])
