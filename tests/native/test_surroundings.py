"""Native code among signals, forks, damaged caches and ever-new shapes."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphad as ga
from benchmarks.workloads import seeded_data, spec_file
from graphad.backends import auto
from graphad.backends.native import cache, jit, memory

ROOT = Path(__file__).parent.parent.parent
GRADIENT = """
import numpy as np, graphad as ga
x = ga.input("x", [300, 200])
model = ga.Model(ga.Graph(loss=ga.sum(ga.tanh(ga.dense(x, 100)), name="y")), backend="native")
def gradient():
    return model.value_and_grad({"x": np.ones((300, 200))})[1]["y.bias"].sum()
print(gradient(), flush=True)
"""


def started(script, **variables):
    environment = {**os.environ, "GRAPHAD_THREADS": "2", **variables}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, env=environment, **pipes)


def printed(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.split()


def test_a_cache_that_is_shared_damaged_or_unwritable_only_costs_time(tmp_path):
    racing = [started(GRADIENT, GRAPHAD_CACHE=str(tmp_path)) for _ in range(3)]
    answers = [printed(process) for process in racing]
    files = sorted(tmp_path.iterdir())
    assert len(files) > 6
    files[0].write_bytes(b"")
    files[1].write_bytes(files[2].read_bytes())
    files[2].write_bytes(files[2].read_bytes()[:-9] + b"something")
    os.truncate(files[3], 1 << 40)  # which is sparse
    for file in files[4:7]:
        file.unlink()
    files[4].mkdir()
    os.mkfifo(files[5])
    (tmp_path / "notes.txt").write_text("somebody's own")
    files[6].symlink_to(tmp_path / "notes.txt")
    for folder in (tmp_path, files[0] / "below a file"):
        answers.append(printed(started(GRADIENT, GRAPHAD_CACHE=str(folder))))
    assert answers == answers[:1] * 5
    assert (tmp_path / "notes.txt").read_text() == "somebody's own"


def test_the_disk_cache_is_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHAD_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_FILES", 40)
    for number in range(1000):
        cache.write(f"k{number * 37:06x}", b"code")
    assert len(list(tmp_path.iterdir())) < 200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_goes_on_with_old_plans_and_new_ones():
    forking = """
import os
if not os.fork():
    print(gradient(), flush=True)
    model = ga.Model(model.graph, backend="native")
    print(gradient(), flush=True)
    os._exit(0)
os.wait()
print(gradient())
"""
    answers = printed(started(GRADIENT + forking))
    assert answers == answers[:1] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_fork_while_another_thread_plans():
    forking = """
import gc, os, signal, threading
from graphad.model import jit
inside, forked, trace = threading.Event(), threading.Event(), jit.trace

def held_up(*args, **options):
    jit.trace = trace
    inside.set()
    forked.wait()
    return trace(*args, **options)

jit.trace, model = held_up, ga.Model(model.graph, backend="native")
threading.Thread(target=gradient).start()
inside.wait()
if not os.fork():
    signal.alarm(60)
    print(gradient() * gc.isenabled(), flush=True)
    os._exit(0)
forked.set()
os.wait()
"""
    first, *child = printed(started(GRADIENT + forking))
    assert child == [first]


def test_a_caller_that_sleeps_is_woken():
    """With more threads than cores, workers lose theirs in the middle of a chunk."""
    crowded = "for _ in range(1500): found = gradient()\nprint(found)"
    first, last = printed(started(GRADIENT + crowded, GRAPHAD_THREADS="24"))
    assert first == last


def test_a_large_result_that_outlives_the_interpreter_is_quiet():
    script = """
import torch, graphad as ga
model = ga.Model(ga.Graph([ga.exp(ga.input("x", [10**6]), name="y")]), backend="native")
torch.kept = kept = model.run({"x": torch.ones(10**6)})
"""
    assert started(script).communicate(timeout=120) == ("", "")


def test_without_llvmlite_and_pygraphviz_the_rest_works():
    script = """
