"""Times graphad beside its peers, and prints Markdown tables.

Every engine runs in a fresh process with empty caches, on the same cores, weights and data, and
its gradients must agree with graphad's. The engines take turns, so that drift hits all alike. To
choose the cores, use taskset. The exit status is 1 if graphad fails or a peer disagrees with it.
"""

import argparse
import compileall
import importlib.util
import json
import sys
from pathlib import Path

import graphad.dsl
from benchmarks import report
from benchmarks.engines import ENGINES, OURS
from benchmarks.groups import positive
from benchmarks.jobs import command as jobs
from benchmarks.measure import measure
from benchmarks.scientific import command as scientific
from benchmarks.workloads import WORKLOADS, Workload

GROUP = argparse.ArgumentParser("python -m benchmarks", add_help=False, allow_abbrev=False)
GROUP.add_argument(
    "--group",
    choices=["networks", "scientific", "jobs"],
    default="networks",
    help="each has its --help",
)
PEERS = [name for name in ENGINES if name != OURS]
TOO_LONG_FOR_QUICK = ("resnet18:16", "fork_cnn:32")
AHEAD_ON_A_GPU = ("mlp_small", "burgers", "mixture", "predator_prey", "fork_cnn")


def workloads_named(text):
    spec, _, batch = text.partition(":")
    listed = [workload for workload in WORKLOADS if workload.spec == spec]
    if not listed or (batch and not (listed[0].batch and batch.isdecimal() and int(batch))):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(map(str, WORKLOADS))}")
    if not batch:
        return listed
    return [each for each in listed if str(each) == text] or [Workload(spec, int(batch), goal=1)]


def parse_options(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, parents=[GROUP])
    add = parser.add_argument
    listed = ", ".join(map(str, WORKLOADS))
    add(
        "workloads", nargs="*", type=workloads_named, help=f"SPEC or SPEC:BATCH (default: {listed})"
    )
    add("--peers", nargs="*", choices=PEERS, help="default: all that are installed")
    add("--repeats", type=positive, help="timed turns for each engine (default: 5)")
    add("--time-limit", type=positive, default=120, metavar="SECONDS", help="to wait for an engine")
    add("--quick", action="store_true", help="3 turns, no torch.compile, not the longest workloads")
    add("--train", action="store_true", help="time a whole training step with Adam")
    add("--backend", choices=["auto", "cuda"], default="auto", help="cuda puts all on the GPU")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args(arguments)

    usual = [w for w in WORKLOADS if not (options.quick and str(w) in TOO_LONG_FOR_QUICK)]
    options.workloads = [each for named in options.workloads for each in named] or usual
    options.repeats = options.repeats or (3 if options.quick else 5)
    installed = [name for name in PEERS if importlib.util.find_spec(ENGINES[name].library)]
    if options.peers is None:
        options.peers = [name for name in installed if not (options.quick and name == "compile")]
    options.gpu = None
    if options.backend == "cuda":
        try:
            options.gpu = report.gpu()
        except graphad.GraphadError as error:
            parser.error(str(error))
        goals = {w: 1 if w.spec in AHEAD_ON_A_GPU else 0.5 for w in options.workloads}
        options.workloads = [w._replace(goal=goal) for w, goal in goals.items()]
    if missing := [name for name in options.peers if name not in installed]:
        parser.error(f"{ENGINES[missing[0]].library} is missing: pip install -e '.[bench]'")
    return options


def main(arguments=None):
    for module in (graphad, graphad.dsl):  # as pip did for the peers; a checkout may lack bytecode
        compileall.compile_dir(Path(module.__file__).parent, quiet=1)
    chosen, arguments = GROUP.parse_known_args(arguments)
    if chosen.group != "networks":
        return {"scientific": scientific, "jobs": jobs}[chosen.group].main(arguments)
    options = parse_options(arguments)
    setting, results = report.setting(options.peers) | {"train": options.train}, {}
    setting["gpu"] = options.gpu
    for count, workload in enumerate(options.workloads, 1):
        print(f"[{count}/{len(options.workloads)}] {workload}", file=sys.stderr)
        results[workload] = measure(
            workload,
            options.peers,
            options.repeats,
            options.time_limit,
            options.train,
            bool(options.gpu),
        )
        if options.json:  # after each, so that an interrupted run is not lost
            options.json.write_text(json.dumps(report.as_json(results, setting), indent=2) + "\n")
    print(report.as_markdown(results, setting))
    return any(
        figures[OURS].failure or any(found.failure == "disagrees" for found in figures.values())
        for figures in results.values()
    )


if __name__ == "__main__":
    sys.exit(int(main()))
