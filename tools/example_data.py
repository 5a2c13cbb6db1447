"""Writes the made-up data of the bundled fits: `python -m tools.example_data`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

SPECS = Path(__file__).parent.parent / "specs"


def decay(random):
    minutes = np.arange(0, 15, 0.25)
    counts = 480 * np.exp(-0.35 * minutes) + 20 + random.normal(0, 6, len(minutes))
    return {"minutes": minutes, "signal": counts.round(1)}


def predator_prey(random):
    def slope(_, u):
        return [1.2 * u[0] - 0.8 * u[0] * u[1], 0.9 * u[0] * u[1] - 2.6 * u[1]]

    times = np.arange(1, 1001) * 0.01
    path = solve_ivp(slope, (0, 10), [1, 1], "DOP853", times, rtol=1e-11, atol=1e-11).y
    prey, predators = (path + random.normal(0, 0.1, path.shape)).round(2)
    return {"time": times, "prey": prey, "predators": predators}


def doses(random):
    def slope(_, u, litres):
        return [-1.1 * u[0], (1.1 * u[0] - 22 * u[1] / (3.5 + u[1])) / litres]

    hours, rows = [1, 2, 4, 7, 13, 19, 26, 34, 43, 54], []
    for subject in range(12):
        weight, dose, interval = (
            round(random.uniform(50, 95)),
            100 * (1 + subject % 3),
            (6, 8, 9, 12)[subject % 4],
        )
        state, levels = np.zeros(2), []
        for start, end in pairwise([0, interval, 2 * interval, 3 * interval, 60]):
            options = {"dense_output": True, "args": (0.6 * weight,), "rtol": 1e-10, "atol": 1e-12}
            found = solve_ivp(slope, (start, end), state + np.array([dose, 0]), **options)
            state = found.y[:, -1]
            levels += [found.sol(hour)[1] for hour in hours if start <= hour < end]
        rows.append([weight, dose, interval, *(levels + random.normal(0, 0.2, 10)).round(2)])
    names = ["weight", "dose", "interval", *(f"hour{hour}" for hour in hours)]
    return dict(zip(names, np.transpose(rows), strict=True))


def impedance(random):
    hertz = np.array([float(f"{each:.3g}") for each in np.geomspace(0.1, 1e5, 49)])
    z = 12 + 1 / (1 / 250 + 4e-5 * (2j * np.pi * hertz) ** 0.88)
    z += 0.01 * abs(z) * (random.normal(size=49) + 1j * random.normal(size=49))
    return {"hertz": hertz, "resistance": z.real.round(3), "reactance": z.imag.round(3)}


def neural_ode(random):
    def slope(_, u):
        return [u[1], -np.sin(u[0]) - 0.3 * u[1]]

    starts = random.uniform([-2, -1.2], [2, 1.2], (200, 2))
    paths = np.array([solve_ivp(slope, (0, 3), u, t_eval=range(4), rtol=1e-9).y.T for u in starts])
    paths[:, 1:] += random.normal(0, 0.02, paths[:, 1:].shape)
    names = ["angle", "speed", *(f"later_{x}{t}" for t in (1, 2, 3) for x in ("angle", "speed"))]
    return dict(zip(names, paths.reshape(200, 8).round(3).T, strict=True))


def assay(random):
    dose, treated = np.array([1, 2, 4, 8, 16]), np.full(5, 6)
    chance = 1 / (1 + np.exp(-2 * np.log(dose / 5)))
    return {"dose": dose, "treated": treated, "responded": random.binomial(treated, chance)}


if __name__ == "__main__":
    for make in (decay, predator_prey, doses, impedance, neural_ode, assay):
        columns = make(np.random.default_rng(0))
        rows, header = np.transpose(list(columns.values())), ",".join(columns)
        np.savetxt(SPECS / f"{make.__name__}.csv", rows, "%g", ",", header=header, comments="")
