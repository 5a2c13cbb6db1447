"""Times the gradient of every op inside a long scan, beside JAX, and lists those that are slower.

Each op has one small case from the tests' catalogue, in float64, with layers as in inference. Its
inputs move with the carry, and its result feeds the carry, so it can be neither hoisted nor
dropped. Both libraries run in this process and take turns. The exit status is 1 if graphad fails
or JAX disagrees with it.
"""

import argparse
import functools
import importlib.util
import json
import os
import statistics
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import graphad as ga
import graphad.ops  # fills OPS
from benchmarks import groups, report
from benchmarks.measure import AGREEMENT, disagreement
from benchmarks.scientific.namespaces import Graphad
from benchmarks.scientific.program import Program
from benchmarks.worker import timed_turn
from graphad.graph.vertex import OPS
from tests.ops.case import BATCH
from tests.ops.cases import CASES

PUBLIC = sorted(name for name, op in OPS.items() if op.is_public)
ROWS = 3  # of a batch
TURN_SECONDS = 0.015


def ops_in(case):
    return [name for name in compile(case.expression, "<case>", "eval").co_names if name in PUBLIC]


def _chosen_cases():
    """By op, its first case among those that call the fewest other ops."""
    chosen = {}
    for case in sorted(CASES, key=lambda case: len(ops_in(case))):
        for name in ops_in(case):
            chosen.setdefault(name, case)
    return dict(sorted(chosen.items()))


CHOSEN = _chosen_cases()


class OpInLoop(Program):
    """The carry stays within 1 of 0, and moves each float by at most 1%, which keeps its domain."""

    steps = 1000

    def __init__(self, op):
        self.op, self.case = op, CHOSEN[op]
        super().__init__()

    def draw(self, rng):
        variables, data, inputs = {"offset": 0.5}, {}, {}
        for name, filling in self.case.inputs.items():
            shape = [ROWS if size == BATCH else size for size in filling.shape]
            inputs[name] = ga.input(name, shape, filling.dtype)
            x = np.asarray(filling.draw(rng, tuple(shape)))
            if filling.dtype == "float":
                finite = np.where(np.isfinite(x), x, 0)
                variables[name], data[f"{name}_move"] = x, finite * rng.uniform(-0.01, 0.01, shape)
            else:
                data[name], data[f"{name}_move"] = x, np.zeros_like(x)

        result = self._result(Graphad(), inputs, {}).named("layer")
        graph = ga.Graph([result])
        self._params = [path.removeprefix("layer.") for path in graph.params]
        for name, (path, param) in zip(self._params, graph.params.items(), strict=True):
            if path in graph.trainable:
                variables[name] = rng.normal(0, 0.5, param.shape)
            else:
                data[name] = rng.uniform(0.5, 1.5, param.shape)
        return variables, data | {"mix": rng.normal(size=result.shape)}

    def _result(self, xp, inputs, params):
        ops = {name: getattr(xp, name) for name in ops_in(self.case)}
        ops[self.op] = functools.partial(ops[self.op], **params)
        return eval(self.case.expression, ops | inputs | {BATCH: ROWS, "inf": np.inf})

    def function(self, xp, offset, mix, **arrays):
        def moved(name, carry):
            x, move = arrays[name], arrays[f"{name}_move"]
            if name in self.variables:
                return x + carry * move
            return xp.where(carry < 2, x, move)  # always x, which no compiler can know

        def step(carry):
            inputs = {name: moved(name, carry) for name in self.case.inputs}
            result = self._result(xp, inputs, {name: arrays[name] for name in self._params})
            push = offset + xp.mean((mix + carry) * result)
            return carry + push / (1 + xp.abs(push)) / self.steps

        return xp.loop(step, xp.zeros([]), times=self.steps)


def measure(op, repeats):
    """The seconds of each library, or else a `failure`."""
    from benchmarks.jax_ops import JaxOps

    if not all(hasattr(JaxOps(), name) for name in ops_in(CHOSEN[op])):
        return {"failure": "has no JAX form"}
    steps, results = {}, {}

    def start(engine, step, unpack):
        steps[engine], results[engine] = step, unpack(step())

    engine = "graphad"
    try:
        program = OpInLoop(op)
        with ThreadPoolExecutor(1) as pool:  # compiling takes most of the sweep's time
            theirs = pool.submit(lambda: start("jax", *program.on_jax(JaxOps)))
            start("graphad", *program.on_graphad("native"))
        engine = "jax"
        theirs.result()
    except Exception as error:  # one op must not end the sweep
        return {"failure": f"fails under {engine}: {error!r:.200}"}
    if not (error := disagreement(results["jax"], results["graphad"])) <= AGREEMENT["float64"]:
        return {"failure": f"disagrees by {error:.2g}"}
    durations = {engine: [] for engine in steps}
    for engine in [*steps] * repeats:
        durations[engine] += timed_turn(steps[engine], TURN_SECONDS)
    return {engine: statistics.median(found) for engine, found in durations.items()}


def as_markdown(results, every=False):
    timed = {op: found for op, found in results.items() if "failure" not in found}
    ratios = {op: found["jax"] / found["graphad"] for op, found in timed.items()}
    rows = [
        {
            "Op": f"`{op}`",
            "Case": f"`{CHOSEN[op]}`",
            "graphad, ms": groups.milliseconds(timed[op]["graphad"]),
            "jax.jit, ms": groups.milliseconds(timed[op]["jax"]),
            "JAX over graphad": f"{ratios[op]:.2f}",
        }
        for op in sorted(ratios, key=ratios.get)
        if every or ratios[op] < 1
    ]
    summary = (
        f"{sum(r < 1 for r in ratios.values())} of {len(ratios)} ops are slower than under JAX."
    )
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        summary += f" The geometric mean of JAX's time over graphad's is {mean:.2f}."
    notes = [f"- `{op}` {found['failure']}" for op, found in results.items() if op not in timed]
    return "\n\n".join(filter(None, [summary, rows and groups.table(rows), "\n".join(notes)]))


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.op_sweep", description=__doc__)
    add = parser.add_argument
    add("ops", nargs="*", type=groups.one_of(CHOSEN), help="default: all that have a case")
    add("--repeats", type=groups.positive, default=3, help="timed turns for each (default: 3)")
    add("--all", action="store_true", help="also list the ops that are faster than under JAX")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args(arguments)
    if not importlib.util.find_spec("jax"):
        parser.error("jax is missing: pip install -e '.[bench]'")

    ops, setting, results = options.ops or list(CHOSEN), report.setting(["jax"]), {}
    warnings.filterwarnings("ignore", "the gradient of .* is zero", ga.GraphadWarning)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GRAPHAD_CACHE=folder, JAX_PLATFORMS="cpu")
        for count, op in enumerate(ops, 1):
            print(f"[{count}/{len(ops)}] {op}", file=sys.stderr)
            results[op] = measure(op, options.repeats)
            if options.json:
                options.json.write_text(json.dumps(setting | {"ops": results}, indent=2) + "\n")
    print(groups.heading(setting), as_markdown(results, options.all), sep="\n\n")
    if not options.ops:
        print(f"\nNot in the catalogue: {', '.join(op for op in PUBLIC if op not in CHOSEN)}.")
    failures = (found.get("failure", "") for found in results.values())
    return any(failure.startswith(("fails under graphad", "disagrees")) for failure in failures)


if __name__ == "__main__":
    sys.exit(int(main()))
