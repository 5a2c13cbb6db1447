"""The vocabulary. Importing this registers every op."""

from graphad.ops import (
    activations,
    arithmetic,
    attention,
    blocks,
    control,
    convolution,
    creation,
    cumulative,
    declarations,
    derivatives,
    equations,
    factorizations,
    indexing,
    layers,
    linalg,
    losses,
    normalization,
    products,
    recurrent,
    reductions,
    samples,
    scattering,
    shapes,
    special,
    transcendental,
)

# isort: split
# Last, since it says which of the others take complex numbers.
from graphad.ops import complex

# In the order of the reference.
MODULES = (
    declarations,
    blocks,
    control,
    equations,
    derivatives,
    arithmetic,
    special,
    transcendental,
    complex,
    reductions,
    cumulative,
    samples,
    shapes,
    indexing,
    scattering,
    creation,
    products,
    linalg,
    factorizations,
    activations,
    layers,
    attention,
    recurrent,
    convolution,
    normalization,
    losses,
)
