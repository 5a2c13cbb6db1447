"""Jacobians as sparse matrices: columns that share no row share one pass of forward mode."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from graphad.errors import MissingRuleError
from graphad.graph.lowering import Lowering
from graphad.ir.analysis import sparsity
from graphad.ir.analysis.sparsity import Pattern
from graphad.ir.leaves import leaf, placeholder_like, zeros_like
from graphad.ir.node import Array, Masking, Node, shape_of, size_of, substitute
from graphad.ir.primitives import views
from graphad.ir.primitives.pointwise import cast, promote
from graphad.ir.transforms import modes
from graphad.ir.transforms.batching import batched
from graphad.ir.transforms.jacobians import jacobian_blocks
from graphad.model.jit import Jitted
from graphad.model.stages import Outputs

Matrix: TypeAlias = "sparse.csr_array[np.float64, tuple[int, int]]"
Build: TypeAlias = Callable[[Lowering], Outputs]
Ends: TypeAlias = Callable[[Lowering], tuple[Sequence[Node], Sequence[Node]]]  # outputs, variables

_DIRECTIONS = "the directions"
_MOST_ELEMENTS = 1 << 22  # of the outputs, for all the directions of one run


class Call(NamedTuple):
    data: Any
    seed: int
    step: int


class _Run(NamedTuple):
    seeds: Any  # a row for each of some colours, with ones in its columns
    entries: Any  # of the pattern, that they give
    places: Array  # of those, among the products


class Colouring(NamedTuple):
    """No two columns of one colour meet in a row, but for the crowded rows, which go in reverse."""

    pattern: Pattern  # without the crowded rows
    runs: list[_Run]
    crowded: Array

    @classmethod
    def of(cls, pattern: Pattern) -> Colouring:
        import networkx

        counts = np.diff(pattern.indptr)
        # A row costs either a pass of its own, or as many colours as it has entries.
        ordered = np.r_[np.sort(counts)[::-1], 0]
        is_crowded = counts > ordered[np.argmin(ordered + 4 * np.arange(len(ordered)))]
        rest = sparse.csr_array(sparse.diags_array(~is_crowded, dtype=bool) @ pattern)
        rest.eliminate_zeros()
        rest.sort_indices()
        colours = np.arange(rest.shape[1])
        if 4 * counts[~is_crowded].max(initial=0) < len(colours):
            meetings = sparse.triu(rest.T @ rest, 1).tocoo()
            graph = networkx.empty_graph(len(colours))
            graph.add_edges_from(zip(meetings.row.tolist(), meetings.col.tolist(), strict=True))
            found = networkx.greedy_color(graph)
            colours[list(found)] = list(found.values())
        return cls(rest, list(_runs(rest, colours)), np.flatnonzero(is_crowded))


def _runs(pattern: Pattern, colours: Array) -> Iterator[_Run]:
    (height, width), count = pattern.shape, int(colours.max()) + 1
    size = _share(count, max(height, width))
    seeds = sparse.csr_array((np.ones(width), (colours, np.arange(width))), (count + size, width))
    passes, rows = colours[pattern.indices], np.arange(height).repeat(np.diff(pattern.indptr))
    order = np.argsort(passes // size, kind="stable")
    ends = np.cumsum(np.bincount(passes // size))[:-1]
    for run, entries in enumerate(np.split(order, ends)):
        places = passes[entries] % size * height + rows[entries]
        yield _Run(seeds[run * size :][:size], entries if len(ends) else slice(None), places)


class Jacobian:
    """Of some nodes by others, with each side flattened and joined.

    `jitted` compiles a `Build`, on the back end that is named or else the model's.
    """

    def __init__(self, jitted: Callable[[Build, str], Jitted], ends: Ends) -> None:
        self._ends = ends
        self._jitted = functools.cache(
            lambda build, *args, backend="": jitted(build(*args), backend)
        )

    def dense(self, call: Call) -> Array:
        return np.asarray(self._jitted(self._whole)(*call)[0][0], "float64")

    def pattern(self, call: Call, varying: Collection[str]) -> Pattern | None:
        """For any values of the arrays at those paths. None if it is too dense to find."""
        jitted = self._jitted(self._pushed, None, backend="numpy")
        try:
            source, arguments = jitted.prepared(*call, Masking.PLAIN, {_DIRECTIONS: None})
            function, keys = source.program.function, source.program.keys
            if _DIRECTIONS not in keys:
                return sparse.csr_array(source.aux, dtype=bool)
            leaves = dict(zip(keys, function.params, strict=True))
            given = dict(zip(keys, arguments, strict=True))
            fixed = {leaves[key]: given[key] for key in given.keys() - {*varying, _DIRECTIONS}}
            return sparsity.pattern(function, leaves[_DIRECTIONS], fixed)
        except (sparsity.TooDense, MissingRuleError):
            return None

    def sparse(self, call: Call, colouring: Colouring) -> Matrix:
        pattern, runs, crowded = colouring
        height, width = pattern.shape
        values = np.empty(pattern.nnz)
        for seeds, entries, places in runs:
            values[entries] = self._run(self._pushed, call, seeds.toarray()).take(places)
        matrix = sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)
        size = _share(len(crowded), max(height, width))
        for start in range(0, len(crowded), size):
            part = crowded[start : start + size]
            units = sparse.csr_array((np.ones(len(part)), (range(len(part)), part)), (size, height))
            found = self._run(self._pulled, call, units.toarray())
            matrix = matrix + units.T @ sparse.csr_array(found)
        return matrix

    def times(self, call: Call, directions: Array) -> Array:
        """Its products with the rows, as rows."""
        return np.concatenate([self._run(self._pushed, call, x[None]) for x in directions])

    def _run(self, build: Callable[[int], Build], call: Call, directions: Array) -> Array:
        arrays, _ = self._jitted(build, len(directions))(*call, (), {_DIRECTIONS: directions})
        return np.asarray(arrays[0], "float64")

    def _whole(self) -> Build:
        def build(lowering: Lowering) -> Outputs:
            outputs, variables = self._ends(lowering)
            (blocks,) = jacobian_blocks([joined(outputs)], variables)
            pairs = zip(blocks, variables, strict=True)
            flat = (views.reshape(b, shape=(b.shape[0], size_of(x))) for b, x in pairs)
            return Outputs([views.concat(*promote(list(flat)), axis=1)])

        return build

    def _pushed(self, count: int | None) -> Build:
        def build(lowering: Lowering) -> Outputs:
            outputs, variables = self._ends(lowering)
            vector = placeholder_like(joined(variables))
            tangents = dict(zip(variables, _parts(vector, variables), strict=True))
            return _for_directions(modes.jvp(outputs, tangents), outputs, vector, count)

        return build

    def _pulled(self, count: int) -> Build:
        def build(lowering: Lowering) -> Outputs:
            outputs, variables = self._ends(lowering)
            vector = placeholder_like(joined(outputs))
            found = modes.vjp(outputs, _parts(vector, outputs), variables)
            return _for_directions(found, variables, vector, count)

        return build


def joined(parts: Sequence[Node]) -> Node:
    flat = [views.reshape(part, shape=(size_of(part),)) for part in parts]
    return views.concat(*promote(flat), axis=0)


def _parts(vector: Node, like: Sequence[Node]) -> list[Node]:
    starts = np.cumsum([0, *map(size_of, like)]).tolist()
    flat = (views.narrow(vector, 0, at, size_of(x)) for at, x in zip(starts, like, strict=False))
    pairs = zip(flat, like, strict=True)
    return [cast(views.reshape(part, shape=x.shape), dtype=x.dtype) for part, x in pairs]


def _for_directions(
    found: Sequence[Node | None], like: Sequence[Node], vector: Node, count: int | None
) -> Outputs:
    """For a batch of directions in place of `vector`, or for one. Notes: the matrix's shape."""
    result = joined([node or zeros_like(x) for node, x in zip(found, like, strict=True)])
    shape = shape_of(vector) if count is None else (count, size_of(vector))
    given = {vector: leaf(key=_DIRECTIONS, shape=shape, dtype=vector.dtype)}
    results = substitute([result], given) if count is None else batched([result], given, count)
    return Outputs(results, aux=(size_of(result), size_of(vector)))


