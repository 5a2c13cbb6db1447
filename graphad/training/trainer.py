"""One compiled step: the loss, its gradients and the update."""

from __future__ import annotations

import itertools
import threading
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphad import backends
from graphad.errors import GraphadError, did_you_mean, warn
from graphad.graph.lowering import Lowering, Watch
from graphad.graph.vertex import Vertex
from graphad.ir.dtypes import FLOAT64, dtype_of
from graphad.ir.leaves import full_like, leaf
from graphad.ir.node import Array, Node, stamped, substitute
from graphad.ir.primitives.assertions import tested
from graphad.ir.primitives.pairs import as_complex, from_pairs, to_pairs
from graphad.model import computations, gradients, nonfinite
from graphad.model.aliases import by_path
from graphad.model.gradients import Paths, as_paths
from graphad.model.hooks import Hook, HookShape, as_hooks, hooked, shapes_of
from graphad.model.jit import Jitted, MaskingState
from graphad.model.model import Model, require_model
from graphad.model.params import unstandardized
from graphad.model.shapes import ShapeHistory
from graphad.model.stages import Computation, Outputs
from graphad.optim.optimizer import LAG, UPDATE, Optimizer, Updates
from graphad.optim.schedules import Given, Plateau, Schedule, plateaus_in
from graphad.system import locks
from graphad.system.attributes import Fixed
from graphad.system.caches import Cache
from graphad.system.constraints import COUNT

# By path and name. An array is shaped like its parameter, or is one number.
State = dict[tuple[str, str], Array]
STEPS = ("", "count")
MASKED = ("", "masked")  # is there only if the last step needed masks
SHAPES = ("", "shapes")  # of the batches so far, which decide how the next one is planned
JOINED = "joined"  # the count at which an edit brought a parameter, if one did
_MOST_NAMED = 20


