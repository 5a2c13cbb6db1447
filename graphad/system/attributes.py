"""Mixins for public classes: internal members hidden from `dir`, and read-only attributes."""

from typing import ClassVar

from graphad.errors import GraphadError


class Hiding:
    """Leaves the names in `_INTERNAL` out of `dir`, and so out of completion and the public API."""

    __slots__ = ()
    _INTERNAL: ClassVar[tuple[str, ...]] = ()

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in self._INTERNAL]


class Fixed:
    """Refuses a public attribute that nothing would read. `_SETTABLE` lists the others."""

    __slots__ = ()
    _SETTABLE: ClassVar[tuple[str, ...]] = ()
    _REMEDY: ClassVar[str] = ""

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name not in self._SETTABLE:
            raise FixedError(f"'{name}' cannot be set on a {type(self).__name__}", self._REMEDY)
        object.__setattr__(self, name, value)


class FixedError(GraphadError, AttributeError):
    """An `AttributeError` too, as a property without a setter gives."""
