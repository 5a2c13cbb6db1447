"""Whole runs on ranks that are threads: hooks, faults, errors and disagreements."""

import sys
import threading

import numpy as np
import pytest

import graphad as ga
from graphad.backends.cuda import device
from graphad.distributed import launch
from graphad.distributed.world import ALONE
from graphad.training import checkpoint
from graphad.training.run import DivergedError
from tests.cuda import simulated
from tests.distributed.runs import SPEC, assert_same_lines, assert_same_run, rows
from tests.distributed.threads import on_ranks, results_on_ranks

_here = threading.local()


@pytest.fixture(autouse=True)
def _threads_are_ranks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "graphad.training.run.current_world", lambda: getattr(_here, "world", ALONE)
    )


def trained(world, out, spec=SPEC, data=None, seed=0, params=None, **options):
    _here.world = world
    model = ga.loads(spec, backend="numpy", seed=seed)
    model.params.update(params or {})
    return ga.train(model, data or rows(), out=out, progress=False, plot=False, **options)


def test_hooks_see_the_whole_batch_once_and_one_rank_writes(tmp_path):
    def hooked(world, out):
        seen = []
        watching = ga.Hook(lambda vertex, x: seen.append(x.shape), match="hidden")
        hooks = [watching, ga.hooks.clip_gradient("hidden", norm=0.01), ga.hooks.nan_guard("*")]
        trained(world, out, hooks=[*hooks, ga.hooks.statistics(extremes=True)], epochs=2)
        return seen

    assert results_on_ranks(3, lambda w: hooked(w, "many")) == [hooked(ALONE, "one"), [], []]
    assert_same_run(tmp_path / "many", tmp_path / "one")
    assert_same_lines(tmp_path / "many/statistics.jsonl", tmp_path / "one/statistics.jsonl")


def test_ranks_share_one_new_folder_and_stop_early_together(tmp_path):
    options = {"optimizer": ga.optim.sgd(lr=3.0), "patience": 1, "epochs": 20}
    runs = results_on_ranks(2, lambda world: trained(world, None, **options))
    assert runs[0] == runs[1] and runs[0].stopped_early
    assert [folder.name for folder in (tmp_path / "runs").iterdir()] == ["model"]


RAW = SPEC.replace(", standardize: [x]", "").replace("validation: 0.2", "shuffle: false")


def spoilt(name, value, row=30):
    data = rows()
    data[name][row] = value
    return data


def test_a_nan_that_one_rank_discards_takes_all_through_the_careful_step(tmp_path):
    spec = RAW.replace("0.01 *", "mean(where(x > -9, sqrt(x * exp(logits[:, :1]) + 900), 0)) *")
    data = spoilt("x", -1e6)
    trained(ALONE, "one", spec, data, epochs=1)
    results_on_ranks(3, lambda world: trained(world, "many", spec, data, epochs=1))
    assert_same_run(tmp_path / "many", tmp_path / "one")


@pytest.mark.parametrize(
    ("spec", "data", "kind", "words"),
    [
        (RAW.replace("logits, y", "logits, y * 9 // 9"), spoilt("y", 7), ga.GraphadError, "row 30"),
        (RAW.replace("dense(x,", "dense(log(x + 9),"), spoilt("x", -10), DivergedError, "[30, 0]"),
    ],
    ids=["a label", "a fault"],
)
def test_trouble_in_one_share_is_the_error_of_one_process(spec, data, kind, words):
    with pytest.raises(kind) as alone:
        trained(ALONE, "run", spec, data)
    errors = on_ranks(3, lambda world: trained(world, "run", spec, data, overwrite=True))
    assert [(type(each), str(each)) for each in errors] == [(kind, str(alone.value))] * 3
    assert words in str(alone.value)


