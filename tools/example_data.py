"""Writes the made-up data of the bundled fits: `python -m tools.example_data`."""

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


if __name__ == "__main__":
    for make in (decay, predator_prey):
        columns = make(np.random.default_rng(0))
        rows, header = np.transpose(list(columns.values())), ",".join(columns)
        np.savetxt(SPECS / f"{make.__name__}.csv", rows, "%g", ",", header=header, comments="")
