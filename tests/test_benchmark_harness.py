"""What the benchmark concludes from its measurements. Nothing here depends on a speed."""

import json

import numpy as np
import pytest

from benchmarks import measure, report
from benchmarks.__main__ import main
from benchmarks.engines import ENGINES
from benchmarks.measure import Figures
from benchmarks.processes import EngineFailure, Worker
from benchmarks.workloads import Workload


@pytest.mark.slow
def test_a_run_checks_the_gradients_and_reports_every_figure(tmp_path, capsys):
    file = tmp_path / "figures.json"
    assert not main(["mlp_odd:3", "--peers", "eager", "--repeats", "1", "--json", str(file)])
    assert capsys.readouterr().out.count("| `mlp_odd:3` |") == 3
    ours, theirs = json.loads(file.read_text())["workloads"]["mlp_odd:3"]["engines"].values()
    assert theirs["disagreement"] < 1e-5
    assert 0 < ours["first_gradient"] <= ours["full_speed_cold"]
    assert min(ours["step"], ours["peak_bytes"], ours["full_speed_warm"]) > 0


@pytest.mark.parametrize(
    ("time_limit", "failure", "details"),
    [(120, "failed", "FileNotFoundError"), (0, "too slow", "no answer")],
)
def test_an_engine_that_gives_no_answer_is_a_failure(tmp_path, time_limit, failure, details):
    with Worker("eager", tmp_path, time_limit) as worker, pytest.raises(EngineFailure) as caught:
        worker.answer()
    assert caught.value.args[0] == failure
    assert details in caught.value.args[1]


def test_the_ratio_is_to_the_best_peer_that_did_not_fail():
    figures = {
        "graphad": Figures(2e-3, 1, 1, 1, 10**8, 1),
        "eager": Figures(9e-3, 1, peak_bytes=10**8),
        "compile": Figures(1e-3, failure="disagrees", details="differs from graphad"),
        "jax": Figures(6e-3, 1, peak_bytes=10**8),
    }
    text = report.as_markdown({Workload("mlp_small", 8, 5): figures}, report.setting([]))
    assert "| `mlp_small:8` | 2 ms | 9 ms | disagrees | 6 ms | **3.00** | 5 |" in text
    assert "torch.compile: differs from graphad" in text


def test_one_wrong_gradient_is_a_disagreement_but_noise_on_a_zero_is_not():
    ours = {"large": np.full(9, 100.0), "small": np.ones(2), "zero": np.array([1e-6])}

    def distance(**changes):
        return measure.disagreement((1.0, ours | changes), (1.0, ours))

    assert distance(zero=np.array([-2e-6])) < 1e-4
    assert distance(small=np.array([1.0, 1.1])) > measure.AGREEMENT["float32"]
    assert np.isnan(distance(zero=np.array([np.nan])))


def test_full_speed_comes_after_the_last_slow_call():
    calls = [(1.0, 0.012), (2.5, 1.5), (2.51, 0.01), (2.53, 0.02)]
    assert measure.full_speed(calls, step=0.01) == 2.5


def test_training_engines_take_the_same_steps():
    problem = measure.make_problem(Workload("mlp_small", 8, 1), trains=True)
    ours, theirs = (ENGINES[name].prepare(problem)[1](None) for name in ("graphad", "eager"))
    assert ours[1]["fall"] > 0
    assert measure.disagreement(theirs, ours) < measure.AGREEMENT["float32"]