import sys
sys.modules["llvmlite"] = sys.modules["pygraphviz"] = None
import graphad as ga
model = ga.loads("params: {w: 3}\\nvertices: {y: w * w}\\nloss: y")
print(ga.Trainer(model, ga.optim.sgd(0.1)).step())
for call in (ga.draw(model)._repr_svg_, ga.Model(model.graph, backend="native").run):
    try:
        call()
    except ga.GraphadError as error:
        print(error.message.split("needs ")[1].split(",")[0])
"""
    assert printed(started(script)) == ["9.0", "pygraphviz", "llvmlite"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal")
def test_ctrl_c_ends_a_call_that_would_never_end_and_the_model_stays_usable():
    endless = """
import signal, numpy as np, graphad as ga
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
rate = ga.input("rate", [])
z = ga.fixed_point(lambda z: 1 - rate * z, np.zeros(50_000), max_steps=10**14, name="z")
model = ga.Model(ga.Graph([z]), backend="native")
model.run({"rate": 0})
try:
    print("ready", flush=True)
    model.run({"rate": 1})
except KeyboardInterrupt:
    print(model.run({"rate": 0})["z"].sum())
"""
    process = started(endless)
    assert process.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    assert printed(process) == ["50000.0"]


def test_auto_warns_once_and_uses_numpy_where_native_code_cannot_run(monkeypatch):
    def forbidden():
        raise OSError("no executable memory")

    monkeypatch.setattr(jit, "host", forbidden)
    auto._settled.cache_clear()
    try:
        with pytest.warns(ga.GraphadWarning, match="uses NumPy: no executable memory") as caught:
            models = [ga.loads("params: {w: 3}\nvertices: {y: w * w}\nloss: y") for _ in range(2)]
            assert [model.value_and_grad()[1]["w"] for model in models * 3] == [6] * 6
        assert len(caught) == 1
    finally:
        auto._settled.cache_clear()


def test_large_results_are_never_overwritten_while_any_view_of_them_lives():
    x = ga.input("x", [400, 300])
    model = ga.Model(ga.Graph([(2 * x).named("y")]), backend="native")
    kept = [model.run({"x": np.full(x.shape, i)})["y"][3:5].T for i in range(4)]
    buffer = memoryview(model.run({"x": np.full(x.shape, 4)})["y"])
    for _ in range(4):
        model.run({"x": np.full(x.shape, -1)})
    assert [each.mean() for each in (*kept, np.asarray(buffer))] == [0, 2, 4, 6, 8]


def test_new_shapes_compile_ever_less_and_memory_goes_with_the_model():
    gc.collect()
    before = max(memory._appetites.values(), default=0)
    model, counts = ga.load(spec_file("mlp_wide"), backend="native"), []
    for batch in range(300, 348):
        model.value_and_grad(seeded_data("mlp_wide", model.graph, batch))
        counts.append(len(jit._loaded))
        assert sum(map(len, memory._idle.values())) <= max(before, 20e6)
    assert counts[-1] == counts[-16]
    del model
    gc.collect()
    assert sum(map(len, memory._idle.values())) <= before


def test_an_edited_model_inherits_the_arena_and_takes_it_along(monkeypatch):
    gc.collect()
    for name in ("_idle", "_appetites", "_reservations"):
        monkeypatch.setattr(memory, name, {})
    model = ga.load(spec_file("fork_cnn"), backend="native")
    model.run(seeded_data("fork_cnn", model.graph, 8))
    blocks = set(memory._idle)
    model = ga.edit.resize(model, "v4b3", 264)
    gc.collect()
    assert blocks and set(memory._idle) == blocks
    del model
    gc.collect()
    assert not memory._idle


def test_the_profile_accounts_for_each_layer_in_each_pass():
    model = ga.load(spec_file("mlp_wide"))
    found = ga.profile(model, seeded_data("mlp_wide", model.graph, 3), batch=16, repeats=1)
    costs = {(cost.vertex, cost.pass_): cost for cost in found.costs}
    for which in ("forward", "backward"):
        assert costs["hidden", which].flops == pytest.approx(2 * 16 * 784 * 1024, rel=0.01)
    assert costs["hidden", "backward"].bytes >= 4 * 784 * 1024
    assert min(found.seconds, found.peak_flops) > 0
    assert "hidden" in str(found)
