"""Real jobs on this machine."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from graphad.training import checkpoint
from tests.distributed.runs import assert_same_run, write_project

ROOT = Path(__file__).parent.parent.parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
IS_MISSING = not (MPIEXEC and importlib.util.find_spec("mpi4py"))
pytestmark = [
    pytest.mark.mpi,
    pytest.mark.skipif(
        IS_MISSING and not os.environ.get("GRAPHAD_NEEDS_MPI"),
        reason="needs mpiexec: pip install mpi4py mpich",
    ),
]
TRAIN = ["-m", "graphad", "train", "net.yaml", "--json"]
ON_NUMPY = [*TRAIN, "--backend", "numpy"]

# Has the last rank do something at the start of its sixth step.
PLUGIN = """
import os, signal
from graphad.training import folder, trainer

folder._SECONDS_BETWEEN_SAVES, folder._SHARE_SPENT_SAVING = 0, 1e9
step = trainer.Trainer.step

def troubled(self, *args, **options):
    if self.steps == 5 and self._world.rank == self._world.size - 1:
        {}
    return step(self, *args, **options)

trainer.Trainer.step = troubled
"""


def launched(folder, ranks, *arguments):
    """With `ranks` 0, there is no launcher."""
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *arguments]
    # A job that hangs is ended by its launcher, which leaves no rank behind.
    variables = os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "60"}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def succeeded(*job):
    done = launched(*job)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def troubled(folder, ranks, action, *arguments):
    (folder / "trouble.py").write_text(PLUGIN.format(action))
    return launched(folder, ranks, *ON_NUMPY, "--plugin", "trouble.py", *arguments)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"))
    (folder / "alone.py").write_text(
        "import atexit, sys\natexit.register(lambda: print('mpi4py' in sys.modules))"
    )
    assert succeeded(folder, 0, *ON_NUMPY, "--out=one", "--plugin=alone.py").endswith("False\n")
    return folder


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_train_the_model_that_one_process_does(project, ranks):
    printed = succeeded(project, ranks, *TRAIN, "--backend=native", f"--out=on{ranks}")
    assert json.loads(printed)["epoch"] == 4  # one object, from one rank
    assert_same_run(project / f"on{ranks}", project / "one")


def test_a_killed_job_resumes_on_another_number_of_ranks(project):
    done = troubled(project, 3, "os.kill(os.getpid(), signal.SIGKILL)", "--out=killed")
    assert done.returncode != 0
    assert checkpoint.read(project / "killed/checkpoint.safetensors").steps in (4, 5)
    succeeded(project, 2, *ON_NUMPY, "--out=killed", "--resume")
    assert_same_run(project / "killed", project / "one")


def test_a_signal_to_one_rank_saves_the_step_for_one_process_to_resume(project):
    done = troubled(project, 2, f"signal.raise_signal({signal.SIGINT})", "--out=stopped")
    assert (done.returncode, done.stderr.count("can be resumed")) == (130, 1), done.stderr
    assert checkpoint.read(project / "stopped/checkpoint.safetensors").steps == 6
    succeeded(project, 0, *ON_NUMPY, "--out=stopped", "--resume")
    assert_same_run(project / "stopped", project / "one")


def test_an_error_on_one_rank_is_one_message(project):
    done = troubled(project, 2, "open('absent.bin')", "--out=failed")
    assert done.returncode == 2
    assert done.stderr.count("absent.bin") == 1 and "Traceback" not in done.stderr
    assert "on rank 1" in done.stderr
    assert checkpoint.read(project / "failed/checkpoint.safetensors").steps >= 4


def test_another_version_is_caught_before_the_first_step(project):
    (project / "newer.py").write_text("import graphad\ngraphad.__version__ = '99'")
    second = [":", "-n", "1", sys.executable, *ON_NUMPY, "--plugin=newer.py"]
    done = launched(project, 1, *ON_NUMPY, *second)
    assert done.returncode == 2
    assert done.stderr.count("differ in the version of graphad (99 and") == 1
    assert not (project / "runs").exists()


def test_without_mpi4py_nothing_trains(project):
    script = "import sys; sys.modules['mpi4py'] = None; from graphad.cli import main; main()"
    done = launched(project, 2, "-c", script, "train", "net.yaml")
    assert (done.returncode, done.stderr.count("needs mpi4py")) == (2, 1), done.stderr
    assert not (project / "runs").exists()


def test_a_script_that_fails_on_one_rank_does_not_leave_the_others_waiting(project):
    script = """
import os, graphad as ga
model = ga.load("net.yaml", backend="numpy")
ga.train(model, out="script", plot=False)
assert os.environ["PMI_RANK"] == "0", "only here"
ga.train(model, out="script", plot=False, overwrite=True)
"""
    done = launched(project, 2, "-c", script)
    assert done.returncode == 1 and "AssertionError: only here" in done.stderr
    assert_same_run(project / "script", project / "one")


def test_a_search_finds_what_a_local_one_does(project):
    search = ["-m", "graphad", "search", "net.yaml", "--backend=numpy", "--json"]
    search += ["--population=4", "--generations=2"]
    local = json.loads(succeeded(project, 0, *search, "--out=local", "--workers=1"))
    spread = json.loads(succeeded(project, 3, *search, "--out=spread"))
    assert spread == local | {"out": "spread"} and local["candidates"] > 4 > local["failed"]
    for name in ("candidates.jsonl", "best.safetensors", "search.safetensors"):
        assert (project / "spread" / name).read_bytes() == (project / "local" / name).read_bytes()


def test_a_search_under_mpi4py_futures_uses_its_pool(project):
    search = ["-m", "graphad", "search", "net.yaml", "--backend=numpy", "--json"]
    search += ["--population=3", "--generations=1"]
    local = json.loads(succeeded(project, 0, *search, "--out=alone", "--workers=1"))
    pooled = json.loads(succeeded(project, 2, "-m", "mpi4py.futures", *search, "--out=pooled"))
    assert pooled == local | {"out": "pooled"}
