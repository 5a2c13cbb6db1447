"""The files that a spec names: other `models`, which it calls as blocks, and its `weights`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphad.dsl import calls, document, sections
from graphad.dsl.blocks import Signature, declared_name
from graphad.dsl.document import Node
from graphad.dsl.locating import located
from graphad.errors import GraphadError, OpError, listing
from graphad.graph import naming, scopes
from graphad.graph.copying import copied
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed, required_inputs
from graphad.graph.vertex import Vertex, is_standardized, reachable
from graphad.io.references import beside
from graphad.ir.dtypes import dtype_of
from graphad.ir.node import Array
from graphad.model import storage, weights
from graphad.model.params import unstandardized
from graphad.ops.blocks import vertices_of


class Opened(NamedTuple):
    """A graph, with the values that its file gives to some or all of its parameters."""

    graph: Graph
    values: Callable[[], Mapping[str, Array]] = dict  # read only once they are needed
    seed: int | None = None
    weight_files: tuple[Path, ...] = ()  # that a spec names, itself or through its models


class ModelBlock:
    """Each call copies the model's vertices and parameters to below the path of its line."""

    def __init__(self, name: str, opened: Opened, outputs: Iterable[str]) -> None:
        self.name, self.opened, graph = name, opened, opened.graph
        self._outputs = [graph[path] for path in outputs]
        if inner := [vertex.name for vertex in self._outputs if vertex.region]:
            raise GraphadError(f"{listing(inner)} has a value only inside its loop or branch")
        inputs = required_inputs(graph, needed(graph, self._outputs), Watch())
        self._vertices = reachable([*self._outputs, *inputs])
        paths = [path for path, v in graph.inputs.items() if v in set(self._vertices)]
        usage = f"Call it as {name}({', '.join(paths)})."
        self.signature = Signature(name, dict.fromkeys(paths), "input", usage)
        self.params: dict[Vertex, str] = {}  # the copies, with their paths in the model

    @property
    def size(self) -> int:
        return len(self._vertices)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(args, kwargs)
        try:
            given = {
                k: scopes.as_vertex(calls.resolve_words(bound[k])) for k in self.signature.defaults
            }
            with scopes.calling(vertices_of(list(given.values()), {})) as call:
                drafts = copied(self._vertices, given, call)
        except OpError as error:
            raise error.about(scopes.subject(self.name), scopes.here()) from None
        self._refuse_standardizing_twice(given)
        self.params |= {drafts[v]: v.name for v in self._vertices if v.op == "param"}
        call.results = [drafts[vertex] for vertex in self._outputs]
        results = [scopes.make("alias", {"x": x}, x.type, owns=call) for x in call.results]
        return tuple(results) if results[1:] else results[0]

    def _refuse_standardizing_twice(self, given: Mapping[str, Vertex]) -> None:
        graph = self.opened.graph
        scaled = (path for path, x in given.items() if is_standardized(x))
        for path in (path for path in scaled if is_standardized(graph[path])):
            if not unstandardized(graph, self.opened.values(), [path]):
                name = given[path].name
                message = f"'{name}' is standardised twice, since {self.name} takes it raw"
                raise GraphadError(message, f"Take '{name}' out of `standardize`.", scopes.here())


class Files:
    """`spec` is None for a spec inside a saved model, which is whole and names no files."""

    def __init__(self, spec: Path | None, reader: sections.Reader) -> None:
        self._spec, self._reader = spec, reader
        self.models: dict[str, ModelBlock] = {}
        self.weights: tuple[Path, bool] | None = None  # the file, and whether it must have all

    def _fields(self, node: Node, what: str, keys: Collection[str]) -> tuple[Path, dict[str, Node]]:
        given = document.fields(node, what, ("file", *keys), short="file")
        if "file" not in given:
            raise GraphadError(f"{what} has no file", "Name one with `file:`.", node.location)
        with located(given["file"].location):
            if self._spec is None:
                raise GraphadError("the spec of a saved model cannot name other files")
            name = self._reader.text(given["file"], "a file name")
            if self._reader.is_set(given["file"]):
                return Path(name), given
            hint = "Put it in the spec's folder, or make its name a var and give that with --set."
            return beside(self._spec, name.replace("\\", "/"), hint), given

    def open_models(self, section: Node | None, open_model: Callable[[Path], Opened]) -> None:
        for typed, (key, node) in document.entries(section, "models").items():
            name = declared_name(typed, key)
            if not name.isidentifier() or name in self._reader.interpreter.blocks:
                hint = "A model needs a name without dots, which no block has."
                raise GraphadError(f"'{name}' cannot be the name of a model", hint, key.location)
            path, given = self._fields(node, f"the model '{name}'", ["outputs"])
            with located(node.location):
                opened = open_model(path)
            with located(given.get("outputs", node).location):
                items = document.scalars(given["outputs"], "a vertex") if "outputs" in given else []
                outputs = [item.text for item in items] or opened.graph.outputs
                self.models[name] = ModelBlock(name, opened, outputs)

    @property
    def weight_files(self) -> tuple[Path, ...]:
        inner = (path for model in self.models.values() for path in model.opened.weight_files)
        return (*inner, self.weights[0]) if self.weights else tuple(inner)

    def values(
        self, graph: Graph, roots: Iterable[Vertex], section: Node | None
    ) -> Callable[[], dict[str, Array]]:
        """What the models bring, and over that the spec's own weights."""
        finished = naming.resolve(roots, dtype_of(graph.dtype)) if self.models else {}
        sources = {
            block: {finished[v].name: path for v, path in block.params.items() if v in finished}
            for block in self.models.values()
        }
        own = self._weights(graph, section) if section else dict

        def read() -> dict[str, Array]:
            found: dict[str, Array] = {}
            for block, paths in sources.items():
                values = block.opened.values()
                found |= {new: values[old] for new, old in paths.items() if old in values}
            return found | own()

        return read

    def _weights(self, graph: Graph, node: Node) -> Callable[[], dict[str, Array]]:
        path, given = self._fields(node, "weights", ["rename", "strict"])
        is_strict = "strict" not in given or sections.flag(self._reader, given["strict"], "strict")
        self.weights = path, is_strict
        rename: dict[str, str | None] = {}
        for key, value in document.entries(given.get("rename"), "rename").values():
            if not isinstance(value, document.Scalar):
                raise GraphadError("expected the start of a path here", location=value.location)
            if value.is_empty:
                hint = 'Write "" to take it off the names, or none to leave those weights out.'
                raise GraphadError(f"'{key.text}' is renamed to nothing", hint, key.location)
            is_none = not value.style and value.text.lower() in ("none", "null")
            rename[key.text] = None if is_none else value.text

        def read() -> dict[str, Array]:
            with located(node.location):
                return weights.match_weights(graph, storage.read(path).params, rename, is_strict)

        return read
