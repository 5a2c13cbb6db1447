"""The steps of a plan as text, one to a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphad.backends.planning.buffers import Buffer, Ref
from graphad.backends.planning.steps import LoopNest, Product, Step, Subplan


def listing(steps: Iterable[Step], inputs: Iterable[Ref], outputs: Iterable[Ref]) -> str:
    names = {ref.buffer: f"in{i}" for i, ref in enumerate(inputs)}
    names |= {ref.buffer: f"out{i}" for i, ref in enumerate(outputs)}
    return "\n".join(_lines(steps, names, ""))


def _lines(steps: Iterable[Step], names: dict[Buffer, str], indent: str) -> Iterator[str]:
    def listed(refs: Iterable[Ref]) -> str:
        owners = dict.fromkeys(ref.buffer.owner for ref in refs)
        return ", ".join(names.setdefault(each, f"b{len(names)}") for each in owners)

    for step in steps:
        work = [step.node.prim.name] if step.node else []
        if isinstance(step, LoopNest):
            work = _work_of(step)
        elif isinstance(step, Product) and step.epilogue:
            work += _work_of(step.epilogue)
        line = f"{type(step).__name__}({listed(step.sources())})"
        written = listed(step.targets())
        yield f"{indent}{written and written + ' = '}{line}: {', '.join(work) or 'copy'}"
        inner = [step.steps_for(*step.inputs, *step.outputs)] if isinstance(step, Subplan) else []
        for body in (*step.bodies, *inner):
            yield from _lines(body, names, indent + "    ")


def _work_of(nest: LoopNest) -> list[str]:
    work = [each.op for each in nest.instructions if each.op not in ("load", "number")]
    work += [store.combine for store in nest.stores if store.combine]
    return work + ["test"] * len(nest.tests)
