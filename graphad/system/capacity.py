"""The cores and the memory that this process can have. What cannot fit is refused, not killed."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from graphad.errors import GraphadError, Location

_SMALL = 1 << 24  # bytes, for which it is not worth asking the system
_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def cores() -> set[int]:
    """The numbers of those that it may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def threads() -> int:
    """How many can run at once: the cores, unless a container allows less time than they have."""
    quotas = [_text(level / "cpu.max").split() for level in _cgroups("")]
    names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas += [[_text(level / name).strip() for name in names] for level in _cgroups("cpu")]
    shares = (int(x[0]) / int(x[1]) for x in quotas if len(x) == 2 and x[0].isdecimal())
    return min([len(cores()), *map(math.ceil, shares)])


def fits(size: int) -> bool:
    return size <= _SMALL or size <= memory()


def require(size: int, what: str, hint: str, location: Location | None = None) -> None:
    """Refuses `what` if these bytes, which include what it holds already, cannot fit."""
    if not fits(size):
        raise shortage(size, what, hint, location)


def shortage(size: int, what: str, hint: str, location: Location | None = None) -> GraphadError:
    message = f"{what} needs {spelt(size)} of memory, and there is {spelt(memory())}"
    return GraphadError(message, hint, location)


def spelt(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, len(_UNITS) - 1)
    return f"{size / 1000**power:,.{min(power, 1)}f} {_UNITS[power]}"


def memory() -> int:
    """The bytes that this process holds or could still get."""
    if stated := os.environ.get("GRAPHAD_MEMORY", "").strip():
        with contextlib.suppress(ValueError):
            if 0 < float(stated) < math.inf:
                return round(float(stated) * 10**9)
        raise GraphadError(f"GRAPHAD_MEMORY must be a number of gigabytes, not '{stated}'")
    return min([*_of_machine(), *_of_cgroups(), *_of_process()], default=1 << 47)


def _of_machine() -> Iterator[int]:
    text = _text(_PROC / "meminfo") + _text(_PROC / "self/status")
    found = dict(re.findall(r"(?m)^(MemAvailable|SwapFree|RssAnon|VmSwap):\s*(\d+) kB", text))
    if "MemAvailable" in found:
        yield 1024 * sum(map(int, found.values()))
    elif sys.platform != "win32":
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders with a container's or a job's limits. Version 2 of cgroups has no controllers."""
    for names, group in re.findall(r"(?m)^\d+:([^:]*):/(.*)", _text(_PROC / "self/cgroup")):
        if controller in names.split(","):
            yield from (_CGROUPS / names / level for level in (Path(group), *Path(group).parents))


def _of_cgroups() -> Iterator[int]:
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        limits = (_text(level / name).strip() for level in _cgroups(controller))
        yield from (int(limit) for limit in limits if limit.isdecimal())


def _of_process() -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            yield limit


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def release_freed() -> None:
    """glibc keeps the memory of freed arrays for later ones, until it is asked for it."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
