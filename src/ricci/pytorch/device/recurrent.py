"""The fused cells that LSTM and GRU call on this device, spelled out so that autograd sees their steps.

The last result of each is a workspace for a fused backward pass, which is then never called.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ricci.pytorch.backend.lowerings.table import aten


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    given, held = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, keep = ((a + b).sigmoid() for a, b in zip(given[:2], held))
    candidate = (given[2] + reset * held[2]).tanh()
    return candidate + keep * (state - candidate), candidate


CELLS: dict[Any, Callable[..., Any]] = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
}
