"""Blueprints on disk, beside the kernels that they call. A miss of any kind only costs time."""

from __future__ import annotations

import functools
import hashlib
import pickle
from pathlib import Path
from typing import TYPE_CHECKING

import graphad
from graphad.backends.native import cache
from graphad.ir import sizes
from graphad.ir.digests import digest
from graphad.ir.function import every_node
from graphad.ir.primitives.assertions import require
from graphad.ir.program import Program
from graphad.ir.rules import Family

if TYPE_CHECKING:
    from graphad.backends.native.blueprint import Blueprint

_NODES = range(200, 50_000)  # fewer are planned at once, and more take long even to hash
_MOST_BYTES = 1 << 22


def calls_python(program: Program) -> bool:
    """Other than to raise an error."""
    nodes = every_node(program.function)
    return any(node.prim.family is Family.OPAQUE and node.prim is not require for node in nodes)


@functools.lru_cache(maxsize=1)
def _digest(program: Program) -> str:
    is_kept = len(program.function.nodes) in _NODES and not calls_python(program)
    return digest(program) if is_kept else ""


def name_of(program: Program) -> str:
    """Empty for a program whose plan is not kept."""
    if not (own := _digest(program)):
        return ""
    guards = sizes.current_guards()
    # Programs may agree for the example only, and a plan keeps the guards of its own.
    assumed = guards and (guards.example, sorted(map(str, guards.margins)))
    identity = f"{_planners()} {own} {assumed}"
    return f"p{hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()}"


@functools.cache
def _planners() -> str:
    folders = (Path(graphad.__path__[0], package) for package in ("backends", "ir", "ops"))
    return cache.source_hash(file for folder in folders for file in sorted(folder.rglob("*.py")))


def exists(program: Program) -> bool:
    return bool(name := name_of(program)) and cache.has(name)


def load(name: str, machine: str) -> Blueprint | None:
    """The folder holds machine code too, so a pickle from it needs no more trust."""
    written_on, _, content = (cache.read(name) or b"").partition(b"\n")
    try:
        return pickle.loads(content) if written_on == machine.encode() else None
    except FileNotFoundError:  # one of its kernels
        return None


def save(name: str, machine: str, blueprint: Blueprint) -> None:
    if len(content := pickle.dumps(blueprint)) <= _MOST_BYTES:
        cache.write(name, f"{machine}\n".encode() + content)
