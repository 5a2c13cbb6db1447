"""A search on the digits, beside random search and plain training that get the same time.

All three use the same rows. The validation rows choose the result, and the test rows score it.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import graphad as ga
from benchmarks.processes import cores
from graphad.searching.evolution import outcomes_of
from graphad.searching.run import prepared
from graphad.searching.settings import search_settings
from graphad.searching.state import ranked
from graphad.searching.trial import Candidate, Trial
from graphad.searching.workers import Workers

SPEC = Path(__file__).parent.parent / "specs" / "weak_digits.yaml"
WORKERS = cores()


def evolution(model, _):
    with tempfile.TemporaryDirectory() as folder:
        found = ga.search(model, out=folder, workers=WORKERS, progress=False, plot=False)
    return len(found.history), found.front[-1]["parameters"], found.validation, found.test


def random_search(model, deadline):
    """The same mutations, twice as many at once, and each candidate trained from the start."""
    settings = search_settings(model.graph, {})
    arena, founder, test = prepared(model, None, {"generations": 1, "epochs": 2 * settings.epochs})
    tried = []
    with Workers(WORKERS, {}) as workers:
        while time.perf_counter() < deadline:
            indices = range(len(tried), len(tried) + 2 * WORKERS)
            trials = [Trial(arena, 1, i, (founder,), 2 * settings.changes) for i in indices]
            tried += outcomes_of(trials, workers, lambda: None)
    best = ranked([each for each in tried if isinstance(each, Candidate)], settings.sign)[0]
    scores = (arena.scores(arena.trainer(best), rows) for rows in (arena.validation, test))
    return len(tried), best.record.parameters, *scores


def training(model, deadline):
    """At the spec's first rate, keeping the epoch that is best on the validation rows."""
    arena, founder, test = prepared(model, None, {"epochs": 1, "generations": 10**9})
    trainer, least = arena.trainer(founder), np.inf
    random = np.random.default_rng(model.seed)
    while time.perf_counter() < deadline:
        arena.train(trainer, random)
        if (cost := arena.settings.sign * arena.score(trainer, arena.validation)) < least:
            least, scores = cost, [arena.scores(trainer, rows) for rows in (arena.validation, test)]
    return 1, sum(value.size for value in model.params.values()), *scores


def main():
    methods = {"evolution": evolution, "random": random_search, "training": training}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=methods)
    parser.add_argument("--seconds", type=float, help="for a baseline (default: the search's)")
    options = parser.parse_args()
    if options.only in ("random", "training") and not options.seconds:
        parser.error("a baseline alone needs --seconds")
    print("| Method | Time | Candidates | Parameters | Validation | Test |")
    print("| --- | --- | --- | --- | --- | --- |")
    seconds = options.seconds or 0
    for name in [options.only] if options.only else methods:
        start = time.perf_counter()
        model = ga.load(SPEC, seed=options.seed)
        count, size, *scores = methods[name](model, start + seconds)
        validation, test = (each["accuracy"] for each in scores)
        spent = time.perf_counter() - start
        seconds = seconds or spent
        print(f"| {name} | {spent:.0f} s | {count} | {size:,} | {validation:.1%} | {test:.1%} |")


if __name__ == "__main__":
    main()
