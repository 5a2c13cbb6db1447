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
    densities,
    derivatives,
    equations,
    factorizations,
    indexing,
    layers,
    linalg,
    losses,
    normalization,
    numpy_api,
    products,
    recurrent,
    reductions,
    resizing,
    samples,
    scattering,
    shapes,
    special,
    transcendental,
)

# isort: split
# Last, since it says which of the others take complex numbers.
from graphad.ops import complex

__all__ = ["MODULES", "numpy_api"]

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
    resizing,
    normalization,
    losses,
    densities,
)
