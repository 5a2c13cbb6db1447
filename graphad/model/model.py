"""A graph with its values."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad import backends
from graphad.errors import GraphadError, warn
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch
from graphad.graph.values import mapped
from graphad.graph.vertex import Vertex
from graphad.ir.node import Array
from graphad.model import computations, derivatives
from graphad.model.aliases import aliased, by_path
from graphad.model.gradients import Paths, as_paths
from graphad.model.hooks import Hook, as_hooks, shapes_of
from graphad.model.jit import Jitted
from graphad.model.objective import Objective
from graphad.model.params import Params, as_written
from graphad.model.stages import Computation
from graphad.system import locks
from graphad.system.caches import Cache

Data = Mapping[str, Any] | None
_DRAWING = locks.lock()


class Model:
    """A graph with values for its parameters.

    Every method that evaluates the model takes `training`, which turns on dropout and batch
    statistics, and `step`, which selects the dropout masks. With `training=True` and no `step`,
    each call draws new masks, and `value_and_grad` updates the running statistics. No other call
    changes the model. Results are yours to keep or change.

    Args:
        graph: The structure.
        params: Values by path, which are copied. By default they are initialised from `seed`.
        seed: Determines the initial values and the dropout masks.
        backend: `"numpy"`, `"native"`, `"cuda"`, or `"auto"`: NumPy first, then native code.
    """

    def __init__(
        self,
        graph: Graph,
        params: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        backend: str = "auto",
    ) -> None:
        if not isinstance(graph, Graph):
            raise GraphadError(
                f"a Model needs a Graph, not a {type(graph).__name__}",
                "Make one with ga.Graph(outputs=..., loss=...), or use ga.load for a file.",
            )
        self._graph, self._seed = graph, checked_seed(seed)
        self._backend = backends.checked(backend)
        self._params = Params(graph, params, self._seed, self._backend)
        self._jits: Cache[Jitted] = Cache(32)
        self._sparse_jits: Cache[Any] = Cache(4)
        self._is_reproducible = False  # whether `auto` keeps to one back end from the first call
        self._earlier_calls = 0  # of the model that it was edited from
        self._drawn = 0  # sets of dropout masks, by calls without a step

    @property
    def graph(self) -> Graph:
        """The model's `Graph`."""
        return self._graph

    @property
    def params(self) -> Params:
        """Arrays by path, running statistics included. They may be changed in place."""
        return self._params

    @property
    def seed(self) -> int:
        """The seed for initial values and dropout masks."""
        return self._seed

    @property
    def backend(self) -> str:
        """The name of the back end."""
        return self._backend

    def run(
        self,
        data: Data = None,
        outputs: Paths = None,
        *,
        hooks: Iterable[Hook] = (),
        training: bool = False,
        step: int | None = None,
    ) -> dict[str, Any]:
        """Computes the outputs, and returns them by name.

        `outputs` may name any vertices. `data` needs only the inputs that they depend on.
        """
        hooks = as_hooks(hooks) if hooks else ()
        key = (computations.values, as_paths(outputs), shapes_of(hooks), training)
        arrays, layout = self._call(key, data, step, None, hooks)
        results = {name: mapped(place, arrays.__getitem__) for name, place in layout.items()}
        return aliased(results, self._graph.aliases)

    def value_and_grad(
        self,
        data: Data = None,
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        hooks: Iterable[Hook] = (),
        training: bool = False,
        step: int | None = None,
    ) -> tuple[Any, dict[str, Array]]:
        """Returns the loss, or the scalar vertex `of`, and its gradients by path.

        `wrt` lists parameters, inputs or vertices, and accepts globs. It defaults to the trainable
        parameters.
        """
        hooks = as_hooks(hooks) if hooks else ()
        moves = training and step is None
        key: tuple[Any, ...] = (computations.value_and_gradients, None, None, (), moves, training)
        if hooks or of is not None or wrt is not None:  # a small step takes only microseconds
            key = (key[0], as_paths(of), as_paths(wrt), shapes_of(hooks), moves, training)
        jitted = self._jits.get(key) or self._new_jitted(key)
        arrays, aux = jitted(data, self._seed, self._step(step, training), hooks)
        return arrays.pop().flat[0], _by_path(self._graph, arrays, aux)

    def jvp(
        self,
        data: Data,
        tangents: Mapping[str, Any],
        *,
        of: str | Vertex | None = None,
        training: bool = False,
        step: int | None = None,
    ) -> tuple[Array, Array]:
        """Returns the value of `of`, and its Jacobian-vector product (forward mode).

        `tangents` maps paths to directions. `of` defaults to the loss, or else the only output.
        """
        moved, extras = _directions(by_path(tangents, self._graph.aliases))
        key = (derivatives.jvp, as_paths(of), moved, training)
        (value, tangent), warning = self._call(key, data, step, extras)
        _warn_if(warning)
        return value, tangent

    def vjp(
        self,
        data: Data,
        cotangent: Any,
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        hooks: Iterable[Hook] = (),
        training: bool = False,
        step: int | None = None,
    ) -> tuple[Array, dict[str, Array]]:
        """Returns the value of `of`, and the gradients of `sum(of * cotangent)` by path.

        `of` defaults to the loss, or else the only output.
        """
        hooks = as_hooks(hooks)
        key = (derivatives.vjp, as_paths(of), as_paths(wrt), shapes_of(hooks), training)
        arrays, aux = self._call(key, data, step, {derivatives.COTANGENT: cotangent}, hooks)
        return arrays.pop(), _by_path(self._graph, arrays, aux)

    def jacobian(
        self,
        data: Data = None,
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        training: bool = False,
        step: int | None = None,
        sparse: bool = False,
    ) -> dict[str, Any]:
        """Returns a Jacobian for each path, with the axes of `of` and then the variable's.

        `of` defaults to the loss, or else the only output. With `sparse=True`, each Jacobian is
        flattened to a SciPy sparse matrix.
        """
        if sparse:
            paths, (row,) = self._sparse(data, as_paths(of), as_paths(wrt), False, training, step)
            return _by_path(self._graph, row, (paths, ""))
        key = (derivatives.jacobian, as_paths(of), as_paths(wrt), training)
        return _by_path(self._graph, *self._call(key, data, step))

    def hvp(
        self,
        data: Data,
        vector: Mapping[str, Any],
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        training: bool = False,
        step: int | None = None,
    ) -> dict[str, Array]:
        """Returns the Hessian-vector product, by path.

        `vector` maps paths to arrays. Missing paths count as zeros.
        """
        moved, extras = _directions(by_path(vector, self._graph.aliases))
        key = (derivatives.hvp, as_paths(of), as_paths(wrt), moved, training)
        return _by_path(self._graph, *self._call(key, data, step, extras))

    def hessian(
        self,
        data: Data = None,
        wrt: Paths = None,
        *,
        of: str | Vertex | None = None,
        training: bool = False,
        step: int | None = None,
        sparse: bool = False,
    ) -> dict[str, dict[str, Any]]:
        """Returns the Hessian as blocks: `hessian[a][b]` has the axes of `a`, then of `b`.

        With `sparse=True`, each block is flattened to a SciPy sparse matrix.
        """
        if sparse:
            paths, rows = self._sparse(data, as_paths(of), as_paths(wrt), True, training, step)
            arrays = [block for row in rows for block in row]
        else:
            key = (derivatives.hessian, as_paths(of), as_paths(wrt), training)
            arrays, (paths, warning) = self._call(key, data, step)
            _warn_if(warning)
        blocks = iter(arrays)
        names = self._graph.aliases
        return aliased({a: aliased({b: next(blocks) for b in paths}, names) for a in paths}, names)

    def objective(
        self,
        data: Data = None,
        *,
        of: str | Vertex | None = None,
        training: bool = False,
        step: int = 0,
    ) -> Objective:
        """The loss as a function of the trainable parameters in one float64 vector, for SciPy."""
        name = computations.scalar(self._graph, as_paths(of)).name
        graph = self._graph.replace(dtype="float64")
        copy = _restored(
            graph,
            as_written(self._graph, self._params),
            self._seed,
            self._backend,
            is_reproducible=True,
        )
        return Objective(copy, data, {"of": name, "training": training, "step": step})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `.safetensors`, `.yaml` (with the values in a file beside it) or `.onnx`."""
        from graphad.model.storage import save

        save(self._graph, self._params, self._seed, path)

    def _convert(self, dtype: np.dtype[Any]) -> None:
        """Changes the dtype in place, for a run that goes on from a checkpoint."""
        if dtype != self._graph.dtype:
            graph = self._graph.replace(dtype=dtype)
            Model.__init__(self, graph, self._params, seed=self._seed, backend=self._backend)

    def _call(
        self,
        key: tuple[Any, ...],
        data: Data,
        step: int | None,
        extras: Mapping[Any, Any] | None = None,
        hooks: Sequence[Hook] = (),
    ) -> tuple[list[Array], Any]:
        jitted = self._jits.get(key) or self._new_jitted(key)
        return jitted(data, self._seed, self._step(step, training=key[-1]), hooks, extras)

    def _sparse(
        self,
        data: Data,
        of: derivatives.Names,
        wrt: derivatives.Names,
        is_hessian: bool,
        training: bool,
        step: int | None,
    ) -> tuple[list[str], list[list[Any]]]:
        from graphad.model.sparse import Call, SparseDerivative

        target, variables, ends = derivatives.ends(self._graph, of, wrt, is_hessian)
        paths, watch = [vertex.name for vertex in variables], Watch({target}, set(variables))

        def jitted(build: Any, backend: str) -> Jitted:
            options: dict[str, Any] = {"training": training, "backend": backend or self._backend}
            return Jitted(self._graph, Computation([target], watch, build), self._params, **options)

        key = of, wrt, is_hessian, training
        computation = self._sparse_jits.add(key, lambda: SparseDerivative(jitted, ends))
        return paths, computation(Call(data, self._seed, self._step(step, training)), paths)

    def _step(self, step: int | None, training: bool) -> int:
        """The one given, or in training a fresh one."""
        if step is not None or not training:
            return step or 0
        with _DRAWING:
            self._drawn += 1
            return self._drawn - 1

    def _calls(self) -> int:
        return max([self._earlier_calls, *(jitted.calls for jitted in self._jits.values())])

    def _new_jitted(self, key: tuple[Any, ...]) -> Jitted:
        computation, *details, training = key

        def make() -> Jitted:
            options: dict[str, Any] = {"training": bool(training), "backend": self._backend}
            options |= {"reproducible": self._is_reproducible, "calls": self._earlier_calls}
            options["follows_data"] = not self._is_reproducible  # which serves SciPy, on the host
            return Jitted(self._graph, computation(self._graph, *details), self._params, **options)

        return self._jits.add(key, make)

    def __repr__(self) -> str:
        count = sum(self._params[path].size for path in self._graph.trainable)
        return (
            f"<Model of {len(self._graph.vertices):,} vertices with {count:,} trainable numbers, "
            f"{self._graph.dtype}, backend '{self._backend}'>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._seed, self._backend, self._is_reproducible
        return _restored, (self._graph, dict(self._params), *settings), {"_drawn": self._drawn}


def require_model(model: Any, user: str) -> Model:
    if not isinstance(model, Model):
        message = f"{user} needs a Model, not a {type(model).__name__}"
        raise GraphadError(message, "Make one with ga.load, or with ga.Model(graph).")
    return model


def resumed(model: Model, saved: Graph) -> Model:
    """The model in the dtype of the work that it goes on with, unless it states its own."""
    if model.graph.states_dtype or model.graph.dtype == saved.dtype:
        return model
    graph = model.graph.replace(dtype=saved.dtype)
    return Model(graph, model.params, seed=model.seed, backend=model.backend)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer):
        raise GraphadError(f"the seed must be a whole number, not {seed!r}")
    return int(seed)


def _restored(
    graph: Graph, params: Mapping[str, Array], seed: int, backend: str, is_reproducible: bool
) -> Model:
    model = Model(graph, params, seed=seed, backend=backend)
    model._is_reproducible = is_reproducible
    return model


def _warn_if(message: str) -> None:
    if message:
        warn(message)


def _by_path(
    graph: Graph, arrays: Sequence[Array], aux: tuple[Sequence[str], str]
) -> dict[str, Array]:
    paths, warning = aux
    if warning:
        warn(warning)
    found = dict(zip(paths, arrays))  # noqa: B905 (the keyword doubles the time)
    return aliased(found, graph.aliases) if graph.aliases else found


def _directions(given: Mapping[str, Any]) -> tuple[Sequence[str], dict[Any, Any]]:
    if not isinstance(given, Mapping):
        raise GraphadError(
            f"a direction maps paths to arrays, and cannot be a {type(given).__name__}",
            "Pass {'path': array}. For one flat vector, use model.objective.",
        )
    paths = as_paths(given.keys()) or ()
    return paths, {
        derivatives.tangent_key(path): x for path, x in zip(paths, given.values(), strict=True)
    }
