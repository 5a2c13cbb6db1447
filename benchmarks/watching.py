"""What it costs to watch: compiled statistics on ResNet-18, and pictures of 10,000 vertices."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import graphad as ga
from benchmarks.clock import seconds
from benchmarks.scaling import chain_spec, ladder_spec
from benchmarks.workloads import seeded_data, spec_file

REPEATED = """
inputs: {x: [batch, 8]}
blocks:
  residual(h):
    inner: relu(dense(h, 8))
    return: h + dense(inner, 8)
vertices: {trunk: "repeat(residual, x, times=5000)", error: sum(trunk)}
loss: error
"""


def cost_of_statistics(batch, turns):
    model = ga.load(spec_file("resnet18"), backend="native")
    data = seeded_data("resnet18", model.graph, batch)
    trainer = ga.Trainer(model, ga.optim.sgd(lr=1e-3))
    with tempfile.TemporaryDirectory() as folder:
        choices = [], [ga.hooks.statistics(out=Path(folder, "statistics.jsonl"))]
        # In turns, so that both meet the same load. The first turn compiles.
        pairs = [
            [seconds(trainer.step, data, hooks=hooks) for hooks in choices]
            for _ in range(turns + 1)
        ][1:]
    plain, watched = map(statistics.median, zip(*pairs, strict=True))
    cost = statistics.median(b / a for a, b in pairs) - 1
    print("| ResNet-18 training step | Plain | Statistics of every vertex | Cost |")
    print("| --- | --- | --- | --- |")
    print(f"| batch {batch} | {plain * 1e3:.0f} ms | {watched * 1e3:.0f} ms | {cost:.1%} |")


def cost_of_pictures():
    print("| 10,000 vertices | Load | Forward, SVG | Both passes, SVG | HTML report |")
    print("| --- | --- | --- | --- | --- |")
    texts = {"chain": chain_spec(10_000), "ladder": ladder_spec(3334), "repeat": REPEATED}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            start = time.perf_counter()
            model = ga.loads(text)
            times = [time.perf_counter() - start]
            for file, passes in (("a.svg", "forward"), ("b.svg", "both"), ("c.html", "both")):
                times.append(seconds(ga.draw, model, Path(folder, file), passes=passes))
            print(f"| A {name} | {' | '.join(f'{each:.2f} s' for each in times)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["statistics", "pictures"])
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    if options.only != "pictures":
        cost_of_statistics(options.batch, options.turns)
        print()
    if options.only != "statistics":
        cost_of_pictures()


if __name__ == "__main__":
    main()
