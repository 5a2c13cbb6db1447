"""Edits that keep what a model has learnt.

Each takes a `Model` or a `Trainer` and gives a new one of the same kind. The old one is untouched.
"""

from graphad.edit.adapters import add_lora, merge_lora
from graphad.edit.disconnecting import disconnect
from graphad.edit.inserting import insert
from graphad.edit.layers import set_activation, set_kernel
from graphad.edit.preservation import FunctionChangedWarning
from graphad.edit.structure import connect, remove
from graphad.edit.widths import resize

__all__ = [
    "FunctionChangedWarning",
    "add_lora",
    "connect",
    "disconnect",
    "insert",
    "merge_lora",
    "remove",
    "resize",
    "set_activation",
    "set_kernel",
]
