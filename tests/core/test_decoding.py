"""Text comes back as it was saved, however little it looks like prose."""

import random

import pytest

from graphad.io.decoding import decoded

WESTERN = ["1.5", "-2e3", "x", "Höhe", "°C", "µm", "€", "±±§¶", "é", "# coding: cp1252", "***", '"']
OTHERS = ["猫", "σ²≤∑∂", "░▒▓█", "🐍", "Ã©", "цена", "\x1b[0m", "\N{NO-BREAK SPACE}"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_random_tables_come_back(encoding):
    rng = random.Random(0)
    is_unmarked = encoding.endswith("e")
    for _ in range(300):
        words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
        words, between = rng.sample(words, rng.randint(1, 4)), rng.choice(",;\t ")
        rows = [between.join(rng.choices(words, k=3)) for _ in range(rng.choice([1, 3, 200]))]
        text = "a,b,c\n" * is_unmarked + "\n".join(rows) + "\n"
        assert decoded(text.encode(encoding)) == text


def test_one_accent_far_down_decides():
    text = "a,b\n" + "1,2\n" * 50_000 + "é,3\n"
    assert decoded(text.encode()) == decoded(text.encode("cp1252")) == text
    assert decoded(b"") == ""
