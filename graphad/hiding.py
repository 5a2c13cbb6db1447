"""Members that serve other modules of graphad, and that users are not promised."""

from typing import ClassVar


class Hiding:
    """Leaves the names in `_INTERNAL` out of `dir`, and so out of completion and the promises."""

    __slots__ = ()
    _INTERNAL: ClassVar[tuple[str, ...]] = ()

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in self._INTERNAL]
