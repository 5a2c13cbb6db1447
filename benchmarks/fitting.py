"""A global fit of many curves, beside SciPy's `least_squares` given the pattern by hand.

Each curve has an amplitude, a rate and a level of its own, and all share one exponent. graphad's
time includes finding the pattern, the standard errors and the test of the intervals.
"""

import argparse
import statistics
import time

import numpy as np
from scipy import optimize, sparse

import graphad as ga

POINTS = 50
MOST_FOR_SCIPY = 10_000  # curves, beyond which it takes minutes
SPEC = """
vars: {curves: 200}
inputs: {t: [points], y: [curves, points]}
params:
  amplitude: {shape: [curves], init: 1}
  rate: {shape: [curves], init: 1}
  level: {shape: [curves], init: 0}
  exponent: 1
vertices:
  curve: amplitude[:, none] * exp(-rate[:, none] * t ** exponent) + level[:, none]
  error: mse(curve, y)
loss: error
"""


def curves_at(x, t):
    amplitude, rate, level = x[:-1].reshape(3, -1, 1)
    return amplitude * np.exp(-rate * t ** x[-1]) + level


def made_data(curves):
    random, t = np.random.default_rng(0), np.linspace(0.1, 5, POINTS)
    truth = [random.uniform(low, high, curves) for low, high in ((1, 3), (0.5, 2), (0, 1))]
    y = curves_at(np.concatenate([*truth, [0.9]]), t)
    return {"t": t, "y": y + random.normal(0, 0.02, y.shape)}


def with_scipy(data):
    curves = len(data["y"])
    own = sparse.kron(sparse.eye_array(curves), np.ones((POINTS, 1)))
    pattern = sparse.hstack([own, own, own, np.ones((curves * POINTS, 1))])
    start = np.r_[np.ones(2 * curves), np.zeros(curves), 1]

    def residuals(x):
        return (curves_at(x, data["t"]) - data["y"]).ravel()

    return optimize.least_squares(residuals, start, jac_sparsity=pattern).x


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("curves", nargs="*", type=int, default=[200, 2000, 33333])
    print("| Parameters | graphad | SciPy | graphad over SciPy |\n| --- | --- | --- | --- |")
    for curves in parser.parse_args().curves:
        model, data = ga.loads(SPEC, vars={"curves": curves}), made_data(curves)
        fit, mine, other = ga.fit(model, data), [], []
        assert fit.converged
        for _ in range(9 if curves <= MOST_FOR_SCIPY else 1):
            mine.append(timed(ga.fit, model, data)[0])
            if curves <= MOST_FOR_SCIPY:
                seconds, theirs = timed(with_scipy, data)
                other.append(seconds)
                loss = np.mean((curves_at(theirs, data["t"]) - data["y"]) ** 2)
                assert fit.loss <= loss * (1 + 1e-12), "SciPy found a lower loss"
        ours, peer = statistics.median(mine), other and statistics.median(other)
        rest = f"{peer:.3g} s | {ours / peer:.2f}" if peer else "- | -"
        print(f"| {len(fit.names):,} | {ours:.3g} s | {rest} |", flush=True)


if __name__ == "__main__":
    main()
