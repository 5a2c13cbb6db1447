"""The vocabulary. Importing this registers every op."""

from graphad.ops import (
    activations,
    arithmetic,
    blocks,
    convolution,
    creation,
    declarations,
    derivatives,
    indexing,
    layers,
    losses,
    normalization,
    products,
    reductions,
    shapes,
)

# In the order of the reference.
MODULES = (
    declarations,
    blocks,
    derivatives,
    arithmetic,
    reductions,
    shapes,
    indexing,
    creation,
    products,
    activations,
    layers,
    convolution,
    normalization,
    losses,
)
