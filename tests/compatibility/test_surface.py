"""What a release offered stays, and what is offered is in the manual."""

import re

import pytest

import graphad as ga
from tools import surface

PROMISED = surface.SNAPSHOT.read_text().splitlines()


def test_every_promise_is_kept():
    assert surface.broken(PROMISED, surface.current()) == []


def test_nothing_is_offered_by_accident():
    assert surface.current() == PROMISED, "Hide what is new, or promise it with `make reference`."


def test_the_manual_names_all_of_it():
    manual = " ".join(page.read_text() for page in (surface.ROOT / "docs").glob("*.md"))
    code = re.findall(r"```.*?```|`[^`]*`", manual, re.DOTALL)
    known = set(re.findall(r"[\w-]+", " ".join(code)))
    # Defaults, the classes that users never name, and the words that only sort the lines.
    spare = r"=(\(.*?\)|[^,\n]*)|^[A-Z]\w+\.|^(optimiser option|variable|spec) | VALUE$"
    names = re.sub(spare, "", "\n".join(PROMISED), flags=re.MULTILINE)
    assert " ".join(sorted(set(re.findall(r"[\w-]+", names)) - known)) == ""


@pytest.mark.parametrize(
    ("offered", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=3, *, e=4, c=2)", True),
        ("f(a=0, b=1, c=2)", True),
        ("f(b=1, a=0, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=2, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("g(a, b=1, *, c=2)", False),
        ("f", False),
    ],
)
def test_a_call_may_only_gain_optional_arguments(offered, is_kept):
    assert (not surface.broken(["f(a, b=1, *, c=2)"], [offered])) == is_kept


def test_a_break_needs_its_upgrade_step_in_the_newest_changes():
    lines = ["Model.run(data)", "variable GRAPHAD_OLD", "graphad run --out VALUE", "spec fit.level"]
    changelog = "# Changes\n## New\n`model.run`, `--out`, level\n## Older\n`GRAPHAD_OLD`"
    assert surface.unexplained(lines, changelog) == ["variable GRAPHAD_OLD", "spec fit.level"]


def test_completion_shows_only_what_is_promised():
    x = ga.input("x", [2])
    for value in (x, ga.Graph([x]), ga.optim.adam(), ga.optim.cosine(1), ga.hooks.record()):
        prefix = f"{type(value).__name__}."
        members = {re.split("[.(]", line)[1] for line in PROMISED if line.startswith(prefix)}
        assert {name for name in dir(value) if name[0] != "_"} == members
