"""Noticing a launcher, joining its job, and dividing a host among its ranks."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Collection, Sequence
from typing import Any

from graphad.distributed.world import ALONE, World
from graphad.errors import GraphadError
from graphad.system import capacity

# Of MPICH and its kin, Open MPI, MVAPICH and srun. A batch script has SLURM_NTASKS too.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANKS = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_ALONE_HINT = "For a separate job on each, set GRAPHAD_MPI=0."


def _number(names: Sequence[str]) -> int | None:
    texts = (os.environ.get(name, "") for name in names)
    return next((int(text) for text in texts if text.isdecimal()), None)


def has_mpi_pool() -> bool:
    """Under `python -m mpi4py.futures`, one rank runs the script and the others wait for tasks."""
    own_words = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return any(word.removeprefix("-m") == "mpi4py.futures" for word in own_words)


def is_launched() -> bool:
    """Whether this is one of several processes that were started to work together."""
    if has_mpi_pool():
        return False
    chosen = os.environ.get("GRAPHAD_MPI", "").strip()
    if chosen not in ("", "0", "1"):
        raise GraphadError(f"GRAPHAD_MPI must be 0 or 1, not '{chosen}'")
    if chosen:
        return chosen == "1"
    size = _number(_SIZES)
    return "PMIX_RANK" in os.environ if size is None else size > 1


def is_first_on_host() -> bool:
    """As far as the launcher tells, without MPI."""
    return not _number(_LOCAL_RANKS)


def current_world() -> World:
    return _joined() if is_launched() else ALONE


@functools.cache
def _joined() -> World:
    size = _number(_SIZES)
    started = f"graphad was started as {size or 'several'} processes"
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise GraphadError(
            f"{started}, which needs mpi4py and an MPI library: {str(error).splitlines()[0]}",
            'Install it with `pip install mpi4py`, or `pip install ".[mpi]"` in a clone '
            f"of graphad. Where there is no MPI, add `pip install mpich`. {_ALONE_HINT}",
        ) from None
    if MPI.COMM_WORLD.Get_size() == 1:
        if (size or 1) == 1:
            return ALONE
        raise GraphadError(
            f"{started}, but {MPI.get_vendor()[0]}, which mpi4py loaded, sees only one",
            f"Use that library's own mpiexec, or give srun the --mpi that suits it. {_ALONE_HINT}",
        )
    host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    cores = host.allgather(capacity.cores())
    take_share_of_host(host.Get_rank(), cores)
    host.Free()

    from graphad.distributed.messages import MpiWorld

    world = MpiWorld(pkl5.Intracomm(MPI.COMM_WORLD.Dup()))  # which takes pickles above 2 GB
    sys.excepthook = functools.partial(_uncaught, world, sys.excepthook)
    return world


def take_share_of_host(index: int, cores: Sequence[Collection[int]]) -> None:
    """The threads and the GPU for one of a host's ranks, from the cores that each may use."""
    sharing = sum(not set(cores[index]).isdisjoint(each) for each in cores)
    threads = str(max(min(len(cores[index]) // sharing, _quota_of(cores)), 1))
    for name in ("GRAPHAD_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = os.environ.get(name) or threads

    from graphad.backends.cuda import device  # only now, as NumPy reads its threads once

    device.rank_on_host = index  # an MPI that knows CUDA has read CUDA_VISIBLE_DEVICES already


def _quota_of(cores: Sequence[Collection[int]]) -> int:
    """A rank's share of a container's limit."""
    is_limited = capacity.threads() < len(capacity.cores())
    return capacity.threads() // len(cores) if is_limited else sys.maxsize


def _uncaught(world: Any, show: Any, kind: type, error: BaseException, trace: Any) -> None:
    """An error of all ranks is shown once. One of this rank alone must not leave others waiting."""
    from mpi4py.run import set_abort_status

    if error is not world.shared_error:
        set_abort_status(error)
    if error is not world.shared_error or world.is_first:
        show(kind, error, trace)
