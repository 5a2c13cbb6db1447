"""The public surface, a line for each name, and whether a change keeps its promises.

`make reference` adds what is new to the snapshot. It changes or drops a line only if the newest
section of `CHANGELOG.md`, where the upgrade step belongs, has that line's name in backticks.
"""

import ast
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import click

import graphad as ga
from graphad import cli
from graphad.optim.optimizer import Options

ROOT = Path(__file__).parent.parent
SNAPSHOT = ROOT / "tests" / "compatibility" / "surface.txt"

# Users get these from functions and never make them, so only their members are public.
GIVEN = {
    "graph.vertex": ["Vertex"],
    "errors": ["Location"],
    "model.objective": ["Objective"],
    "debug.gradcheck.check": ["GradientCheck", "Entry"],
    "debug.profiling": ["Profile", "Cost"],
    "training.run": ["Run"],
    "optim.optimizer": ["Optimizer", "Group"],
    "optim.schedules": ["Schedule"],
    "fitting.result": ["Fit"],
    "interop.functions": ["Function"],
    "sampling.result": ["Posterior"],
    "debug.diagnosis.findings": ["Diagnosis", "Finding"],
    "debug.diagnosis.figures": ["Figures"],
    "debug.hooks.recording": ["Recording"],
    "debug.hooks.statistics": ["Statistics"],
    "searching.run": ["Search"],
    "viz.picture": ["Picture"],
}


def _call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _members(kind):
    own = [each for each in kind.__mro__ if each.__module__.startswith("graphad")]
    declared = {name for each in own for name in (*vars(each), *inspect.get_annotations(each))}
    for name in sorted(declared.difference(getattr(kind, "_INTERNAL", ()))):
        if not name.startswith("_"):
            member, path = getattr(kind, name, None), f"{kind.__name__}.{name}"
            yield _call(path, member) if inspect.isfunction(member) else path


def _python():
    given = [
        getattr(importlib.import_module(f"graphad.{module}"), name)
        for module, names in GIVEN.items()
        for name in names
    ]
    for module in (ga, *(getattr(ga, name) for name in ga._MODULES)):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_class = inspect.isclass(value)
            is_made = is_class and value not in given and not issubclass(value, Exception)
            yield _call(path, value) if is_made or inspect.isfunction(value) else path
            yield from _members(value) if is_class and value not in given else ()
    for kind in given:
        yield from _members(kind)
    yield from (f"optimiser option {name}" for name in Options.__annotations__)


def _command_line():
    context = click.Context(cli.main)
    for name in cli.main.list_commands(context):
        command = cli.main.get_command(context, name)
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join(["graphad", name, *(each.make_metavar(context) for each in arguments)])
        options = [each for each in command.params if each not in arguments]
        for option in sorted(options, key=lambda each: each.opts):
            values = [""] if option.is_flag else getattr(option.type, "choices", ["VALUE"])
            for flag in (*option.opts, *option.secondary_opts):
                yield from (f"graphad {name} {flag} {value}".strip() for value in values)


def _spec_keys(schema, path=""):
    """Keys and choices, from the schema that the loader's tables give."""
    for key, inner in schema.get("properties", {}).items():
        yield f"spec {path}{key}"
        yield from _spec_keys(inner, f"{path}{key}.")
    yield from (f"spec {path[:-1]}: {choice}" for choice in schema.get("enum", ()))
    if isinstance(entry := schema.get("additionalProperties"), dict):
        yield from _spec_keys(entry, f"{path}*.")
    for alternative in schema.get("anyOf", ()):
        yield from _spec_keys(alternative, path)


def _variables():
    text = "".join(file.read_text() for file in (ROOT / "graphad").rglob("*.py"))
    return [f"variable {name}" for name in sorted(set(re.findall(r"\bGRAPHAD_\w+", text)))]


def current():
    keys = dict.fromkeys(_spec_keys(json.loads((ROOT / "dsl" / "schema.json").read_text())))
    return [*_python(), *_command_line(), *keys, *_variables()]


def _parameters(line):
    """Those that have a place, in order; and by name, each default or else None."""
    arguments = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    placed = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    defaults = [None] * (len(placed) - len(arguments.defaults)) + arguments.defaults
    names = [*placed, *(each.arg for each in arguments.kwonlyargs)]
    values = [each and ast.unparse(each) for each in (*defaults, *arguments.kw_defaults)]
    rest = {"*": arguments.vararg, "**": arguments.kwarg}
    return placed, dict(zip(names, values, strict=True)) | {k: "" for k in rest if rest[k]}


def _keeps(old, new):
    """A call may only gain arguments that have defaults, behind those that it had."""
    if "(" not in old or "(" not in new:
        return old == new
    (placed, defaults), (new_placed, new_defaults) = _parameters(old), _parameters(new)
    is_in_place = new_placed == placed if "*" in defaults else new_placed[: len(placed)] == placed
    is_kept = all(k in new_defaults and v in (None, new_defaults[k]) for k, v in defaults.items())
    return (
        is_in_place
        and is_kept
        and all(new_defaults[k] is not None for k in new_defaults.keys() - defaults)
    )


def broken(promised, offered):
    by_name = {line.partition("(")[0]: line for line in offered}
    return [line for line in promised if not _keeps(line, by_name.get(line.partition("(")[0], ""))]


def _name(line):
    return re.split(r"[ .]", line.partition("(")[0].removesuffix(" VALUE"))[-1]


def unexplained(lines, changelog):
    newest = ("\n" + changelog).split("\n## ")[1]
    named = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`]*`", newest))))
    return [line for line in lines if _name(line) not in named]


if __name__ == "__main__":
    lines = current()
    lost = broken(SNAPSHOT.read_text().splitlines(), lines)
    if lost := unexplained(lost, (ROOT / "CHANGELOG.md").read_text()):
        reason = "Programs may rely on these. Keep them, or give the upgrade step in CHANGELOG.md:"
        sys.exit("\n  ".join([reason, *lost]))
    SNAPSHOT.write_text("\n".join(lines) + "\n")
