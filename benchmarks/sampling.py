"""Effective draws for each second from process start, beside NumPyro, on models of posteriordb.

The folder has a file `NAME*.json` for each spec in `posteriors/`, with that data set under "data".
Each sampler runs 4 chains of 1,000 draws after 500 of tuning, in a fresh process with empty caches.
The figure is the least bulk effective sample size of any parameter, over the median seed's time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SPECS = Path(__file__).parent / "posteriors"


def with_graphad(name, data, seed):
    import graphad as ga

    model = ga.load(SPECS / f"{name}.yaml")
    data = {key: data[key] for key in model.graph.inputs}
    found = ga.sample(model, data, seed=seed, progress=False)
    return {path: found.draws[path] for path in model.graph.trainable}


def with_numpyro(name, data, seed):
    import numpyro

    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_median

    from benchmarks import numpyro_models

    # From its default of uniform starts, chains of the ODE stay in minor modes.
    options = {"init_strategy": init_to_median} if name == "hudson_lynx_hare" else {}
    kernel = NUTS(getattr(numpyro_models, name), **options)
    run = MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
    run.run(jax.random.key(seed), **{key: np.array(value) for key, value in data.items()})
    return run.get_samples(group_by_chain=True)


ENGINES = {"graphad": with_graphad, "NumPyro": with_numpyro}


def measured(engine, name, folder, seed):
    """The least effective sample size, and the seconds."""
    import arviz

    with tempfile.TemporaryDirectory() as scratch:
        out, start = Path(scratch, "draws.npz"), time.perf_counter()
        command = [sys.executable, "-m", "benchmarks.sampling", folder, "--models", name]
        command += ["--child", engine, str(seed), str(out)]
        subprocess.run(command, check=True, env=os.environ | {"GRAPHAD_CACHE": scratch})
        seconds = time.perf_counter() - start
        sizes = arviz.ess(dict(np.load(out)))
    return min(float(each.min()) for each in sizes.values()), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--models", nargs="+", default=sorted(x.stem for x in SPECS.glob("*.yaml")))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        (engine, seed, out), (name,) = args.child, args.models
        data = json.loads(next(Path(args.folder).glob(f"{name}*.json")).read_text())["data"]
        np.savez(out, **ENGINES[engine](name, data, int(seed)))
        return
    print(
        "| Model | graphad, s | Effective | NumPyro, s | Effective | Ratio |\n" + "| --- " * 6 + "|"
    )
    ratios = []
    for name in args.models:
        runs = [
            [measured(e, name, args.folder, seed) for e in ENGINES] for seed in range(args.seeds)
        ]
        best = [
            sorted(each, key=lambda x: x[0] / x[1])[len(each) // 2]
            for each in zip(*runs, strict=True)
        ]
        ratios.append(best[0][0] / best[0][1] / (best[1][0] / best[1][1]))
        cells = " | ".join(f"{seconds:.1f} | {size:,.0f}" for size, seconds in best)
        print(f"| `{name}` | {cells} | **{ratios[-1]:.2f}** |", flush=True)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