class Trainer(Fixed):
    """Trains a model in place, one step at a time.

    If a step raises an error, the model and the optimiser's state are unchanged.

    Args:
        total_steps: The length of the run. Only a `cosine` or `linear` without `steps` needs it.
        loss: The scalar to minimise, by default the graph's loss.
        params: Globs of the parameters to update, running statistics included. By default, all.
            Unlike an optimiser's `freeze`, this does not change what the model computes.
    """

    _SETTABLE = ("lr",)
    _REMEDY = "Only `lr` can be. For other settings, make a new ga.Trainer(model, optimizer)."
    _model: Model
    _optimizer: Optimizer
    _total_steps: int | None
    _jits: Cache[Jitted]
    _given: dict[str, Any] | None  # the rate, once it has been set to a number
    _lock: threading.RLock

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        *,
        total_steps: int | None = None,
        loss: str | Vertex | None = None,
        params: Paths = None,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise GraphadError(
                f"a Trainer needs an optimiser, not {optimizer!r}", "Pass ga.optim.adam(lr=1e-3)."
            )
        if total_steps is not None and not COUNT[1](total_steps):
            raise GraphadError(f"'total_steps' must be {COUNT[0]}, not {total_steps!r}")
        choice = as_paths(loss), as_paths(params)
        self.__setstate__((model, optimizer, total_steps, {STEPS: np.zeros(())}, *choice))

    @property
    def model(self) -> Model:
        """The model being trained."""
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser."""
        return self._optimizer

    @property
    def lr(self) -> float | Schedule:
        """The learning rate. A new one applies from the next step, and keeps the state."""
        rate: float | Schedule = self._optimizer.arguments["lr"]
        return rate

    @lr.setter
    def lr(self, rate: float | Schedule) -> None:
        with self._lock:
            self._optimizer, before = self._optimizer.with_rate(rate), self._given
            for key in plateaus_in(self._optimizer).keys() - self._state.keys():
                self._state[key] = np.array(Plateau.START)
            self._given = None if isinstance(rate, Schedule) else {Given.KEY: self.lr}
            if not (before and self._given):
                self._jits = Cache(4)

    @property
    def steps(self) -> int:
        """How many steps it has taken."""
        return int(self._state[STEPS])

    def step(self, batch: Mapping[str, Any] | None = None, *, hooks: Iterable[Hook] = ()) -> float:
        """Takes one training step on a batch, and returns the loss before the update."""
        hooks = as_hooks(hooks) if hooks else ()
        key = shapes_of(hooks) if hooks else ()
        with self._lock:
            jitted = self._jits.get(key) or self._jits.add(key, lambda: self._jitted(key))
            arrays, _ = jitted(batch, self._model.seed, self.steps, hooks, self._given)
        return float(arrays[0].item())

    def apply(self, gradients: Mapping[str, Any]) -> None:
        """Takes one step with gradients that were made elsewhere, given by path.

        Parameters that have none stay as they are, and so do those that it does not update.
        """
        graph, given = self._model.graph, by_path(gradients, self._model.graph.aliases)
        for path in (path for path in given if path not in graph.trainable):
            raise GraphadError(
                f"there is no trainable parameter {path!r}", did_you_mean(path, graph.trainable)
            )
        params = [param for param in self._params() if param.name in given]

        def build(lowering: Lowering) -> Outputs:
            found = {
                x.name: leaf(key=_gradient_key(x.name), shape=x.shape, dtype=dtype_of(x.dtype))
                for x in params
            }
            with stamped(phase="update", origin=None):
                updates, tests = self._updates(found)
            count = leaf(key=STEPS, shape=(), dtype=FLOAT64)
            return Outputs(
                [count], [*map(tested, found.values()), *tests], self._allocated(updates)
            )

        extras = {_gradient_key(x.name): given[x.name] for x in params} | (self._given or {})
        with self._lock:
            jitted = self._jits.add(
                ("apply", *params), lambda: self._compiled(Computation([], Watch(), build))
            )
            jitted({}, self._model.seed, self.steps, (), extras)

    def observe(self, score: float) -> None:
        """Tells a `plateau` schedule an epoch's score, which is the lower the better."""
        with self._lock:
            for key, schedule in plateaus_in(self._optimizer).items():
                self._state[key][...] = schedule.after(self._state[key], float(score))

    def averaged(self) -> Model:
        """A copy of the model, with the moving average that the optimiser's `average` keeps."""
        if not self._optimizer.arguments.get("average"):
            raise GraphadError("the optimiser keeps no average", "Give it average=0.999.")
        model = self._model
        with self._lock:
            values = averaged(model.params, self._state)
            return Model(model.graph, values, seed=model.seed, backend=model.backend)

    def _params(self) -> list[Vertex]:
        graph = self._model.graph
        params = [graph[path] for path in graph.trainable if path not in self._kept]
        for param in (param for param in params if "constraint" in param.arguments):
            raise GraphadError(
                f"training cannot keep '{param.name}' {param.arguments['constraint']}",
                "Use fit or sample. To train it, drop the constraint, and make it with softmax or "
                "cumsum from a free parameter.",
                param.location,
            )
        if doubts := {x.name: x.arguments["doubt"] for x in params if "doubt" in x.arguments}:
            lines = [f"  {path} {reason}" for path, reason in list(doubts.items())[:_MOST_NAMED]]
            lines += [f"  and {len(doubts) - _MOST_NAMED:,} more"] * (len(doubts) > _MOST_NAMED)
            raise GraphadError(
                "\n".join(["these weights of an ONNX file may not train as they did:", *lines]),
                "Convert the module with ga.from_torch, or freeze them. To decide yourself, write "
                "a spec with `graphad convert model.onnx model.yaml`, and correct that.",
            )
        return params

    def _jitted(self, hooks: Sequence[HookShape]) -> Jitted:
        graph = self._model.graph
        target, params = computations.scalar(graph, self._choice[0]), self._params()
        self._warn_of_raw_inputs()

        def build(lowering: Lowering) -> Outputs:
            loss = lowering.values[target]
            checked = tested(loss)
            found, effects = gradients.reverse_pass(lowering, loss, full_like(loss, 1), params)
            if zeros := [param for param, node in zip(params, found, strict=True) if node is None]:
                reason = gradients.why_zero(graph, lowering.vertices, target, zeros)
                warn(f"{reason}; training leaves these alone")
            named = {param.name: node for param, node in zip(params, found, strict=True) if node}
            with stamped(phase="update", origin=None):
                blended, (updates, tests) = lowering.blended(), self._updates(named)
            return Outputs([checked], [*effects, *tests], self._allocated(blended | updates))

        watch = Watch({target}, set(params), *hooked(graph, hooks), frozen=self._frozen)
        return self._compiled(Computation([target], watch, build, True))

    def _compiled(self, computation: Computation) -> Jitted:
        options: dict[str, Any] = {
            "training": True,
            "backend": self._model.backend,
            "reproducible": True,
        }
        options |= {"report": self._report, "masking_state": self._masking_state}
        options["history"] = self._history
        return self._new_jitted(self._model.graph, computation, self._stored, **options)

    def _warn_of_raw_inputs(self) -> None:
        graph = self._model.graph
        for name in unstandardized(graph, self._model.params, graph.inputs):
            warn(
                f"'{name}' is to be standardised, but a Trainer sees only batches and so takes it "
                f"raw. Set model.params['{name}.mean'] and ['{name}.scale'], or use ga.train."
            )

    def _new_jitted(self, *args: Any, **options: Any) -> Jitted:
        return Jitted(*args, **options)

    def _updates(self, found: Mapping[str, Node]) -> Updates:
        """All that follows from the gradients."""
        taken = leaf(key=STEPS, shape=(), dtype=FLOAT64)
        joined = {k[0]: leaf(key=k, shape=(), dtype=FLOAT64) for k in self._state if k[1] == JOINED}
        optimizer = (
            self._optimizer.with_rate(Given("given", {})) if self._given else self._optimizer
        )
        # As in PyTorch, an optimiser takes a complex number for two real ones.
        pairs = {path: to_pairs(each) for path, each in found.items()}
        values, tests = optimizer.updates(
            self._model.graph, pairs, taken, joined, self._total_steps
        )
        whole = {
            leaf(key=path, shape=pairs[path].shape, dtype=g.dtype.real): leaf(
                key=path, shape=g.shape, dtype=g.dtype
            )
            for path, g in found.items()
            if g.dtype.is_complex
        }
        if whole:
            news = substitute(
                [*values.values(), *tests], {x: to_pairs(z) for x, z in whole.items()}
            )
            olds, tests = [whole.get(old, old) for old in values], news[len(values) :]
            values = {old: from_pairs(new, old.dtype) for old, new in zip(olds, news, strict=False)}
        return Updates(values | {taken: taken + 1}, tests)

    def _allocated(self, updates: Mapping[Node, Node]) -> dict[Node, Node]:
        """The updates of what is not frozen, once every leaf among them has its array."""
        for node in updates:
            key, shape = node.attrs["key"], node.attrs["shape"]
            if key not in self._stored:
                self._state[key] = np.zeros(shape, node.dtype)
            if self._stored[key].shape != shape or self._stored[key].dtype.kind not in "fc":
                raise GraphadError(f"the optimiser's state {key} does not fit the model")
            if self._stored[key].dtype != node.dtype.dtype:
                self._state[key] = self._state.pop(key).astype(node.dtype)
        return {old: new for old, new in updates.items() if old.attrs["key"] not in self._kept}

    def _report(self, found: nonfinite.NonFinite) -> None:
        what = "an update" if found.op == UPDATE else "the loss or a gradient"
        warn(advised(found).described(f"{what} is not finite, so this step is skipped"))

    def __repr__(self) -> str:
        return f"<Trainer with {self._optimizer} after {self.steps:,} steps>"

    def __getstate__(self) -> tuple[Any, ...]:
        """The model, the optimiser, the total steps, the state, the loss and the globs."""
        masked = {MASKED: np.ones(())} if self._masking_state.needs_masks else {}
        shapes = (
            {SHAPES: seen} if (seen := self._history.as_array()).shape[1] > 1 and len(seen) else {}
        )
        return (
            self._model,
            self._optimizer,
            self._total_steps,
            {**self._state, **masked, **shapes},
            *self._choice,
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._model, self._optimizer, self._total_steps, arrays, loss, globs = state
        self._choice = loss, globs
        graph = require_model(self._model, "a Trainer").graph
        if loss or graph.loss:  # without one, it can still apply gradients
            computations.scalar(graph, loss)
        self._frozen = self._optimizer.frozen(graph)
        matches = (gradients.matching(glob, graph.params, "parameter") for glob in globs or ())
        chosen = set(graph.params if globs is None else itertools.chain(*matches))
        self._kept = self._frozen | (graph.params.keys() - chosen)  # which no step changes
        if self._kept.issuperset(graph.trainable):
            but = " that are not frozen" if graph.trainable else ""
            raise GraphadError(f"the model has no trainable parameters{but}")
        copies = {
            key: np.array(array) for key, array in arrays.items() if key not in (MASKED, SHAPES)
        }
        plateaus = {key: np.array(Plateau.START) for key in plateaus_in(self._optimizer)}
        self._state = backends.get(self._model.backend).store(plateaus | copies, on_host=[STEPS])
        self._masking_state = MaskingState(needs_masks=MASKED in arrays)
        self._history = ShapeHistory(graph, arrays.get(SHAPES))
        self._stored: Mapping[Any, Array] = ChainMap[Any, Array](self._model.params, self._state)
        self._jits = Cache(4)
        self._lock = locks.lock()
        self._given = None


def _gradient_key(path: str) -> str:
    return f"the gradient of '{path}'"


def averaged(params: Mapping[str, Array], state: Mapping[Any, Array]) -> dict[str, Array]:
    """The moving average of each parameter that has one, and the others as they are."""

    def average(x: Array, lag: Array | None) -> Array:
        return x if lag is None else np.asarray(x + (as_complex(lag) if lag.ndim > x.ndim else lag))

    return {path: average(x, state.get((path, LAG))) for path, x in params.items()}


def advised(found: nonfinite.NonFinite) -> nonfinite.NonFinite:
    """With the remedy that suits a fault in an update."""
    remedy = "Give the optimiser a clip_norm, scale the inputs, or use dtype: float64."
    is_overflow = "overflows" in found.cause
    remedy = remedy if is_overflow else "Give the optimiser a larger eps."
    return found._replace(remedy=remedy) if found.op == UPDATE else found
