"""Ranks as threads, on a stand-in for the few calls that graphad makes to mpi4py."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from graphad.distributed.messages import MpiWorld

_DONE = SimpleNamespace(Test=lambda: True)


class Comm:
    def __init__(self, rank, barrier, posts):
        self.rank, self.barrier, self.posts = rank, barrier, posts
        self.calls = []  # the name and the count of elements

    def Get_rank(self):
        return self.rank

    def Get_size(self):
        return len(self.posts)

    def _exchanged(self, name, value):
        self.calls.append((name, getattr(value, "size", 0)))
        self.posts[self.rank] = name, value
        self.barrier.wait()
        names, values = zip(*copy.deepcopy(self.posts), strict=True)
        self.barrier.wait()
        assert set(names) == {name}, "a real job would hang"
        return values

    def allgather(self, value):
        return self._exchanged("allgather", value)

    def bcast(self, value):
        return self._exchanged("bcast", value)[0]

    def Iallreduce(self, own, total):
        total[...] = np.sum(self._exchanged("Iallreduce", own), 0)
        return _DONE

    def Iallgatherv(self, own, message):
        whole, sizes = message
        parts = self._exchanged("Iallgatherv", own)
        assert [part.size for part in parts] == sizes
        whole[...] = np.concatenate(parts)
        return _DONE


def on_ranks(count, function):
    """For each rank, what `function(world)` gives or raises."""
    barrier, posts = threading.Barrier(count, timeout=60), [None] * count
    with ThreadPoolExecutor(count) as pool:
        worlds = [MpiWorld(Comm(rank, barrier, posts)) for rank in range(count)]
        futures = [pool.submit(function, world) for world in worlds]
        return [future.exception() or future.result() for future in futures]


def results_on_ranks(count, function):
    found = on_ranks(count, function)
    for each in found:
        if isinstance(each, BaseException):
            raise each
    return found