@pytest.mark.parametrize(
    ("method", "count"), [("sum", 40), ("anywhere", 5)], ids=["in a step", "between"]
)
def test_an_error_of_one_rank_reaches_all_and_the_last_epoch_is_saved(tmp_path, method, count):
    def failing(world):
        calls, original = [], getattr(world, method)

        def unreliable(value):
            calls.append(value)
            if world.rank == 2 and len(calls) > count:
                raise ZeroDivisionError("by chance")
            return original(value)

        setattr(world, method, unreliable)
        with world.together():
            trained(world, "run")

    errors = on_ranks(3, failing)
    assert {repr(each) for each in errors} == {"ZeroDivisionError('by chance')"}
    assert "on rank 2" in errors[0].__notes__[0]
    assert 0 < checkpoint.read(tmp_path / "run/checkpoint.safetensors").progress.epochs < 4
    results_on_ranks(2, lambda world: trained(world, "run", resume=True))
    trained(ALONE, "one")
    assert_same_run(tmp_path / "run", tmp_path / "one")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"spec": SPEC.replace("0.25", "0.2")}, "differ in the spec"),
        ({"spec": SPEC.replace("rate: 0.05", "rate: 0.04")}, "differ in 'optimizer'"),
        ({"data": spoilt("x", 1.0)}, "differ in the data"),
        ({"seed": 5}, "differ in the seed (5 and 0)"),
        ({"epochs": 9}, "differ in 'epochs' (9 and 4)"),
        ({"hooks": [ga.hooks.nan_guard()]}, "differ in the hooks"),
        ({"params": {"logits.bias": np.ones(3)}}, "differ in the starting values"),
        ({"data": "absent.csv"}, "This happened on rank 1"),
    ],
)
def test_ranks_that_differ_are_refused_before_anything_is_written(tmp_path, change, words):
    errors = on_ranks(2, lambda world: trained(world, "run", **(change if world.rank else {})))
    assert all(type(each) is ga.GraphadError and words in str(each) for each in errors), errors
    assert not (tmp_path / "run").exists()


def test_ranks_that_meet_for_different_ends_stop():
    def mismatched(world):
        with world.together():
            world.sum(np.zeros(2000 + world.rank))

    assert all("out of step" in str(error) for error in on_ranks(3, mismatched))


def test_idle_ranks_are_pointed_out():
    with pytest.warns(ga.GraphadWarning, match="a batch has 2 rows, so not all of the 3"):
        data = {name: array[:5] for name, array in rows().items()}
        results_on_ranks(3, lambda world: trained(world, "run", RAW, data, batch=2, epochs=1))


@pytest.mark.parametrize(
    ("variables", "is_launched"),
    [
        ({}, False),
        ({"SLURM_NTASKS": "8"}, False),
        ({"SLURM_STEP_NUM_TASKS": "8"}, True),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, False),
        ({"SLURM_STEP_NUM_TASKS": "1", "OMPI_COMM_WORLD_SIZE": "4"}, True),
        ({"PMIX_RANK": "0"}, True),
        ({"PMI_SIZE": "2", "GRAPHAD_MPI": "0"}, False),
        ({"GRAPHAD_MPI": "1"}, True),
    ],
)
def test_a_launcher_is_noticed(monkeypatch, variables, is_launched):
    monkeypatch.setattr("os.environ", variables)
    assert launch.is_launched() == is_launched


@pytest.mark.parametrize(
    ("cores", "given", "gpus", "threads", "gpu"),
    [
        ([range(8)] * 3, {}, 4, "2", 2),
        ([range(2)] * 3, {"CUDA_VISIBLE_DEVICES": "4,5,6"}, 3, "1", 2),
        ([range(4), range(4), range(4, 8)], {}, 2, "4", 0),
        ([range(8)] * 3, {"GRAPHAD_THREADS": "5"}, 1, "5", 0),
    ],
)
def test_the_third_rank_of_a_host_gets_its_share(cores, given, gpus, threads, gpu, monkeypatch):
    variables = dict(given)
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setitem(sys.modules, "cupy", simulated.cupy)
    monkeypatch.setitem(simulated.chosen, "device", 0)
    monkeypatch.setattr(simulated.cupy.cuda.runtime, "getDeviceCount", lambda: gpus)
    monkeypatch.setattr(device, "rank_on_host", None)
    launch.take_share_of_host(2, cores)
    assert (variables["GRAPHAD_THREADS"], device.current.__wrapped__().id) == (threads, gpu)
    assert variables.get("CUDA_VISIBLE_DEVICES") == given.get("CUDA_VISIBLE_DEVICES")