def _share(count: int, length: int) -> int:
    """How many of the directions go in one run."""
    runs = max(math.ceil(count * length / _MOST_ELEMENTS), 1)
    return max(math.ceil(count / runs), 1)


class SparseDerivative:
    """`Model.jacobian` or `Model.hessian`. Each call finds the pattern, which follows the data."""

    def __init__(self, jitted: Callable[[Build, str], Jitted], ends: Ends) -> None:
        def sizes(lowering: Lowering) -> Outputs:
            outputs, variables = ends(lowering)
            return Outputs([], aux=[list(map(size_of, side)) for side in (outputs, variables)])

        self._jacobian, self._sizes = Jacobian(jitted, ends), jitted(sizes, "numpy")
        self._colouring: tuple[Any, Colouring] | None = None

    def __call__(self, call: Call, varying: Collection[str]) -> list[list[Matrix]]:
        """A block for each output and variable."""
        pattern = self._jacobian.pattern(call, varying)
        matrix: Any
        if pattern is None:
            matrix = sparse.csr_array(self._jacobian.dense(call))
        elif not pattern.nnz:
            matrix = pattern.astype(float)
        else:
            known = self._colouring
            if not known or known[0].shape != pattern.shape or (known[0] != pattern).nnz:
                known = self._colouring = pattern, Colouring.of(pattern)
            matrix = self._jacobian.sparse(call, known[1])
        down, across = (
            [slice(*pair) for pair in itertools.pairwise(np.cumsum([0, *sizes]))]
            for sizes in self._sizes(*call)[1]
        )
        return [[matrix[rows, columns] for columns in across] for rows in down]
