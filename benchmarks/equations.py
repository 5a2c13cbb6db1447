"""The gradient of a fit to a differential equation, beside diffrax and CasADi's CVODES.

The comparison is at equal accuracy: each solver gets the loosest tolerance at which its gradient is
within a relative 1e-6 of the true one. Each peer is the fastest of its solvers and of its forward
and reverse modes. graphad has its default method.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ACCURACY = 1e-6
TOLERANCES = 10.0 ** -np.arange(3, 11.5, 0.5)


class Problem(NamedTuple):
    slope: Callable  # (states, time, rates, exp) -> a list
    start: list
    rates: list
    times: np.ndarray
    sizes: list  # of the states, by which the residuals are divided
    floor: float  # atol over rtol
    is_stiff: bool

    def loss(self, states):
        """The squared distance from measurements that are all 0.3, in the states' own units."""
        return (states / np.tile(self.sizes, (len(self.times), 1)) - 0.3) ** 2


def lotka_volterra(y, t, k, exp):
    return [k[0] * y[0] - k[1] * y[0] * y[1], k[3] * y[0] * y[1] - k[2] * y[1]]


def robertson(y, t, k, exp):
    first, third = k[2] * y[1] * y[2] - k[0] * y[0], k[1] * y[1] ** 2
    return [first, -first - third, third]


def stat5(y, t, k, exp):
    """Boehm et al. (2014), J. Proteome Res. 13, 5685."""
    rate, volumes = k[5] * 1.25e-7 * exp(-k[0] * t), 1.4 / 0.45
    formed = [rate * y[0] * y[0], rate * y[0] * y[1], rate * y[1] * y[1]]
    entering = [k[4] * y[2], k[3] * y[3], k[4] * y[4]]
    leaving = [k[2] * y[5], k[1] * y[6], k[2] * y[7]]
    freed = [out / volumes - made for out, made in zip(leaving, formed, strict=True)]
    return [
        *(2 * freed[i] + freed[1] for i in (0, 2)),
        *(made - into for made, into in zip(formed, entering, strict=True)),
        *(volumes * into - out for into, out in zip(entering, leaving, strict=True)),
    ]


PROBLEMS = {
    "Lotka-Volterra": Problem(
        lotka_volterra, [1, 1], [1.5, 1, 3, 1], np.linspace(0, 10, 21), [1, 1], 1e-2, False
    ),
    "Robertson": Problem(
        robertson,
        [1, 0, 0],
        [0.04, 3e7, 1e4],
        np.r_[0, np.geomspace(1e-2, 1e5, 15)],
        [1, 3e-5, 1],
        1e-6,
        True,
    ),
    "STAT5": Problem(
        stat5,
        [143.87, 63.73, 0, 0, 0, 0, 0, 0],
        [0.027, 1e-5, 0.0062, 0.0164, 97749, 15766],
        np.array([0, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 120, 160, 200, 240]),
        [100] * 8,
        1e-2,
        True,
    ),
}


# Each gives a function from the logarithms of the rates to the gradient by them.
def with_graphad(problem, rtol):
    import graphad as ga

    rates = ga.exp(ga.param("logs", value=np.log(problem.rates)))
    states = ga.odeint(
        lambda y, t: ga.stack(problem.slope(y, t, rates, ga.exp)),
        problem.start,
        problem.times,
        rtol=float(rtol),
        atol=float(rtol * problem.floor),
    )
    loss = ga.sum(problem.loss(states), name="loss")
    objective = ga.Model(ga.Graph([loss], loss, dtype="float64")).objective()
    return lambda logs: objective.value_and_grad(logs)[1]


def with_diffrax(solver, is_forward, problem, rtol):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loss(logs):
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, k: jnp.stack(problem.slope(y, t, k, jnp.exp))),
            getattr(diffrax, solver)(),
            0.0,
            problem.times[-1],
            None,
            jnp.array(problem.start, float),
            jnp.exp(logs),
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(rtol, rtol * problem.floor),
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
            throw=False,
        )
        return problem.loss(found.ys).sum()

    gradient = jax.jit((jax.jacfwd if is_forward else jax.grad)(loss))
    return lambda logs: np.asarray(gradient(logs))


