"""MkDocs hooks for `make docs`: the pages outside docs/, and the API reference.

The reference is made from the live objects, with the members that `tools/surface.py` counts as
public. A reader of the source, such as mkdocstrings, would show inner modules and internal members.
"""

import importlib
import inspect
import posixpath
import re

from mkdocs.structure.files import File

import graphad as ga
from tools import surface

# The page for each file of the repository that is not in docs/.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "licence.md",
    "specs/README.md": "examples.md",
}
# Classes that users get from functions and never make. Most have no public name.
GIVEN = {
    name: getattr(importlib.import_module(f"graphad.{module}"), name)
    for module, names in surface.GIVEN.items()
    for name in names
}
RESULTS = {name: GIVEN[name] for name in sorted(GIVEN.keys() - {*ga.__all__, *ga.optim.__all__})}


def _prose(value):
    """A docstring as Markdown, with its `Args:` and `Attributes:` as lists."""
    text = inspect.cleandoc(value.__doc__ or "")
    if re.fullmatch(r"Alias for field number \d+|\w+\(.*\)", text):  # Python wrote it
        return ""
    text = re.sub(r"^Args:$", "**Arguments**\n", text, flags=re.MULTILINE)
    text = re.sub(r"^Attributes:$", "**Attributes**\n", text, flags=re.MULTILINE)
    return re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def _signature(name, function):
    """Without annotations, which name inner types."""
    call = surface._call(name, function)
    call = re.sub(r"(.{60,88},) (?=.{12})", r"\1\n    ", call)
    return f"```python\n{call}\n```"


def _returns(function):
    kind = inspect.get_annotations(function).get("return")
    return f"Returns: [`{kind}`](results.md#{kind})" if kind in RESULTS else ""


def _entry(name, value, level=2):
    yield f"{'#' * level} `{name}` {{#{name}}}"
    if inspect.isfunction(value):
        yield from (_signature(name, value), _prose(value), _returns(value))
        return
    if not inspect.isclass(value):
        yield _prose(value)
        return
    if value not in GIVEN.values() and not issubclass(value, Exception):
        yield _signature(name, value)
    yield (prose := _prose(value))
    names = (re.split("[.(]", line)[1] for line in surface._members(value))
    members = {each: inspect.getattr_static(value, each, None) for each in names}
    described = {
        each: member
        for each, member in members.items()
        if inspect.isfunction(member) or (hasattr(member, "__get__") and _prose(member))
    }
    if rest := [each for each in members if each not in described and f"- `{each}`" not in prose]:
        yield f"Attributes: {', '.join(f'`{each}`' for each in rest)}."
    for each, member in described.items():
        yield from _entry(f"{name}.{each}", member, level + 1)


def _page(title, introduction, values):
    entries = (part for name, value in values.items() for part in _entry(name, value))
    return "\n\n".join(filter(None, [f"# {title}", introduction, *entries])) + "\n"


def _exports(module, prefix):
    names = sorted(module.__all__, key=str.casefold)
    return {f"{prefix}.{name}": getattr(module, name) for name in names}


def api():
    """The text of each page of the reference."""
    public = _exports(ga, "graphad")
    modules = {name: value for name, value in public.items() if inspect.ismodule(value)}
    ops = {name: value for name, value in public.items() if name.partition(".")[2] in ga._ops()}
    rest = {name: value for name, value in public.items() if name not in modules | ops}
    pages = {
        "graphad": _page("graphad", "The manual imports this module as `ga`.", rest),
        "ops": _page("graphad: ops", "[Ops](../ops.md) lists these by topic.", ops),
    }
    for name, module in modules.items():
        pages[name.partition(".")[2]] = _page(name, _prose(module), _exports(module, name))
    introduction = "Functions return these objects. You do not import or construct them."
    pages["results"] = _page("Results", introduction, RESULTS)
    return {f"api/{name}.md": text for name, text in pages.items()}


def on_config(config):
    sections = (item for entry in config.nav for item in entry.values() if isinstance(item, list))
    entries = (entry for section in sections for entry in section if isinstance(entry, dict))
    next(entry for entry in entries if "API" in entry)["API"] = list(api())


def on_files(files, config):
    pages = {page: (surface.ROOT / file).read_text() for file, page in OUTSIDE.items()}
    for page, text in (pages | api()).items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, page, **_):
    """Makes what is written for a clone of the repository work on the site."""
    name = page.file.src_uri
    source = next((file for file in OUTSIDE if OUTSIDE[file] == name), f"docs/{name}")

    def relinked(match):
        file = posixpath.normpath(posixpath.join(posixpath.dirname(source), match[2]))
        target = OUTSIDE.get(file, file.removeprefix("docs/"))
        return match[1] + posixpath.relpath(target, posixpath.dirname(name) or ".")

    markdown = re.sub(r'(\]\(|<img src=")([\w./-]+)(?=[)#"])', relinked, markdown)
    # In a table, GitHub needs a backslash before a bar in code, and MkDocs would show it.
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
