"""`nn.LSTM` and `nn.GRU`, whose cells PyTorch leaves to each device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._dispatcher import ABOVE_AUTOGRAD, find, implements


def _kernel(name: str, results: int, parameters: str) -> Callable[..., Any]:
    def refuse(reason: str, arguments: Any, keywords: Any) -> None:
        raise RuntimeError(f"the shapes of an LSTM's input, state and weights do not agree: {reason}")

    kernel = _native.kernel(name, results, [(one, None) for one in parameters.split()], [], False, refuse)
    assert kernel is not None
    return kernel


_recurrence = _kernel("lstm_recurrence", 2, "projected weight hidden cell is_reversed")
_recurrence_backward = _kernel("lstm_recurrence_backward", 4, "gradient history weight hidden cell is_reversed")


class _Recurrence(torch.autograd.Function):
    """One direction of one layer. Its result is the hidden state after each time, and then the final cell."""

    @staticmethod
    def forward(
        context: Any, projected: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, is_reversed: bool
    ) -> Any:
        trail, history = _recurrence(projected, weight, hidden, cell, is_reversed)
        context.save_for_backward(history, weight, hidden, cell)
        context.is_reversed = is_reversed
        return trail

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> Any:
        return *_recurrence_backward(gradient, *context.saved_tensors, context.is_reversed), None


@implements("lstm.input", keys=ABOVE_AUTOGRAD)
def _lstm(
    x: Tensor,
    state: Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> Any:
    directions, per_direction = 1 + is_bidirectional, 2 + 2 * has_biases
    # An LSTM with projections goes cell by cell. So does any with cuDNN off, as programs ask for second derivatives.
    is_plain = len(parameters) == layers * directions * per_direction and x.dim() == 3 and x.numel()
    if not (is_plain and torch.backends.cudnn.enabled) or torch._C._are_functorch_transforms_active():
        options = (has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first)
        return find("lstm.input").decompose(x, state, parameters, *options)

    x, hiddens, cells = x.transpose(0, 1) if is_batch_first else x, [], []
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout, is_training and layer > 0), []
        for is_reversed in (False, True)[:directions]:
            index = layer * directions + is_reversed
            to_gates, recurrent, *biases = parameters[index * per_direction :][:per_direction]
            projected = torch.nn.functional.linear(x, to_gates, biases[0] + biases[1] if has_biases else None)
            first = state[0][index], state[1][index]
            trail = _Recurrence.apply(projected, recurrent.to(projected.dtype), *first, is_reversed).to(projected.dtype)
            outputs.append(trail[:-1])
            hiddens.append(trail[0 if is_reversed else -2])
            cells.append(trail[-1])
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if is_batch_first else x, torch.stack(hiddens), torch.stack(cells)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@implements("_thnn_fused_lstm_cell", keys=ABOVE_AUTOGRAD)
def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


@implements("_thnn_fused_gru_cell", keys=ABOVE_AUTOGRAD)
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    new = torch.tanh(input_new + torch.sigmoid(input_reset + hidden_reset) * hidden_new)
    return new + torch.sigmoid(input_update + hidden_update) * (hidden - new), from_input
