"""What cannot fit in the memory is refused before it is allocated, and what can is not."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import graphad as ga
from graphad.backends import memory_needs
from graphad.io import archives
from graphad.model.samples import random_inputs
from graphad.system import capacity
from tests.fuzz import bad_files
from tests.fuzz.bad_specs import SPECS
from tests.training import old_spreadsheets

X = {"x": np.ones((3, 4))}


def spec(expression, block="f(z): z"):
    head = f"inputs: {{x: [batch, 4]}}\nblocks:\n  {block}\n"
    return f"{head}vertices:\n  big: {expression}\n  total: sum(big) * sum(x)\nloss: total\n"


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["numpy", "native", "auto"])
@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("dense(x, 10**9)", "parameters needs 52.0 GB.*The largest is 'big.weight'"),
        ("param([1200, 1200], orthogonal)", "parameters needs"),
        ("zeros([10**6, 10**6])", "'big' needs an array of shape"),
        ("scan(tanh, x, times=10**12)", "'big' needs an array of shape"),
        ("scan(tanh, x, times=10**8)", "GB of memory.*largest vertex is 'big'.*smaller batch"),
        ("scan(tanh, x[0, 0], times=10**10)", "'big' loops 10,000,000,000 times"),
        ("cumsum(sum(x) * arange(10**8))", "largest vertex is 'big'"),
        ("ones([10**9]) @ sin(arange(10**9))", "largest vertex is 'big'"),
        ("zeros([batch * 10**11])", "'big' needs an array.*batch = 3"),
    ],
)
def test_what_cannot_fit_is_refused_and_named(expression, words, backend):
    def attempt():
        with pytest.raises(ga.GraphadError, match=f"(?s)<spec>:5:.*{words}"):
            ga.loads(spec(expression), backend=backend).value_and_grad(X, "x")

    attempt()  # which imports what it needs
    assert peak_of(attempt) < 5e6


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (spec("repeat(f, x, 40)", "f(z): z[none]"), "32 axes"),
        (spec("repeat(f, x, 600)", "f(z): z[::2]"), "divides a size more than"),
        (spec("repeat(f, x[:, 0], 40)", "f(z): ravel(outer(z, z))"), "formula is over"),
        (spec("repeat(f, x, 40)", "f(z): ravel(outer(z, z))"), "no array can have"),
        (spec("repeat(f, x, 999)", "f(z): z + split(ones([999]), 999)[0]"), "vertices"),
        (spec("repeat(sin, x, 10**5)"), "a graph of 100,00. vertices needs"),
        (spec("f(x, 40)", "f(z, n): f(f(z, n - 1), n - 1) if n else z"), "10,000 times"),
        (spec("repeat(f, x, 99)", "f(z): z * param(value=ones([10**6]))[0]"), "too much to comp"),
        (spec("x if sum(eye(3000) @ eye(3000)) else x"), "one constant"),
        (spec("x") + f"vars: {{a: &a {'1+' * 999}1, b: [{'*a, ' * 9999}]}}", "aliases unfold"),
        (spec("x") + "#" * 10**6, "reading the spec needs"),
    ],
    ids=range(11),
)
def test_specs_that_unfold_too_far(text, words):
    with pytest.raises(ga.GraphadError, match=words):
        ga.loads(text)


@pytest.mark.slow
def test_nested_derivatives_stop_when_their_program_outgrows_the_memory():
    levels = "".join(f"\n  f{i + 1}(z): grad(sum(f{i}(z) * z), z)" for i in range(30))
    with pytest.raises(ga.GraphadError, match=r"a program of .* operations"):
        ga.loads(spec("f30(x)", f"f0(z): sin(z){levels}")).run(X, "big")


def test_auto_goes_to_native_code_when_only_that_has_room():
    text = spec("sum(abs(arange(3000)[:, none] * x[0, 0] - arange(3000)) < 1)")
    with pytest.raises(ga.GraphadError, match="the computation needs"):
        ga.loads(text, backend="numpy").run(X, "big")
    assert ga.loads(text).run(X, "big")["big"] == 3000


def test_the_state_of_an_optimiser_and_the_copies_of_a_run_count():
    model = ga.loads(spec("dense(x, 500_000)"), backend="native")  # of 10 MB
    with pytest.raises(ga.GraphadError, match="the computation needs"):
        ga.Trainer(model, ga.optim.adam(amsgrad=True, accumulate=2)).step(X)
    with pytest.raises(ga.GraphadError, match="a run with its checkpoints needs"):
        ga.train(model, X, progress=False)


@pytest.mark.parametrize("name", ["mlp_wide", "fork_cnn", "recurrent_digits"])
def test_the_estimate_for_numpy_is_near_what_it_takes(name, monkeypatch):
    monkeypatch.delenv("GRAPHAD_MEMORY")
    model, programs = ga.load(SPECS / f"{name}.yaml", backend="numpy"), []
    data = {k: np.concatenate([v] * 2) for k, v in random_inputs(model.graph).items()}
    monkeypatch.setattr(memory_needs, "require", lambda program, size: programs.append(size))
    model.value_and_grad(data)
    given = sum(array.nbytes for array in (*data.values(), *model.params.values()))
    assert 0.7 < programs[0] / (given + peak_of(lambda: model.value_and_grad(data))) < 1.4


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_the_threads_keep_to_a_containers_share_of_time(monkeypatch):
    monkeypatch.setattr(capacity, "cores", lambda: set(range(64)))
    monkeypatch.setattr(capacity, "_PROC", Path("proc"))
    monkeypatch.setattr(capacity, "_CGROUPS", Path("groups"))
    write("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/job/step\n")
    write("groups/job/step/cpu.max", "max 100000\n")
    write("groups/cpu,cpuacct/old/cpu.cfs_quota_us", "-1\n")
    write("groups/cpu,cpuacct/old/cpu.cfs_period_us", "100000\n")
    assert capacity.threads() == 64
    write("groups/job/cpu.max", "250000 100000\n")
    assert capacity.threads() == 3
    write("groups/cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n")
    assert capacity.threads() == 1


def test_the_memory_is_the_least_of_the_machine_and_every_cgroup(monkeypatch):
    monkeypatch.setenv("GRAPHAD_MEMORY", "much")
    with pytest.raises(ga.GraphadError, match="number of gigabytes"):
        capacity.memory()
    monkeypatch.delenv("GRAPHAD_MEMORY")
    monkeypatch.setattr(capacity, "_PROC", Path("proc"))
    monkeypatch.setattr(capacity, "_CGROUPS", Path("groups"))
    write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   700 kB\nSwapFree: 200 kB\n")
    write("proc/self/status", "RssAnon:\t 100 kB\n")
    write("proc/self/cgroup", "4:memory:/old\n3:cpu:/other\n0::/job/step\n")
    write("groups/job/step/memory.max", "max\n")
    assert capacity.memory() == 1024 * 1000
    write("groups/job/memory.max", "5000\n")
    assert capacity.memory() == 5000
    write("groups/memory/old/memory.limit_in_bytes", "4000\n")
    assert capacity.memory() == 4000


def _long_text():
    cells = pa.DictionaryArray.from_arrays(np.zeros(50_000, "i4"), ["a" * 100_000])
    return bad_files.parquet({"a": cells}, store_schema=False)


def _long_delta_text():
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    return bad_files.parquet({"a": pa.repeat("a" * 5000, 10_000)}, **options)


BOMBS = {
    "packed.csv.gz": (lambda: gzip.compress(b"1,2,p\n" * 2_000_000, 1), "needs .* of memory"),
    "packed.npz": (
        lambda: bad_files.written(np.savez_compressed, x=np.zeros(60_000_000, "u1")),
        "needs 60.0 MB",
    ),
    "hollow.npz": (lambda: bad_files.written(np.savez, a=np.empty((10**15, 0))), "nothing in it"),
    "empty rows.csv": (lambda: b"a,b,y" + b",c" * 9999 + b"\n" * 10**5, "far fewer cells"),
    "nulls.parquet": (lambda: bad_files.parquet({"a": pa.nulls(200_000_000)}), "unpacks to more"),
    "text.parquet": (_long_text, "unpacks to more"),
    "delta.parquet": (_long_delta_text, "unpacks to more"),
    "corners.xlsx": (lambda: bad_files.xlsx(bad_files.ROWS, XFD1048576=1), "cells far below"),
    "far.xlsx": (lambda: bad_files.xlsx(bad_files.ROWS, BZ1048576=1), "cells far below"),
    "repeats.ods": (lambda: old_spreadsheets.ods([[1]], repeats=10**6), "is damaged"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_small_files_that_unpack_to_too_much(name, monkeypatch):
    if name.endswith((".xlsx", ".ods")):  # whose own limit must hold, whatever the memory
        monkeypatch.delenv("GRAPHAD_MEMORY")
    make, words = BOMBS[name]
    Path(name).write_bytes(make())
    with pytest.raises(ga.GraphadError, match=words):
        ga.load_data(ga.loads(bad_files.SPEC), name)


def test_gzip_may_unpack_only_so_far_whatever_the_memory(monkeypatch):
    monkeypatch.setattr(archives, "UNPACKED_BYTES", 1000)
    Path("rows.gz").write_bytes(gzip.compress(b"1,2,p\n" * 100_000))
    with pytest.raises(ga.GraphadError, match="unpacks to more than 100 times its size"):
        ga.load_data(ga.loads(bad_files.SPEC), "rows.gz")
