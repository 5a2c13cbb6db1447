"""What the benchmark concludes from its measurements. Nothing here depends on a speed."""

import json
import pickle

import numpy as np
import pytest

from benchmarks import measure, op_sweep, per_example, report
from benchmarks.__main__ import main
from benchmarks.engines import ENGINES
from benchmarks.measure import Figures
from benchmarks.per_example_models import Network
from benchmarks.processes import EngineFailure, Worker
from benchmarks.scientific import PROGRAMS, command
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


@pytest.mark.slow
def test_a_scientific_run_also_checks_and_times_the_function_alone(tmp_path, capsys):
    file = tmp_path / "figures.json"
    assert not main(["garch", "--group=scientific", "--peers", "--repeats=1", f"--json={file}"])
    assert "| `garch` |" in capsys.readouterr().out
    figures = json.loads(file.read_text())["workloads"]["garch"]
    assert list(figures) == ["graphad", "function"]
    assert figures["function"]["disagreement"] < 1e-12


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_scientific_program_reaches_a_worker_and_builds(name):
    program = pickle.loads(pickle.dumps(PROGRAMS[name]()))
    assert set(program.model().graph.trainable) == set(program.variables)


def test_the_expansion_by_minors_is_the_determinant():
    class Small(PROGRAMS["det"]):
        size, looped = 5, 2

    program = Small()
    step, unpack = program.on_graphad("numpy")
    matrix = program.variables["matrix"]
    expected = np.linalg.det(matrix), {"matrix": np.linalg.det(matrix) * np.linalg.inv(matrix).T}
    assert measure.disagreement(expected, unpack(step())) < 1e-12


def test_the_scientific_table_has_the_best_peer_and_a_mean_over_gradbench_alone():
    def figures(**steps):
        return {engine: Figures(step * 1e-3, 1) for engine, step in steps.items()}

    text = command.as_markdown(
        {
            "gmm": figures(graphad=2, function=0.5, jax=4),
            "ba": figures(graphad=1, jax=8),
            "ode": {"graphad": Figures(failure="failed"), "jax": Figures(1, 1)},
            "kalman": figures(graphad=2, function=1, jax=20, casadi=1),
        }
    )
    assert "| `gmm` | 2 | 4 | - | 2.00 | 1.00 | 4.00 |" in text
    assert "| `kalman` | 2 | 20 | 1 | 0.50 (JAX: 10.00) | 1.00 | 2.00 |" in text
    assert "2 of GradBench's evals is 4.00; the worst is 0.50 (`kalman`)" in text
    assert "no result for `ode`" in text


@pytest.mark.filterwarnings("ignore:the gradient of .* is zero")
@pytest.mark.parametrize("op", op_sweep.CHOSEN)
def test_an_op_of_the_sweep_stays_in_its_domain(op):
    program = op_sweep.OpInLoop(op)
    program.steps = 2
    loss, gradients = program.on_graphad("numpy")[0]()
    assert 0 < abs(loss) < 1
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_the_sweep_lists_only_slower_ops_and_those_that_it_could_not_time():
    results = {
        "exp": {"graphad": 1e-3, "jax": 2e-3},
        "sort": {"graphad": 4e-3, "jax": 1e-3},
        "det": {"failure": "disagrees by 0.1"},
    }
    text = op_sweep.as_markdown(results)
    assert "1 of 2 ops are slower" in text
    assert "| 4 | 1 | 0.25 |" in text
    assert "- `det` disagrees" in text
    assert "`exp`" not in text


def test_per_example_gradients_agree_with_pytorch():
    network = Network((2, 5, 5), filters=[3], units=[4, 3], rows=3)
    ours, theirs = (unpack(step()) for step, unpack in map(network.prepare, ("graphad", "eager")))
    assert ours[1]["conv0.weight"].shape == (3, 3, 2, 3, 3)
    assert measure.disagreement(theirs, ours) < 1e-5


def test_the_tiny_objective_has_two_parameters():
    objective = per_example.tiny_objective()
    assert objective.value_and_grad(objective.x0)[1].shape == (2,)
