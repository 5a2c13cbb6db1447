"""Starting a worker with empty caches, and talking to it within a time limit."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from graphad.system import capacity


class EngineFailure(Exception):
    """The arguments are a word for the table, and the details."""


def cores():
    return len(capacity.cores())


def _environment(caches, on_gpu):
    """Every library gets as many threads as there are cores, and keeps its files in `caches`."""
    threads = ("GRAPHAD_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    return {
        **inherited,
        **dict.fromkeys(threads, str(cores())),
        "GRAPHAD_CACHE": str(caches / "graphad"),
        "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
        "TMPDIR": str(caches),  # where torch.compile keeps precompiled headers
        "JAX_PLATFORMS": "cuda" if on_gpu else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the engines share one card
        "GRAPHAD_TF32": "0",
    }


class Worker:
    """Runs `benchmarks.worker`. A second one for the same engine and folder finds warm caches."""

    def __init__(self, engine, folder, time_limit, on_gpu=False):
        caches = folder / f"{engine}-caches"
        caches.mkdir(exist_ok=True)
        self._time_limit, self._log = time_limit, folder / f"{engine}.log"
        self.started = time.time()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", engine, folder],
                cwd=Path(__file__).parent.parent,
                env=_environment(caches, on_gpu),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                process_group=0,  # so that the compilers that it starts end with it
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def ask(self, **request):
        with contextlib.suppress(BrokenPipeError):  # `answer` says why
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        return self.answer()

    def answer(self):
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._process.stdout], [], [], self._time_limit)[0]:
                self.stop()
                raise EngineFailure("too slow", f"no answer within {self._time_limit:g} s")
            if not (part := self._process.stdout.read(1 << 20)):
                self.stop()
                raise EngineFailure("failed", self._last_error())
            line += part
        return json.loads(line)

    def stop(self):
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError), self._process:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _last_error(self):
        lines = self._log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
        return (errors or lines or [f"exit status {self._process.returncode}"])[-1].strip()[:200]
