"""Public data with known answers. It is not part of the repository, so these tests may skip."""

import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphad as ga
from graphad.cli import main

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")

NIST = {
    "BoxBOD": "b1 * (1 - exp(-b2 * x))",
    "Chwirut2": "exp(-b1 * x) / (b2 + b3 * x)",
    "DanWood": "b1 * x ** b2",
    "ENSO": "b1 + b2 * cos(2 * pi * x / 12) + b3 * sin(2 * pi * x / 12) + b5 * cos(2 * pi * x / b4)"
    " + b6 * sin(2 * pi * x / b4) + b8 * cos(2 * pi * x / b7) + b9 * sin(2 * pi * x / b7)",
    "Eckerle4": "b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2)",
    "Gauss1": "b1 * exp(-b2 * x) + b3 * exp(-(x - b4) ** 2 / b5 ** 2)"
    " + b6 * exp(-(x - b7) ** 2 / b8 ** 2)",
    "Kirby2": "(b1 + b2 * x + b3 * x ** 2) / (1 + b4 * x + b5 * x ** 2)",
    "Lanczos3": "b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)",
    "MGH09": "b1 * (x ** 2 + x * b2) / (x ** 2 + x * b3 + b4)",
    "MGH17": "b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5)",
    "Misra1a": "b1 * (1 - exp(-b2 * x))",
    "Nelson": "b1 - b2 * x1 * exp(-b3 * x2)",
    "Roszman1": "b1 - b2 * x - arctan(b3 / (x - b4)) / pi",
    "Thurber": "(b1 + b2 * x + b3 * x ** 2 + b4 * x ** 3)"
    " / (1 + b5 * x + b6 * x ** 2 + b7 * x ** 3)",
}


def nist(name, start, backend="auto", units=None):
    """The fit of the file as NIST publishes it, and the certified estimates and errors.

    `units` are those of x, of y, and of each parameter in turn.
    """
    file = DATA / "nist" / f"{name}.dat"
    rows = re.findall(r"^ *(b[0-9]) *=((?: +\S+){4}) *$", file.read_text(), re.MULTILINE)
    table = {key: list(map(float, numbers.split())) for key, numbers in rows}
    inputs, target = (["x1", "x2"], "log(y)") if name == "Nelson" else (["x"], "y")
    data, curve = file, NIST[name]
    if units:
        data = dict(zip(["y", *inputs], np.loadtxt(file, skiprows=60).T, strict=True))
        data = {key: x * units[key == "y"] for key, x in data.items()}
        factors = dict(zip(table, itertools.cycle(units[2:]))) | dict.fromkeys(inputs, units[0])
        curve = re.sub(r"\b(b[0-9]|x[0-9]?)\b", lambda m: f"({m[0]} / {factors[m[0]]})", curve)
        curve = f"({curve}) + log({units[1]})" if name == "Nelson" else f"({curve}) * {units[1]}"
        table = {key: [x * factors[key] for x in row] for key, row in table.items()}
    spec = f"""
    inputs: {{{", ".join(f"{each}: [batch]" for each in [*inputs, "y"])}}}
    params: {{{", ".join(f"{key}: {row[start]}" for key, row in table.items())}}}
    vertices:
      curve: {curve}
      error: mse(curve, {target})
    loss: error
    """
    return ga.fit(ga.loads(spec, backend=backend), data), table


@pytest.mark.parametrize(
    "units", [None, (1e6, 1e-9, 1e-8, 1e7), (1e-7, 1e12, 1e12, 1, 1e-5)], ids=str
)
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", NIST)
def test_nist_to_six_digits(name, start, units):
    fit, table = nist(name, start, "numpy" if units else "auto", units)
    assert fit.converged
    found = [(fit.params[key], fit.stderr[key]) for key in table]
    np.testing.assert_allclose(found, [row[2:] for row in table.values()], rtol=1e-6)


def test_every_nist_file_is_tested():
    assert {file.stem for file in (DATA / "nist").glob("*.dat")} == set(NIST)


def test_theophylline_has_its_published_profile_intervals():
    spec = """
    inputs: {Dose: [batch], Time: [batch], conc: [batch]}
    params: {lKe: -2.5, lKa: 0.5, lCl: -3}
    vertices:
      ke: exp(lKe)
      ka: exp(lKa)
      curve: Dose * ke * ka * (exp(-ke * Time) - exp(-ka * Time)) / (exp(lCl) * (ka - ke))
      half_life: log(2) / ke
      error: mse(curve, conc)
    loss: error
    fit: {intervals: profile, derived: [half_life]}
    """
    rows = np.genfromtxt(DATA / "kinetics" / "theoph.csv", delimiter=",", names=True)[:11]
    fit = ga.fit(ga.loads(spec), {name: rows[name] for name in ("Dose", "Time", "conc")})
    expected = {
        "lKe": (-2.9196133, 0.1708878, -3.349464, -2.551511),
        "lKa": (0.5751594, 0.1728155, 0.229844, 0.937118),
        "lCl": (-3.9158561, 0.1272696, -4.250377, -3.646042),
    }
    half_life, *ends = np.log(2) * np.exp([2.9196133, 2.551511, 3.349464])
    expected["half_life"] = half_life, half_life * 0.1708878, *ends
    for path, numbers in expected.items():
        found = fit.params[path], fit.stderr[path], *fit.intervals[path]
        np.testing.assert_allclose(found, numbers, 5e-6)


def test_wine_gives_the_known_linear_fit():
    spec = """
    inputs: {x: [batch, 11], quality: [batch, 1]}
    vertices: {guess: "dense(x, 1)", error: "mse(guess, quality)"}
    loss: error
    data: {columns: {x: "*"}}
    """
    fit = ga.fit(ga.loads(spec, backend="numpy"), DATA / "winequality-red.csv")
    assert fit.loss == pytest.approx(0.41676717, abs=5e-9)
    assert fit.degrees_of_freedom == 1599 - 12


def test_raw_penguins_train_a_classifier_that_names_species(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("penguins.yaml").write_text("""
    inputs: {x: [batch, 9], species: {shape: [batch], dtype: int}}
    vertices:
      logits: dense(x, 3)
      error: cross_entropy(logits, species)
      correct: accuracy(logits, species)
    outputs: [logits]
    loss: error
    data: {columns: {x: ["*(mm)", Body Mass (g), island, sex]}, standardize: [x], missing: mean}
    train: {optimizer: adam(lr=0.05), validation: 0.2, metrics: [correct]}
    """)
    raw = DATA / "penguins_raw.csv"
    with raw.open(newline="") as file:
        rows = list(csv.DictReader(file))
    species = [row.pop("Species") for row in rows]
    with open("new.csv", "w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])

    def graphad(*words):
        return json.loads(CliRunner().invoke(main, [*words, "--json", "--backend=numpy"]).stdout)

    assert graphad("train", "penguins.yaml", "--data", str(raw))["validation"]["correct"] >= 0.95
    graphad("run", "runs/penguins/model.safetensors", "--data", "new.csv", "--out", "named.csv")
    with open("named.csv", newline="") as file:
        named = [row["Species"] for row in csv.DictReader(file)]
    assert np.mean(np.array(named) == species) >= 0.95
