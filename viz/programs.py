"""What a graph compiles to, in DOT: its primitives, or the kernels into which those are fused."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from graphad.backends.planning.buffers import Buffer
from graphad.backends.planning.steps import LoopNest, Step
from graphad.debug.diagnosis.structure import variables
from graphad.errors import GraphadError
from graphad.graph.graph import Graph
from graphad.graph.values import atoms
from graphad.graph.vertex import Vertex
from graphad.ir.function import Function, bodies_of
from graphad.ir.leaves import full, full_like, leaf
from graphad.ir.node import Node
from graphad.ir.program import Program, finish
from graphad.model import computations, gradients
from graphad.viz import labels, markup
from graphad.viz.lowering import lowered
from graphad.viz.markup import FILLS, GRADIENT, INK, PARAMS, SOFT, text
from graphad.viz.picture import Picture

_SIZE = 8  # of `batch` and the like. At 1, sums and broadcasts would be simplified away.
_WIDTH = 36  # of a line of ops


@dataclass(eq=False)
class Cell:
    """A primitive, a kernel, or an array that comes from outside."""

    rows: list[str]
    node: Node | None
    sources: list[Cell] = field(default_factory=list)
    loop: Cell | None = None  # in whose body it runs
    is_argument: bool = False
    results: list[str] = field(default_factory=list)  # of the program, that it gives

    @property
    def vertex(self) -> str:
        return self.node.origin.path if self.node and self.node.origin else ""

    @property
    def is_backward(self) -> bool:
        own = self.node is not None and self.node.phase in ("partial", "backward")
        return own and not self.is_argument


def picture_of_program(
    graph: Graph, level: str, passes: str, focused: Sequence[Vertex], training: bool
) -> Picture:
    """The program for the outputs, or with a backward pass for the loss and its gradients."""
    has_backward = passes != "forward"
    wrt = variables(graph) if has_backward else []
    ends = [computations.scalar(graph, None)] if has_backward else [graph[p] for p in graph.outputs]
    with lowered(graph, ends, wrt, _SIZE, training) as lowering:
        results = [(v.name, node) for v in ends for node in atoms(lowering.values[v])]
        if has_backward:
            loss = results[0][1]
            found = gradients.reverse_pass(lowering, loss, full_like(loss, 1), wrt)[0]
            results += [(f"gradient of {v.name}", x) for v, x in zip(wrt, found, strict=True) if x]
        program = finish([node for _, node in results])
    cells, outputs = _kernels(program) if level == "kernels" else _primitives(program)
    for (label, _), cell in zip(results, outputs, strict=True):
        if cell:
            cell.results.append(label)
    if not (cells := _chosen(cells, {vertex.name for vertex in focused}, passes)):
        raise GraphadError(
            f"there are no {level} to draw",
            "The work of a vertex may be fused into its reader's. Widen the focus.",
        )
    sizes = ", ".join(f"{name} = {size}" for name, size in lowering.sizes.items())
    legend: str = text(sizes and f"for {sizes}", SOFT)
    if any(cell.is_backward for cell in cells):
        legend += text("    orange: the backward pass", GRADIENT)
    return Picture(markup.document(_statements(graph, cells), [legend]), len(cells))


def _argument(node: Node) -> Cell:
    return Cell([str(node.attrs["key"]), _type(node)], node, is_argument=True)


def _primitives(program: Program) -> tuple[list[Cell], list[Cell | None]]:
    """All the cells, and that of each output."""
    known = {node: _argument(node) for node in program.function.params}
    cells = list(known.values())

    def add(function: Function, known: dict[Node, Cell], loop: Cell | None) -> None:
        for node in (node for node in function.nodes if node.prim not in (full, leaf)):
            numbers = [f"{arg.attrs['value']:.4g}" for arg in node.args if arg.prim is full]
            name = " ".join([_name(node), *(numbers if not node.is_tuple else ())])
            sources = [known[arg] for arg in node.args if arg in known]
            known[node] = Cell([name, _type(node)], node, sources, loop)
            cells.append(known[node])
            for body in bodies_of(node):
                add(body, {}, known[node])

    add(program.function, known, None)
    return cells, [known.get(node) for node in program.function.results]


def _kernels(program: Program) -> tuple[list[Cell], list[Cell | None]]:
    from graphad.backends.native.kernels import Abilities
    from graphad.backends.planning.planner import plan

    planned = plan(program, Abilities())
    cells = [_argument(node) for node in program.function.params]
    writers: dict[Buffer, list[Cell]] = defaultdict(list)
    for cell, ref in zip(cells, planned.inputs, strict=True):
        writers[ref.buffer].append(cell)

    def add(steps: Sequence[Step], loop: Cell | None) -> None:
        for step in steps:
            # What no step has written is the current item of the loop, if there is one.
            item = [loop] if loop else []
            sources = [cell for ref in step.sources() for cell in writers[ref.buffer.owner] or item]
            cells.append(cell := Cell(_kernel_rows(step), step.node, sources, loop))
            for body in step.bodies:
                add(body, cell)
            for ref in step.targets():
                writers[ref.buffer.owner].append(cell)

    add(planned.steps, None)
    return cells, [next(reversed(writers[ref.buffer.owner]), None) for ref in planned.outputs]


def _chosen(cells: Sequence[Cell], paths: Collection[str], passes: str) -> list[Cell]:
    """The cells of these vertices and passes, what they read, and the loops around them."""
    kept = {cell for cell in cells if not paths or cell.vertex in paths}
    kept = {cell for cell in kept if passes != "backward" or cell.is_backward}
    for cell in reversed(cells):
        if cell in kept and cell.loop:
            kept.add(cell.loop)
    kept.update([source for cell in kept for source in cell.sources])
    return [cell for cell in cells if cell in kept]


def _statements(graph: Graph, cells: Sequence[Cell]) -> Iterator[str]:
    numbers = {cell: number for number, cell in enumerate(cells)}
    inside: dict[Cell | None, list[Cell]] = defaultdict(list)
    for cell in cells:
        inside[cell.loop if cell.loop in numbers else None].append(cell)

    def body(loop: Cell | None, level: int) -> Iterator[str]:
        for cell in inside[loop]:
            box = markup.node(numbers[cell], **_look(graph, cell))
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


def _look(graph: Graph, cell: Cell) -> dict[str, object]:
    name, *rest = cell.rows
    rows = [text(name, INK, 10, bold=True), *(text(row, SOFT) for row in rest)]
    rows += [] if cell.is_argument else [text(cell.vertex, PARAMS)]
    rows += [text(f"= {label}", INK, bold=True) for label in cell.results]
    kind = "loss" if cell.is_backward else "plain"
    if cell.is_argument:
        kind = "layer" if name in graph.params else "input"
    heavy = {"penwidth": 1.8} if cell.results else {}
    return {"label": markup.stacked(rows), "fillcolor": FILLS[kind], **heavy}


def _name(node: Node) -> str:
    if "length" in node.attrs and node.is_tuple:
        return f"{node.prim.name} {labels.TIMES} {node.attrs['length']:,}"
    return str(node.attrs.get("kind", node.prim.name))


def _type(node: Node) -> str:
    if node.is_tuple:
        return ""
    shape = labels.extent(node.shape) if node.shape else "scalar"
    return shape if node.is_float else f"{shape} {node.dtype}"


def _kernel_rows(step: Step) -> list[str]:
    if not isinstance(step, LoopNest):
        # One primitive, such as a convolution, may take steps of several kinds.
        kind = "loop" if step.bodies else type(step).__name__.lower()
        written = [labels.extent(ref.shape) for ref in step.targets()][:1]
        return [*([_name(step.node)] if step.node else []), kind, *written]
    ops = [each.op for each in step.instructions if each.op not in ("load", "number")]
    counts = Counter([*ops, *(store.combine for store in step.stores if store.combine)])
    if len(counts) < 2 and counts.total() < 2:
        return [next(iter(counts), "copy"), labels.extent(step.shape)]
    words = ", ".join(f"{n}\N{NO-BREAK SPACE}{op}" if n > 1 else op for op, n in counts.items())
    lines = [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(words, _WIDTH)]
    return [f"{counts.total()} ops, fused", *lines, labels.extent(step.shape)]
