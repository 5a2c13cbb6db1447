"""What a graph compiles to, in DOT: its primitives, or the kernels into which those are fused."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from graphad.backends.planning.buffers import Buffer
from graphad.backends.planning.steps import LoopNest, Step
from graphad.debug.diagnosis.observation import variables
from graphad.graph.graph import Graph
from graphad.graph.lowering import Watch, needed
from graphad.graph.values import atoms
from graphad.ir.dtypes import dtype_of
from graphad.ir.function import Function, bodies_of
from graphad.ir.leaves import full, full_like, leaf
from graphad.ir.node import Node, tracing
from graphad.ir.program import Program, finish
from graphad.model import computations, gradients
from graphad.system import collector
from graphad.viz import markup, wording
from graphad.viz.markup import FILLS, GRADIENT, INK, PARAMS, SOFT, text
from graphad.viz.trial import trial_lowering

_SIZE = 8  # of `batch` and the like. At 1, sums and broadcasts would be simplified away.
_WIDTH = 36  # of a line of ops


@dataclass(eq=False)
class Cell:
    """A primitive, a kernel, or an array that comes from outside."""

    rows: list[str]
    node: Node | None
    sources: list[Cell] = field(default_factory=list)
    loop: Cell | None = None  # in whose body it runs
    is_given: bool = False
    results: list[str] = field(default_factory=list)  # of the program, that it gives

    @property
    def vertex(self) -> str:
        return self.node.origin.path if self.node and self.node.origin else ""

    @property
    def is_backward(self) -> bool:
        own = self.node is not None and self.node.phase in ("partial", "backward")
        return own and not self.is_given


class Listing:
    """The program for the outputs, or with `backward` for the loss and its gradients."""

    def __init__(self, graph: Graph, *, backward: bool, training: bool) -> None:
        self.graph = graph
        wrt = variables(graph) if backward else []
        ends = [computations.scalar(graph, None)] if backward else [graph[p] for p in graph.outputs]
        with collector.paused(), tracing(dtype_of(graph.dtype)):
            watch = Watch(set(ends), set(wrt))
            lowering = trial_lowering(graph, needed(graph, ends), watch, _SIZE, training)
            results = [(v.name, node) for v in ends for node in atoms(lowering.values[v])]
            if backward:
                loss = results[0][1]
                found = gradients.reverse_pass(lowering, loss, full_like(loss, 1), wrt)[0]
                pairs = zip(wrt, found, strict=True)
                results += [(f"gradient of {v.name}", node) for v, node in pairs if node]
            self.program: Program = finish([node for _, node in results])
        self.labels, self.sizes = [label for label, _ in results], lowering.sizes
        self.cells: list[Cell] = []

    def _add(self, cell: Cell) -> Cell:
        self.cells.append(cell)
        return cell

    def _given(self, node: Node) -> Cell:
        return self._add(Cell([str(node.attrs["key"]), _type(node)], node, is_given=True))

    def add_primitives(self) -> None:
        function = self.program.function
        known = self._nodes(function, {node: self._given(node) for node in function.params}, None)
        for label, node in zip(self.labels, function.results, strict=True):
            if node in known:
                known[node].results.append(label)

    def _nodes(
        self, function: Function, known: dict[Node, Cell], loop: Cell | None
    ) -> dict[Node, Cell]:
        for node in function.nodes:
            if node.prim in (full, leaf):
                continue
            numbers = [_number(arg) for arg in node.args if arg.prim is full]
            name = " ".join([_name(node), *(numbers if not node.is_tuple else ())])
            sources = [known[arg] for arg in node.args if arg in known]
            cell = known[node] = self._add(Cell([name, _type(node)], node, sources, loop))
            for body in bodies_of(node):
                self._nodes(body, {}, cell)
        return known

    def add_kernels(self) -> None:
        from graphad.backends.native.kernels import Abilities
        from graphad.backends.planning.planner import plan

        planned = plan(self.program, Abilities())
        writers: dict[Buffer, list[Cell]] = defaultdict(list)
        for node, ref in zip(self.program.function.params, planned.inputs, strict=True):
            writers[ref.buffer].append(self._given(node))
        self._steps(planned.steps, writers, None)
        for label, ref in zip(self.labels, planned.outputs, strict=True):
            for cell in writers[ref.buffer.owner][-1:]:
                cell.results.append(label)

    def _steps(
        self, steps: Sequence[Step], writers: dict[Buffer, list[Cell]], loop: Cell | None
    ) -> None:
        for step in steps:
            # What no step has written is the current item of the loop, if there is one.
            item = [loop] if loop else []
            sources = [cell for ref in step.sources() for cell in writers[ref.buffer.owner] or item]
            cell = self._add(Cell(_kernel_rows(step), step.node, sources, loop))
            for body in step.bodies:
                self._steps(body, writers, cell)
            for ref in step.targets():
                writers[ref.buffer.owner].append(cell)

    def chosen(self, paths: Collection[str] | None, *, forward: bool) -> list[Cell]:
        """The cells of these vertices and this pass, what they read, and the loops around them."""
        kept = {c for c in self.cells if paths is None or c.vertex in paths}
        kept = {cell for cell in kept if forward or cell.is_backward}
        for cell in reversed(self.cells):
            if cell in kept and cell.loop:
                kept.add(cell.loop)
        kept.update([source for cell in kept for source in cell.sources])
        return [cell for cell in self.cells if cell in kept]

    def source(self, cells: Sequence[Cell]) -> str:
        sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        legend: str = text(sizes and f"for {sizes}", SOFT)
        if any(cell.is_backward for cell in cells):
            legend += text("    orange: the backward pass", GRADIENT)
        return markup.document(self._statements(cells), [legend])

    def _statements(self, cells: Sequence[Cell]) -> Iterator[str]:
        numbers = {cell: number for number, cell in enumerate(cells)}
        inside: dict[Cell | None, list[Cell]] = defaultdict(list)
        for cell in cells:
            inside[cell.loop if cell.loop in numbers else None].append(cell)

        def body(loop: Cell | None, level: int) -> Iterator[str]:
            for cell in inside[loop]:
                box = markup.node(numbers[cell], **self._look(cell))
                if cell in inside:
                    yield from markup.frame(numbers[cell], level, [box, *body(cell, level + 1)])
                else:
                    yield box

        yield from body(None, 0)
        for cell in cells:
            drawn = [source for source in dict.fromkeys(cell.sources) if source in numbers]
            for source in drawn:
                # What the backward pass recalls from the forward pass stays in the background.
                look = {"color": GRADIENT} if source.is_backward else {}
                if cell.is_backward and not source.is_backward:
                    look = {"color": "#9aa5b1", "style": "dashed"}
                yield markup.edge(numbers[source], numbers[cell], **look)
            if cell.loop in numbers and cell.loop and not drawn:
                yield markup.edge(numbers[cell.loop], numbers[cell], style="dotted")

    def _look(self, cell: Cell) -> dict[str, object]:
        name, *rest = cell.rows
        rows = [text(name, INK, 10, bold=True)]
        rows += [text(row, SOFT) for row in rest]
        rows += [] if cell.is_given else [text(cell.vertex, PARAMS)]
        rows += [text(f"= {label}", INK, bold=True) for label in cell.results]
        kind = "loss" if cell.is_backward else "plain"
        if cell.is_given:
            kind = "layer" if name in self.graph.params else "input"
        heavy = {"penwidth": 1.8} if cell.results else {}
        return {"label": markup.stacked(rows), "fillcolor": FILLS[kind], **heavy}


def _name(node: Node) -> str:
    if "length" in node.attrs and node.is_tuple:
        return f"{node.prim.name} {wording.TIMES} {node.attrs['length']:,}"
    return str(node.attrs.get("kind", node.prim.name))


def _number(node: Node) -> str:
    return f"{node.attrs['value']:.4g}"


def _type(node: Node) -> str:
    if node.is_tuple:
        return ""
    shape = wording.extent(node.shape) if node.shape else "scalar"
    return shape if node.is_float else f"{shape} {node.dtype}"


def _kernel_rows(step: Step) -> list[str]:
    if not isinstance(step, LoopNest):
        # One primitive, such as a convolution, may take steps of several kinds.
        kind = "loop" if step.bodies else type(step).__name__.lower()
        written = [wording.extent(ref.shape) for ref in step.targets()][:1]
        return [*([_name(step.node)] if step.node else []), kind, *written]
    ops = [each.op for each in step.instructions if each.op not in ("load", "number")]
    counts = Counter([*ops, *(store.combine for store in step.stores if store.combine)])
    if len(counts) < 2 and counts.total() < 2:
        return [next(iter(counts), "copy"), wording.extent(step.shape)]
    words = ", ".join(f"{n}\N{NO-BREAK SPACE}{op}" if n > 1 else op for op, n in counts.items())
    lines = [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(words, _WIDTH)]
    return [f"{counts.total()} ops, fused", *lines, wording.extent(step.shape)]
