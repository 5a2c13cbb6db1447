"""Arrays that live on the GPU, and that the rest of graphad sees as NumPy arrays.

Asking for one lends the host's copy, brought up to date. While anybody holds that array or a view
of it, it is uploaded before each call and downloaded after each update, so it behaves as on the
CPU. Once it is dropped, the copying stops.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from graphad.backends.cuda.device import Device, current
from graphad.ir.node import Array


class _Loan:
    """The base of a lent array. As it is no array itself, views keep the lent one alive."""

    def __init__(self, mirror: Mirror, host: Array) -> None:
        self.mirror, self.__array_interface__ = mirror, host.__array_interface__


class Mirror:
    def __init__(self, device: Device, host: Array) -> None:
        self._device, self._host = device, host
        self._memory: Any = None
        self._lent: weakref.ref[Array] | None = None
        self._host_is_behind, self._device_is_behind = False, True

    def lend(self) -> Array:
        with self._device.turn():
            self._catch_up()
            self._device_is_behind = True
            array = self._lent() if self._lent else None
            if array is None:
                array = np.asarray(_Loan(self, self._host))
                self._lent = weakref.ref(array)
            return array

    def address(self) -> int:
        """Where the current values are, for work that joins the stream from now on."""
        if self._device_is_behind:
            if self._memory is None:
                self._memory = self._device.allocate(self._host.nbytes)
            is_lent = self._is_lent()
            self._device.upload(self._memory.ptr, self._host)
            self._device_is_behind = is_lent
        address: int = self._memory.ptr
        return address

    def changed(self) -> None:
        """A program may have updated the GPU's copy."""
        self._host_is_behind, self._device_is_behind = True, self._is_lent()
        if self._device_is_behind:
            self._catch_up()

    def _is_lent(self) -> bool:
        return self._lent is not None and self._lent() is not None

    def _catch_up(self) -> None:
        if self._host_is_behind:
            self._device.download(self._host, self._memory.ptr)
            self._device.wait()
            self._host_is_behind = False


def behind(array: Array) -> Any:
    """The mirror that lent an array, or else the array."""
    base: object = array.base
    return base.mirror if isinstance(base, _Loan) else array


class Mirrors(MutableMapping[Any, Array]):
    """Takes over the arrays that it is given. Those in `on_host` travel with each call instead."""

    def __init__(self, arrays: Mapping[Any, Array], on_host: Collection[Any]) -> None:
        self._device, self._on_host = current(), on_host
        self._entries: dict[Any, Mirror | Array] = {}
        self.update(arrays)

    def __getitem__(self, key: Any) -> Array:
        entry = self._entries[key]
        return entry.lend() if isinstance(entry, Mirror) else entry

    def __setitem__(self, key: Any, array: Array) -> None:
        is_plain = key in self._on_host
        self._entries[key] = (
            array if is_plain else Mirror(self._device, np.asarray(array, order="C"))
        )

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model's `params` is on the host."""
        return dict, (dict(self),)
