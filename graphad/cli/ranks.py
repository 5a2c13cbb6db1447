"""Under an MPI launcher, only the first rank prints."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphad.distributed import launch
from graphad.errors import GraphadError

SHARED_COMMANDS = ("train", "search")
_SECONDS_TO_PRINT = 1.0


@contextmanager
def first_rank_prints() -> Iterator[None]:
    """The first rank prints the results, or the error of any rank."""
    try:
        world = launch.current_world()
    except GraphadError:
        if not launch.is_first_on_host():
            _silence_output()
            time.sleep(_SECONDS_TO_PRINT)  # some launchers kill all ranks when one exits
        raise
    if not world.is_first:
        _silence_output()
    with world.together():
        yield


def _silence_output() -> None:
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (until the process ends)
