"""Recurrent layers, from `[batch, time, in]` to `[batch, time, units]`."""

from __future__ import annotations

from collections.abc import Sequence

from graphad.graph.channels import Axis, Use, channels
from graphad.graph.initial import fan_in_uniform
from graphad.graph.op import op
from graphad.graph.site import parameter
from graphad.ir.dtypes import FLOAT
from graphad.ir.leaves import placeholder, zeros_like
from graphad.ir.node import Node
from graphad.ir.primitives import views
from graphad.ir.primitives.loops import loop
from graphad.ir.primitives.pointwise import promote, sigmoid, tanh
from graphad.ops.checks import at_least, laid_out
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

    def run(self, following: dict[Node, Node], reverse: bool) -> Node:
        starts = {state: zeros_like(state) for state in following}
        results = [*following.values(), following[self.state]]
        items, length = {self._item: self._inputs}, self._inputs.shape[0]
        return views.move_axis(loop(starts, items, results, length, reverse)[-1], 0, 1)


@op
def lstm(
    x: Node,
    units: int,
    reverse: bool = False,
    weight_ih: Node | None = None,
    weight_hh: Node | None = None,
    bias_ih: Node | None = None,
    bias_hh: Node | None = None,
) -> Node:
    """An LSTM's hidden states, starting from zeros. `reverse` runs from the last step."""
    cell = _Cell("lstm", x, units, 4, [weight_ih, weight_hh, bias_ih, bias_hh])
    memory = placeholder(cell.state.shape, cell.state.dtype)
    enter, forget, new, leave = (a + b for a, b in zip(cell.given, cell.fed_back, strict=True))
    kept = sigmoid(forget) * memory + sigmoid(enter) * tanh(new)
    return cell.run({cell.state: sigmoid(leave) * tanh(kept), memory: kept}, reverse)


@op
def gru(
    x: Node,
    units: int,
    reverse: bool = False,
    weight_ih: Node | None = None,
    weight_hh: Node | None = None,
    bias_ih: Node | None = None,
    bias_hh: Node | None = None,
) -> Node:
    """A GRU's hidden states, starting from zeros. `reverse` runs from the last step."""
    cell = _Cell("gru", x, units, 3, [weight_ih, weight_hh, bias_ih, bias_hh])
    reset, keep = (sigmoid(cell.given[i] + cell.fed_back[i]) for i in (0, 1))
    new = tanh(cell.given[2] + reset * cell.fed_back[2])
    return cell.run({cell.state: new + keep * (cell.state - new)}, reverse)


@channels(lstm, gru)
def _recurrent_channels(use: Use) -> list[Axis]:
    batch, time, features = use.axes("x")
    use.pin(time)
    units = use.free(use["units"])
    gates = units.tiled(len(use.axes("weight_hh")[0]) // len(units))
    use.sums(features, use.lay("weight_ih", gates, features)[1])
    use.sums(units, use.lay("weight_hh", gates, units)[1])
    use.lay("bias_ih", gates)
    use.lay("bias_hh", gates)
    use.follows("units", units)
    return [use.join(batch), use.join(time), units]
