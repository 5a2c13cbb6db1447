"""Writes the op reference, the typed public names and the schema of specs: `make reference`."""

import inspect
import subprocess
import sys
from pathlib import Path

import graphad as ga
from graphad import ops
from graphad.graph.vertex import OPS
from tools.schema import schema

ROOT = Path(__file__).parent.parent

_STUB_HEAD = '''\
"""The public names, for editors and type checkers. `make reference` writes this file."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from graphad.ir.sizes import Size
from graphad.ops.arithmetic import DTypeName
from graphad.ops.checks import Axes
from graphad.ops.complex import Norm
from graphad.ops.convolution import Padding, PerAxis
from graphad.ops.losses import Reduction
{imports}

Dim: TypeAlias = int | str | Size
Value: TypeAlias = Vertex | ArrayLike | Size | Sequence[Any]

__all__ = {names}
'''

_PAGE_HEAD = """\
# Ops

An op has the same name and arguments in a spec and in Python, where it is `ga.<op>` and also takes
`name`. The spec line `h: relu(dense(x, 8, bias=false))` is:

```python
import graphad as ga

x = ga.input("x", ["batch", 4])
h = ga.relu(ga.dense(x, 8, bias=False), name="h")
```

Array ops follow NumPy, special functions follow SciPy, and layers follow PyTorch. A layer creates
its own parameters unless you pass them in, as in `weight=other.weight`. The signatures below are
written as in a spec, with `none`, `true` and `false`.

<!-- `make reference` generates this page from the docstrings of the ops. -->
"""


def _public(module):
    defined = (op for op in OPS.values() if (op.builder or op.function).__module__ == module)
    return [op for op in defined if op.is_public]


def _spelt(value):
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _usage(op):
    parts = [
        "*" * (each.kind == each.VAR_POSITIONAL)
        + "**" * (each.kind == each.VAR_KEYWORD)
        + each.name
        + ("" if each.default is each.empty else f"={_spelt(each.default)}")
        for each in inspect.signature(op.public).parameters.values()
        if each.name != "name" or each.default is each.empty
    ]
    return f"{op.name}({', '.join(parts)})"


def page():
    lines = [_PAGE_HEAD]
    for module in ops.MODULES:
        title = module.__doc__.splitlines()[0].rstrip(".")
        lines += [f"## {title}", "", "| Op | Meaning |", "| --- | --- |"]
        for op in _public(module.__name__):
            meaning = " ".join(op.public.__doc__.split()).replace("|", r"\|")
            lines.append(f"| `{_usage(op)}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


class _Bare(str):
    __repr__ = str.__str__


def _declaration(op):
    signature = inspect.signature(op.public)
    typed = [p.replace(annotation=_Bare(p.annotation)) for p in signature.parameters.values()]
    signature = signature.replace(parameters=typed, return_annotation=_Bare("Vertex"))
    return f'def {op.name}{signature}:\n    """{op.public.__doc__}"""\n'


def stub():
    imports = [f"from {home} import {name}" for name, home in ga._HOMES.items()]
    imports += [f"from graphad import {module}" for module in ga._MODULES]
    builtin = [op for module in ops.MODULES for op in _public(module.__name__)]
    names = sorted([*ga._HOMES, *ga._MODULES, *(op.name for op in builtin)])
    text = _STUB_HEAD.format(imports="\n".join(imports), names=names)
    text += "\n".join(map(_declaration, builtin))
    for command in (["check", "--fix-only", "--select=I,RUF022"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename=stub.pyi"]
        text = subprocess.check_output(ruff, input=text, text=True, cwd=ROOT)
    return text


FILES = {ROOT / "docs" / "ops.md": page, ROOT / "graphad" / "_public.pyi": stub}
FILES[ROOT / "dsl" / "schema.json"] = schema

if __name__ == "__main__":
    stale = {file: text for file, make in FILES.items() if (text := make()) != file.read_text()}
    if stale and "--check" in sys.argv:
        sys.exit(f"{', '.join(file.name for file in stale)}: out of date. Run `make reference`.")
    for file, text in stale.items():
        file.write_text(text)