def with_cvodes(is_forward, problem, rtol):
    import casadi

    y, t = casadi.SX.sym("y", len(problem.start)), casadi.SX.sym("t")
    k, logs = casadi.SX.sym("k", len(problem.rates)), casadi.MX.sym("logs", len(problem.rates))
    system = {"x": y, "t": t, "p": k, "ode": casadi.vertcat(*problem.slope(y, t, k, casadi.exp))}
    options = {"reltol": rtol, "abstol": rtol * problem.floor, "max_num_steps": 100_000}
    options |= {"disable_internal_warnings": True, "show_eval_warnings": False}
    if not problem.is_stiff:
        options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    solve = casadi.integrator("solve", "cvodes", system, 0, problem.times, options)
    loss = casadi.sum1(
        casadi.sum2(problem.loss(solve(x0=problem.start, p=casadi.exp(logs))["xf"].T))
    )
    slopes = (
        casadi.jtimes(loss, logs, np.eye(logs.shape[0]))
        if is_forward
        else casadi.gradient(loss, logs)
    )
    gradient = casadi.Function("gradient", [logs], [slopes])
    return lambda logs: gradient(logs).full().ravel()


def engines(problem):
    """For each library, its ways to get the gradient."""
    solvers = ["Kvaerno5"] if problem.is_stiff else ["Tsit5", "Dopri8"]
    modes = False, True
    return {
        "graphad": [with_graphad],
        "diffrax": [functools.partial(with_diffrax, s, mode) for s in solvers for mode in modes],
        "CVODES": [functools.partial(with_cvodes, mode) for mode in modes],
    }


def true_gradient(problem):
    """From SciPy's Radau, by the complex step."""
    from scipy.integrate import solve_ivp

    def slope(t, y, k):
        return problem.slope(y, t, k, np.exp)

    found, count = [], len(problem.start)
    for unit in np.eye(len(problem.rates)):
        k = np.array(problem.rates) * np.exp(1e-30j * unit)

        def with_tangent(t, both, k=k):
            moved = np.array(slope(t, both[:count] + 1e-30j * both[count:], k))
            return np.r_[moved.real, moved.imag * 1e30]

        start, span = np.r_[problem.start, np.zeros(count)], problem.times[[0, -1]]
        options = {"rtol": 1e-10, "atol": 1e-10 * problem.floor}
        both = solve_ivp(with_tangent, span, start, "Radau", problem.times, **options).y.T
        found.append(problem.loss(both[:, :count] + 1e-30j * both[:, count:]).sum().imag * 1e30)
    return np.array(found)


def accurate(engine, problem, truth):
    """The loosest tolerance that is enough and the function for it, by bisection, or None."""
    low, high, found = 0, len(TOLERANCES), None
    while low < high:
        middle = (low + high) // 2
        gradient = engine(problem, TOLERANCES[middle])
        try:
            error = np.linalg.norm(gradient(np.log(problem.rates)) - truth)
        except RuntimeError:  # CVODES gave up
            error = np.inf
        if error <= ACCURACY * np.linalg.norm(truth):
            high, found = middle, (TOLERANCES[middle], gradient)
        else:
            low = middle + 1
    return found


def seconds_for(gradient, logs):
    timer = timeit.Timer(lambda: gradient(logs))
    count = timer.autorange()[0]
    return np.median(timer.repeat(5, count)) / count


def from_process_start(name, library, way, rtol):
    arguments = [name, "--once", library, str(way), str(rtol)]
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        command = [sys.executable, "-m", "benchmarks.equations", *arguments]
        subprocess.run(command, env=os.environ | {"GRAPHAD_CACHE": empty}, check=True)
        return time.perf_counter() - start


def race(name, libraries):
    """For each library: the seconds for a gradient, those to the first, and its tolerance."""
    problem = PROBLEMS[name]
    truth, logs, best = true_gradient(problem), np.log(problem.rates), {}
    ready = [
        (library, way, *found)
        for library in libraries
        for way, engine in enumerate(engines(problem)[library])
        if (found := accurate(engine, problem, truth))
    ]
    timed = [(seconds_for(gradient, logs), *rest) for *rest, gradient in ready]
    for seconds, library, way, rtol in sorted(timed):
        if library not in best:
            best[library] = seconds, from_process_start(name, library, way, rtol), rtol
    return best


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.equations", description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--peers", nargs="*", default=["diffrax", "CVODES"])
    parser.add_argument("--once", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        (library, way, rtol), problem = options.once, PROBLEMS[options.problems[0]]
        engines(problem)[library][int(way)](problem, float(rtol))(np.log(problem.rates))
        return
    print("| Problem | Library | rtol | Gradient | Over graphad's | First gradient |")
    print("| --- " * 6 + "|")
    for name in options.problems:
        best = race(name, ["graphad", *options.peers])
        for library in ["graphad", *options.peers]:
            if library not in best:
                print(f"| {name} | {library} | never accurate enough | | | |")
                continue
            seconds, first, rtol = best[library]
            ratio = seconds / best["graphad"][0]
            cells = f"{rtol:.0e} | {seconds * 1e3:.3g} ms | {ratio:.1f} | {first:.2f} s"
            print(f"| {name} | {library} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
