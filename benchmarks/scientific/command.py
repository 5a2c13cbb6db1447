"""Times graphad beside JAX and CasADi on scientific programs in float64, and prints a table.

It measures as for the networks: in fresh processes with empty caches that take turns, and whose
results must agree. The exit status is 1 if graphad fails or a peer disagrees with it.
"""

import statistics

from benchmarks import groups
from benchmarks.engines import OURS
from benchmarks.report import ratio
from benchmarks.scientific import GRADBENCH, PROGRAMS
from benchmarks.scientific.program import FUNCTION

PEERS = {"jax": "jax.jit", "casadi": "CasADi"}
FIELDS = {"step": "Ratio", "first_gradient": "Ratio to the first result"}
LEGEND = (
    "A ratio is the best peer's time over graphad's: above 1, it is ahead. The first result counts"
    " from the start of the process, with empty caches. The last column is graphad's alone."
)


def as_markdown(results):
    rows = [_row(name, figures) for name, figures in results.items()]
    summaries = [_summary(results, field) for field in FIELDS]
    return "\n\n".join([LEGEND, groups.table(rows), *filter(None, summaries)])


def _row(name, figures):
    def cell(field):
        best, jax = ratio(figures, field, PEERS), ratio(figures, field, ["jax"])
        return groups.ratio_cell(best) + (f" (JAX: {jax:.2f})" if jax and jax != best else "")

    share = ratio(figures, "step", [FUNCTION])
    return {
        "Program": f"`{name}`",
        **groups.step_cells(figures, PEERS),
        **{title: cell(field) for field, title in FIELDS.items()},
        "Gradient over function": groups.ratio_cell(share and 1 / share),
    }


def _summary(results, field):
    ratios = {name: ratio(figures, field, PEERS) for name, figures in results.items()}
    ratios = {name: found for name, found in ratios.items() if found}
    if not ratios:
        return None
    worst = min(ratios, key=ratios.get)
    parts = [f"the worst is {ratios[worst]:.2f} (`{worst}`)"]
    if evals := [found for name, found in ratios.items() if name in GRADBENCH]:
        mean = statistics.geometric_mean(evals)
        parts.insert(0, f"the geometric mean over {len(evals)} of GradBench's evals is {mean:.2f}")
    if failed := [f"`{name}`" for name, figures in results.items() if figures[OURS].failure]:
        parts.append(f"graphad gave no result for {', '.join(failed)}")
    return f"{FIELDS[field]}: {'; '.join(parts)}."


def main(arguments=None):
    command = "python -m benchmarks --group scientific"
    options = groups.parse_options(arguments, command, __doc__, PROGRAMS, list(PEERS))
    return groups.run(options, PROGRAMS, as_markdown)
