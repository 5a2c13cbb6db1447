"""Whether a tensor that PyTorch's newer exporter worked out trains as its parameters did."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from graphad.ir.node import Array
from graphad.onnx.reading.calls import function_of, is_fresh

# `val` is a step within a call.
_COPY = "val|clone|contiguous|alias|detach_?|lift_fresh_copy|to|_to_copy|type_as|convert_\\w+"
_TURN = "t|numpy_t|m_t|permute|transpose|movedim"
_RESHAPE = "(_unsafe_)?view(_as)?|reshape|(un)?flatten|(un)?squeeze|neg"
_CUT = "slice|narrow|select|getitem|split(_with_sizes)?|chunk|unbind|flip"
_REPEAT = "expand(_as)?|repeat|tile|embedding|index(_select)?|gather"


@dataclass(frozen=True)
class Fold:
    variables: list[str]  # the steps from the module's tensors to this one
    parameters: int  # how many of those tensors train
    others: int

    def _beyond(self, *kinds: str) -> set[str]:
        functions = {function_of(each) for each in self.variables if not is_fresh(each)}
        return {each for each in functions if not re.fullmatch("|".join(kinds), each)}

    @property
    def is_transpose(self) -> bool:
        return not self._beyond(_COPY, _TURN)

    def constraints(self, array: Array) -> list[str]:
        """The functions that bound its numbers, as a mask or `exp` does, and no longer do."""
        harmless = [_COPY, _TURN, _RESHAPE, _CUT]
        is_shift = self.parameters == 1 and not self._beyond(_COPY, _RESHAPE, "add|r?sub")
        if is_shift and not self.others:  # such as `1 + weight`
            return []
        if self.parameters > 1 and not (self.others or any(map(is_fresh, self.variables))):
            harmless.append("cat|stack")
        if self._beyond(*harmless) and not _may_repeat(array):
            harmless.append(_REPEAT)
        return sorted(self._beyond(*harmless))


def _may_repeat(array: Array) -> bool:
    distinct = np.unique(array).size
    if distinct == 1:  # as before training: only a single row is taken to be the parameter itself
        return any(size > 1 for size in array.shape[:-1])
    return distinct < 0.95 * array.size
