"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import Layout, new_tensor, shape
from sizesolver.rules.api import require_same, rules_with
from sizesolver.rules.links import MIX, follows
from sizesolver.rules.operands import float_dtype, require_features, require_rank
from sizesolver.rules.strides import following_strides

rule = rules_with(growth=Growth.NEVER)

_LSTM_GATES = 4


def _state_widths(hx: Any, hidden_weight: Tensor) -> list[tuple[Tensor, Dim]]:
    """Each state with the width that it must have. An LSTM has two, and may project the first."""
    gates, width = shape(hidden_weight)
    if isinstance(hx, Tensor):
        return [(hx, width)]
    hidden, cell = hx
    return [(hidden, width), (cell, gates // _LSTM_GATES)]


@rule("torch.lstm", "torch.gru", role=Role.FEATURES)
def recurrent(
    input: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    if not isinstance(has_biases, bool):
        raise NoRule  # a packed sequence, whose lengths are data
    dims = shape(input)
    require_rank(dims, 3, 3)
    time = 1 if batch_first else 0
    require(dims[time] >= 1, "needs at least one time step, got {}", dims[time], axis=time)
    require_features(dims, shape(params[0])[1])
    directions = 2 if bidirectional else 1
    states = []
    for state, width in _state_widths(hx, params[1]):
        expected = (num_layers * directions, dims[1 - time], width)
        require_same(shape(state), expected, "the given and the expected state")
        states.append(new_tensor(expected, float_dtype(input, params[0], state)))
    features = directions * shape(params[1])[1]
    memory = Layout((1, 0, 2)) if batch_first else None  # computed time step by time step
    output = new_tensor((*dims[:2], features), states[0].dtype, memory)
    return follows(output, input, {-1: MIX}, exact=False), *states


@rule("torch.rnn_tanh", "torch.rnn_relu", role=Role.FEATURES)
def plain_recurrent(input: Tensor, hx: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """These kernels stretch a batch of one over the state's, which their layer does not allow."""
    batch = shape(input)[0 if args[-1] else 1 :][:1]
    if not holds(all_of(*map(eq, batch, shape(hx)[1:]))):
        raise NoRule
    return recurrent(input, hx, *args)


@rule("torch.lstm_cell", "torch.gru_cell", "torch.rnn_tanh_cell", "torch.rnn_relu_cell")
def cell(
    input: Tensor,
    hx: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    dims = shape(input)
    require_rank(dims, 2, 2)
    require_features(dims, shape(w_ih)[1])
    states = []
    for state, width in _state_widths(hx, w_hh):
        require_same(shape(state), (dims[0], width), "the given and the expected state")
        result = new_tensor((dims[0], width), float_dtype(input, w_ih, state))
        states.append(following_strides(result, state))
    follows(states[0], input, {-1: MIX}, exact=False)
    return states[0] if isinstance(hx, Tensor) else tuple(states)
