"""The coefficients of the two methods, both of order 5, in one form.

Stage `i` evaluates the slope at `y + a[i] @ k` and `t + c[i] * h`. An explicit stage is `h` times
that. A Rosenbrock stage adds `coupling[i] @ k / h` and `d[i] * h` times the slope's change in time,
and solves with `I / (gamma * h) - J`. The rows of `weights @ k` are named below. Within a step,

    y(t + s * h) = y + s * (change + (1 - s) * (bend[0] + s * (bend[1] + s * bend[2])))
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphad.ir.node import Array

CHANGE, BEND, ERROR = 0, 1, 4
SLOPE_GAP, STATE_GAP = 5, 6  # between an explicit method's last stages: their ratio shows stiffness


class Tableau(NamedTuple):
    a: Array
    c: Array
    weights: Array
    gamma: float = 0
    coupling: Array = np.zeros(0)
    d: Array = np.zeros(0)


def _lower(*rows: Sequence[float]) -> Array:
    return np.array([[*row, *[0] * (len(rows) + 1 - len(row))] for row in ((), *rows)])


def _tsitouras() -> Tableau:
    """Tsitouras (2011)."""
    a = _lower(
        [0.161],
        [-0.008480655492356989, 0.335480655492357],
        [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
        [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
        [
            *(5.86145544294642, -12.92096931784711, 8.159367898576159),
            *(-0.071584973281401, -0.028269050394068383),
        ],
        [
            *(0.09646076681806523, 0.01, 0.4798896504144996),
            *(1.379008574103742, -3.290069515436081, 2.324710524099774),
        ],
    )
    error = [
        *(0.001780011052225777, 0.0008164344596567469, -0.007880878010261995),
        *(0.1447110071732629, -0.5823571654525552, 0.45808210592918697, -1 / 66),
    ]
    # Of the fourth power in the dense output, whose other terms follow from the step's ends.
    last = np.array(
        [
            *(-1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902),
            *(47.37952196281928, -34.87065786149661, 2.5),
        ]
    )
    change, stage = a[6], np.eye(7)
    bends = stage[0] - change, 2 * change - stage[0] - stage[6] + last, -last
    weights = np.array([change, *bends, error, stage[6] - stage[5], a[6] - a[5]])
    return Tableau(a, a.sum(1).round(14), weights)


def _rodas5p() -> Tableau:
    """Steinebach (2023)."""
    sixth = [
        -7.502846399306121,
        2.561846144803919,
        -11.627539656261098,
        -0.18268767659942256,
        0.030198172008377946,
    ]
    a = _lower(
        [3.0],
        [2.849394379747939, 0.45842242204463923],
        [-6.954028509809101, 2.489845061869568, -10.358996098473584],
        [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
        sixth,
        [*sixth, 1],
        [*sixth, 1, 1],
    )
    coupling = _lower(
        [-14.155112264123755],
        [-17.97296035885952, -2.859693295451294],
        [147.12150275711716, -1.41221402718213, 71.68940251302358],
        [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
        [
            *(24.854864614690072, -3.0009227002832186, 47.4931110020768),
            *(5.5814197821558125, -0.6610691825249471),
        ],
        [
            *(30.91273214028599, -3.1208243349937974, 77.79954646070892),
            *(34.28646028294783, -19.097331116725623, -28.087943162872662),
        ],
        [
            *(37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047),
            *(-40.06618937091002, -54.66780262877968, -9.48861652309627),
        ],
    )
    bends = [
        [
            *(25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204),
            *(0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
        ],
        [
            *(-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796),
            *(20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
        ],
        [
            *(11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643),
            *(-52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
        ],
    ]
    gamma = 0.21193756319429014
    # The times of the stages, and their shares of the change in time, follow from the rest.
    sums = np.linalg.solve(np.eye(8) / gamma - coupling, np.ones(8))
    weights = np.array([[*sixth, 1, 1, 1], *bends, np.eye(8)[7]])
    return Tableau(a, (a @ sums).round(14), weights, gamma, coupling, sums.round(14))


TABLEAUX = {"nonstiff": _tsitouras(), "stiff": _rodas5p()}
