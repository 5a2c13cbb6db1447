"""Runs that are killed, interrupted or out of disk, and then resumed."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import graphad as ga
from graphad.training import checkpoint, folder

ROOT = Path(__file__).parents[2]
SPEC = """
inputs: {x: [batch, 4], y: {shape: [batch], dtype: int}}
vertices:
  logits: dense(dropout(batchnorm(dense(x, 5)), 0.2), 2)
  error: cross_entropy(logits, y)
outputs: [logits]
loss: error
data: {file: data.csv, columns: {x: "*"}, standardize: [x], missing: mean}
train:
  optimizer: nadam(lr=warmup(cosine(0.1), 2), accumulate=2, clip_norm=1)
  epochs: 3
  batch: 8
  validation: 0.2
"""
# It resumes the run, saves at every step, and dies at a given call of the file system.
VICTIM = """
import os, signal, sys
import graphad as ga, graphad.training.folder as folder

folder._SECONDS_BETWEEN_SAVES, folder._SHARE_SPENT_SAVING = -1, -1e9
model = ga.load("spec.yaml", backend=sys.argv[1])
left = int(sys.argv[2])

def count(event, args):
    global left
    if event in ("open", "os.rename", "os.remove") and str(args[0]).startswith("run/"):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
ga.train(model, out="run", resume=True, progress=False, plot=False)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal(size=(31, 2))
    lines = [f"{a},{b if b < 1 else ''},{'uv'[int(a * b > 0)]},{'pq'[int(a > b)]}" for a, b in rows]
    Path("data.csv").write_text("\n".join(["a,b,c,y", *lines]))
    Path("spec.yaml").write_text(SPEC)


def train(out="run", backend="numpy", seed=0, **options):
    model = ga.load("spec.yaml", backend=backend, seed=seed)
    return ga.train(model, out=out, progress=False, plot=False, **options)


def assert_identical(out="run", other="whole"):
    for name in ("model", "best", "checkpoint"):
        found, expected = (
            safetensors.numpy.load_file(f"{d}/{name}.safetensors") for d in (out, other)
        )
        assert {k: v.tobytes() for k, v in found.items()} == {
            k: v.tobytes() for k, v in expected.items()
        }
    for name in ("metrics.jsonl", "model.safetensors", "best.safetensors"):
        assert Path(out, name).read_bytes() == Path(other, name).read_bytes()
    assert not list(Path(out).glob("*.part"))


def at_step(number, action):
    calls = iter(range(1, 10**6))
    return [ga.Hook(lambda *_: action() and None if next(calls) == number else None, match="error")]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(("backend", "moments"), [("numpy", [3, 5, 24, 35]), ("auto", [31])])
def test_a_run_killed_again_and_again_ends_bit_identical(backend, moments):
    train("whole", backend)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    for moment in moments:
        command = [sys.executable, "-c", VICTIM, backend, str(moment)]
        assert subprocess.run(command, env=environment).returncode == -signal.SIGKILL
    assert 0 < checkpoint.read(Path("run/checkpoint.safetensors")).steps < 9
    train(backend=backend, resume=True)
    assert_identical()


@pytest.mark.parametrize("step", [1, 3, 5, 9])
def test_ctrl_c_saves_the_step_that_it_interrupts(step):
    train("whole")
    with pytest.raises(KeyboardInterrupt):
        train(hooks=at_step(step, lambda: signal.raise_signal(signal.SIGINT)))
    assert checkpoint.read(Path("run/checkpoint.safetensors")).steps == step
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    train(resume=True)
    assert_identical()


def test_an_error_keeps_the_last_whole_epoch():
    train("whole")
    with pytest.raises(ZeroDivisionError):
        train(hooks=at_step(8, lambda: 1 / 0))
    assert checkpoint.read(Path("run/checkpoint.safetensors")).steps >= 6
    train(resume=True)
    assert_identical()


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    train("whole")
    with monkeypatch.context() as patch, pytest.raises(ga.GraphadError, match="No space left"):
        patch.setattr(folder, "_SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(folder, "_SHARE_SPENT_SAVING", -1e9)
        train(hooks=at_step(5, lambda: patch.setattr(os, "fsync", full)))
    assert checkpoint.read(Path("run/checkpoint.safetensors")).steps == 4
    train(resume=True)
    assert_identical()


def test_a_run_can_be_extended_and_remembers_what_it_was_given():
    options = {"optimizer": ga.optim.sgd(0.1, 0.9), "batch": 5}
    Path("data.csv").rename("other.csv")
    train("whole", data="other.csv", epochs=4, **options)
    first = train(None, data="other.csv", epochs=2, **options)
    assert len(train(None, resume=True).history) == 2
    assert train(None, resume=True, epochs=4).out == first.out
    assert_identical(first.out)


def test_resuming_a_finished_run_says_so(capsys):
    train(epochs=2)
    ga.train(ga.load("spec.yaml", backend="numpy"), out="run", resume=True, epochs=1, plot=False)
    assert "nothing was trained, since the run in 'run' has done 2 of 1" in capsys.readouterr().err


def test_a_spec_that_another_release_spelt_otherwise_is_the_same_graph(monkeypatch):
    train("whole")
    spelt = ga.Graph.to_yaml
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ga.Graph, "to_yaml", lambda graph: spelt(graph).replace(", ", ",  "))
        train(hooks=at_step(2, lambda: signal.raise_signal(signal.SIGINT)))
    train(resume=True)
    assert_identical()


def test_resuming_refuses_another_run():
    train(epochs=1)
    saved = Path("run/checkpoint.safetensors").read_bytes()
    Path("other.csv").write_text(Path("data.csv").read_text().replace("0.1", "0.2"))
    for options, message in [
        ({"seed": 1}, "the seed was 0"),
        ({"batch": 4}, "batch was 8, and is now 4"),
        ({"optimizer": ga.optim.sgd()}, "optimizer was nadam"),
        ({"data": "other.csv"}, "the data has changed"),
    ]:
        with pytest.raises(ga.GraphadError, match=message):
            train(resume=True, **options)
    Path("spec.yaml").write_text(SPEC.replace("0.2), 2", "0.3), 2"))
    with pytest.raises(ga.GraphadError, match="the graph has changed"):
        train(resume=True)
    assert Path("run/checkpoint.safetensors").read_bytes() == saved
    Path("spec.yaml").write_text(SPEC.replace("cosine(0.1)", "0.01"))
    with pytest.warns(ga.GraphadWarning, match=r"goes on with lr=warmup\(lr=0.01"):
        train(resume=True, epochs=2)


def test_checkpoints_of_a_later_format_or_damaged_ones_are_refused():
    file = train(epochs=1).out / "checkpoint.safetensors"
    content = file.read_bytes()
    with pytest.raises(ga.GraphadError, match="checkpoint, not a model"):
        ga.load(file)
    file.write_bytes(content.replace(b'"graphad.format":"1"', b'"graphad.format":"2"'))
    with pytest.raises(ga.GraphadError, match="checkpoint format 2"):
        train(resume=True)
    file.write_bytes(content[:-10])
    with pytest.raises(ga.GraphadError, match="is damaged"):
        train(resume=True)
    file.unlink()
    with pytest.raises(ga.GraphadError, match="no checkpoint to resume"):
        train(resume=True)


def test_two_runs_never_share_a_folder():
    with pytest.raises(ga.GraphadError, match="another run is training"):
        train(hooks=at_step(2, lambda: train(overwrite=True)))
