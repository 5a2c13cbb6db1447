"""A cache of bounded size."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from graphad.system import locks

_T = TypeVar("_T")


class Cache(Generic[_T]):
    """It forgets its oldest entry, so that ever-new keys do not grow memory."""

    def __init__(self, capacity: int) -> None:
        self._entries: dict[Hashable, _T] = {}
        self._capacity = capacity
        self._lock = locks.lock()
        self.get = self._entries.get

    def values(self) -> list[_T]:
        return list(self._entries.values())

    def add(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """The entry, which is made if there is none."""
        with self._lock:
            if key not in self._entries:
                entry = make()
                if len(self._entries) >= self._capacity:
                    del self._entries[next(iter(self._entries))]
                self._entries[key] = entry
            return self._entries[key]
