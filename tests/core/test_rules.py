"""Every primitive answers to every table of rules. `pytest -s -k listing` shows how."""

import importlib
import pkgutil

import pytest

import graphad
from graphad.ir.node import PRIMITIVES, TRANSPOSE, Primitive
from graphad.ir.rules import Family, Rules


def _tables():
    """Each with the file that defines it."""
    found = {}
    for module in pkgutil.walk_packages(graphad.__path__, "graphad."):
        if not module.name.endswith(("__main__", ".workbook")):
            module = importlib.import_module(module.name)
            for name, table in vars(module).items():
                if isinstance(table, Rules) and name in vars(module).get("__annotations__", ()):
                    found[table] = f"{name} in {module.__name__.replace('.', '/')}.py"
    return found


TABLES = _tables()


def answer(table, primitive):
    """None if it has none."""
    for key, word in ((primitive.name, "has"), (primitive.family, "inherits")):
        if key in table.entries:
            return "declines" if key in table.declined else word
    return None if table.meets(primitive) else "is not met"


def left_out(primitive):
    return [table for table in TABLES if not answer(table, primitive)]


@pytest.mark.parametrize("primitive", PRIMITIVES.values(), ids=repr)
def test_no_rule_is_left_out(primitive):
    lines = (
        f"  {TABLES[each]}: if it declines, {each.consequence}" for each in left_out(primitive)
    )
    message = "\n".join([f"Register a rule for {primitive}, or decline one, in:", *lines])
    assert not left_out(primitive), message


def test_what_moves_elements_is_linear():
    """Masking runs such a primitive on arrays of 0 and 1, to see which elements reach which."""
    moves = filter(Family.MOVE.has, PRIMITIVES.values())
    assert not [each for each in moves if not TRANSPOSE.has_rule(each)], "Choose Family.NONE."


def test_listing():
    for primitive in PRIMITIVES.values():
        print(f"\n{primitive} ({primitive.family.name.lower()})")
        for word in ("has", "inherits", "declines"):
            print(f"  {word}:", ", ".join(t.name for t in TABLES if answer(t, primitive) == word))
    named = {key for table in TABLES for key in table.entries if isinstance(key, str)}
    assert named <= PRIMITIVES.keys()


def test_a_new_primitive_inherits_nothing_by_accident(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "novel", None)  # so that it is removed afterwards
    novel = Primitive(lambda x: x, Family.NONE, "novel")
    lacking = {table.name for table in left_out(novel)}
    assert lacking >= {"NumPy", "jvp", "transpose", "batching", "planning", "sharding", "ONNX"}
    for table in left_out(novel):
        with pytest.raises(NotImplementedError, match="novel neither has nor declines"):
            table[novel]
