"""The catalogue: a line for each case, in a file for each topic. `case.py` explains a line."""

from tests.ops.cases import (
    arithmetic,
    complex,
    densities,
    indexing,
    layers,
    linalg,
    products,
    reductions,
    science,
    shapes,
)

_TOPICS = arithmetic, reductions, shapes, indexing, products, linalg, layers, science, complex
_TOPICS += (densities,)
CASES = [case for topic in _TOPICS for case in topic.CASES]
