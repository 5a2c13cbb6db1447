"""Mappings by path that also answer to the names that an imported file had."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphad.errors import GraphadError


class Aliased(dict[str, Any]):
    """Its keys are paths. An alias finds the same entry."""

    aliases: Mapping[str, str] = {}

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[self.aliases[key]]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self.aliases.get(key, key) if isinstance(key, str) else key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


def aliased(results: dict[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    if not aliases:
        return results
    results = Aliased(results)
    results.aliases = aliases
    return results


def by_path(data: Any, aliases: Mapping[str, str]) -> Any:
    """The data, with the path in place of each alias."""
    if not aliases or not hasattr(data, "keys") or aliases.keys().isdisjoint(data.keys()):
        return data
    keys = list(data.keys())
    for key in keys:
        if key in aliases and aliases[key] in keys:
            raise GraphadError(f"the data has both '{key}' and '{aliases[key]}', which are one")
    return {aliases.get(key, key): data[key] for key in keys}
