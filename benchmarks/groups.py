"""What the commands that race a group of named problems share: options, the loop, and tables."""

import argparse
import dataclasses
import importlib.util
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.engines import ENGINES, OURS
from benchmarks.measure import race


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def one_of(names):
    """An argument type. With `choices`, argparse would refuse an empty list of positionals."""

    def known(text):
        if text not in names:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(names)}")
        return text

    return known


def parse_options(arguments, command, description, names, peers):
    parser = argparse.ArgumentParser(command, description=description)
    add = parser.add_argument
    add("names", nargs="*", type=one_of(names), help=f"default: {', '.join(names)}")
    add("--peers", nargs="*", choices=peers, help="default: all that are installed")
    add("--repeats", type=positive, default=5, help="timed turns for each engine (default: 5)")
    add("--time-limit", type=positive, default=120, metavar="SECONDS", help="to wait for an engine")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args(arguments)
    options.names = options.names or list(names)
    installed = [name for name in peers if importlib.util.find_spec(ENGINES[name].library)]
    if options.peers is None:
        options.peers = installed
    if missing := [name for name in options.peers if name not in installed]:
        parser.error(f"{ENGINES[missing[0]].library} is missing: pip install -e '.[bench]'")
    return options


def run(options, problems, as_markdown):
    """Races the problems, prints the report, and says if graphad failed or a peer disagreed.

    `problems[name]()` is as `race` takes it, with a `dtype`, and `engines(peers)` to name its own.
    """
    setting, results = report.setting(options.peers), {}
    for count, name in enumerate(options.names, 1):
        print(f"[{count}/{len(options.names)}] {name}", file=sys.stderr)
        problem = problems[name]()
        engines = problem.engines(options.peers)
        results[name] = race(problem, engines, problem.dtype, options.repeats, options.time_limit)
        if options.json:  # after each, so that an interrupted run is not lost
            figures = setting | {"workloads": results}
            options.json.write_text(
                json.dumps(figures, indent=2, default=dataclasses.asdict) + "\n"
            )
    failures = [
        (name, engine, found)
        for name, figures in results.items()
        for engine, found in figures.items()
        if found.failure
    ]
    print(heading(setting), as_markdown(results), sep="\n\n")
    for name, engine, found in failures:
        print(f"\n- `{name}`, {engine}: {found.details}")
    return any(
        engine not in options.peers or found.failure == "disagrees" for _, engine, found in failures
    )


def heading(setting):
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    return f"{setting['cores']} cores of {setting['processor']}, {setting['system']}. {versions}."


def table(rows):
    """Markdown for dictionaries that have the same keys."""
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def step_cells(figures, titles):
    """The time of graphad and of each peer in `titles`."""

    def cell(found):
        return "-" if found is None else found.failure or milliseconds(found.step)

    titles = {OURS: "graphad"} | titles
    return {f"{title}, ms": cell(figures.get(engine)) for engine, title in titles.items()}


def ratio_cell(ratio):
    return f"{ratio:.2f}" if ratio else "-"
