"""Recurrent layers, from `[batch, time, in]` to `[batch, time, units]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphad.errors import OpError
from graphad.graph.channels import Use, channels
from graphad.graph.initial import fan_in_uniform
from graphad.graph.op import op
from graphad.graph.site import parameter
from graphad.ir.dtypes import BOOL, FLOAT
from graphad.ir.leaves import iota, placeholder, zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.indexing import in_range
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.pointwise import cast, promote, sigmoid, tanh, where
from graphad.ops.checks import at_least, integers, laid_out
from graphad.ops.layers import linear

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Cell:
    """One step's gates: `given` has the input's share of each, and `fed_back` the state's."""

    def __init__(
        self, name: str, x: Node, units: int, gates: int, weights: Sequence[Node | None]
    ) -> None:
        laid_out(x, "batch, time, features", name)
        at_least(1, units=units)
        width = gates * units
        shapes = (width, x.shape[2]), (width, units), (width,), (width,)
        made = (
            parameter(*each, fan_in_uniform(units))
            for each in zip(_NAMES, weights, shapes, strict=True)
        )
        x, weight_ih, weight_hh, bias_ih, bias_hh = promote([x, *made], FLOAT)
        self._inputs = linear(views.move_axis(x, 1, 0), weight_ih) + bias_ih  # all steps at once
        self.state = placeholder((x.shape[0], units), x.dtype)
        self._item = placeholder(self._inputs.shape[1:], x.dtype)
        self.given, self.fed_back = (
            [views.narrow(each, 1, gate * units, units) for gate in range(gates)]
            for each in (self._item, linear(self.state, weight_hh) + bias_hh)
        )

    def run(
        self,
        following: dict[Node, Node],
        reverse: bool,
        lengths: Node | None,
        initial: Sequence[Node | None],
        return_state: bool,
    ) -> Any:
        """`following` has the next value of each state, and the hidden one first."""
        items, (length, batch, _) = {self._item: self._inputs}, self._inputs.shape
        for start in (each for each in initial if each and each.shape != self.state.shape):
            raise OpError(f"starts from the shape {start.shape}, but needs {self.state.shape}")
        starts = {
            state: cast(start, dtype=state.dtype) if start else zeros_like(state)
            for state, start in zip(following, initial, strict=True)
        }
        results = [*following.values(), following[self.state]]
        if lengths:
            if lengths.shape != (batch,):
                raise OpError(f"has lengths of shape {lengths.shape}, but needs {(batch,)}")
            lengths = in_range(
                integers(lengths, "its lengths"), low=0, end=length + 1, noun="length"
            )
            is_real = placeholder((batch, 1), BOOL)
            items[is_real] = views.spread(
                iota(length=length), (length, batch, 1), [0]
            ) < views.spread(lengths, (length, batch, 1), [1])
            results = [where(is_real, *pair) for pair in zip(results, [*following, 0], strict=True)]
        *last, hidden = loop(starts, items, results, length, reverse)
        return (
            (views.move_axis(hidden, 0, 1), *last)
            if return_state
            else views.move_axis(hidden, 0, 1)
        )


@op
def lstm(
    x: Node,
    units: int,
    reverse: bool = False,
    weight_ih: Node | None = None,
    weight_hh: Node | None = None,
    bias_ih: Node | None = None,
    bias_hh: Node | None = None,
    lengths: Node | None = None,
    h0: Node | None = None,
    c0: Node | None = None,
    return_state: bool = False,
) -> Any:
    """An LSTM's hidden states, from `h0` and `c0` or else zeros. `reverse` runs from the last step.

    Beyond each row's length in `lengths`, the states stay and the result is 0. With `return_state`,
    it gives a tuple of that result and the last `h` and `c`.
    """
    cell = _Cell("lstm", x, units, 4, [weight_ih, weight_hh, bias_ih, bias_hh])
    memory = placeholder(cell.state.shape, cell.state.dtype)
    enter, forget, new, leave = (a + b for a, b in zip(cell.given, cell.fed_back, strict=True))
    kept = sigmoid(forget) * memory + sigmoid(enter) * tanh(new)
    return cell.run(
        {cell.state: sigmoid(leave) * tanh(kept), memory: kept},
        reverse,
        lengths,
        [h0, c0],
        return_state,
    )


@op
def gru(
    x: Node,
    units: int,
    reverse: bool = False,
    weight_ih: Node | None = None,
    weight_hh: Node | None = None,
    bias_ih: Node | None = None,
    bias_hh: Node | None = None,
    lengths: Node | None = None,
    h0: Node | None = None,
    return_state: bool = False,
) -> Any:
    """A GRU's hidden states, with the arguments of `lstm`. Its only state is `h`."""
    cell = _Cell("gru", x, units, 3, [weight_ih, weight_hh, bias_ih, bias_hh])
    reset, keep = (sigmoid(cell.given[i] + cell.fed_back[i]) for i in (0, 1))
    new = tanh(cell.given[2] + reset * cell.fed_back[2])
    return cell.run(
        {cell.state: new + keep * (cell.state - new)}, reverse, lengths, [h0], return_state
    )


@channels(lstm, gru)
def _recurrent_channels(use: Use) -> Any:
    batch, time, features = use.axes("x")
    use.pin(time)
    units = use.free(use["units"])
    gates = units.tiled(len(use.axes("weight_hh")[0]) // len(units))
    use.sums(features, use.lay("weight_ih", gates, features)[1])
    use.sums(units, use.lay("weight_hh", gates, units)[1])
    use.lay("bias_ih", gates)
    use.lay("bias_hh", gates)
    use.follows("units", units)
    starts = [key for key in ("h0", "c0") if key in use.vertex.definition.parameters]
    for key in starts:
        use.lay(key, batch, units)
    use.lay("lengths", batch)
    hidden = [use.join(batch), use.join(time), units]
    return (hidden, *[hidden[::2]] * len(starts)) if use["return_state"] else hidden
