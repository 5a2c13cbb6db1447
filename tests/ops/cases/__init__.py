"""The catalogue: a line for each case, in a file for each topic. `case.py` explains a line."""

from tests.ops.cases import arithmetic, indexing, layers, linalg, products, reductions, shapes

CASES = [
    case
    for topic in (arithmetic, reductions, shapes, indexing, products, linalg, layers)
    for case in topic.CASES
]
