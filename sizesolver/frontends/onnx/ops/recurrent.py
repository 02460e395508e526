"""Recurrent layers."""

from __future__ import annotations

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import given, require_between, require_no_crash
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel
from sizesolver.ir.context import NoRule
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same
from sizesolver.rules.links import MIX, follows
from sizesolver.rules.operands import require_features, require_rank

_LSTM, _QUANTISED = "LSTM", "com.microsoft.DynamicQuantizeLSTM"
# The axes of the input that must not be empty.
_FILLED = {_LSTM: (1,), _QUANTISED: (1,), "GRU": (0, 1), "RNN": ()}


@kernel(role=Role.FEATURES, growth=Growth.NEVER)
def _recurrent(
    input: Tensor,
    weight: Tensor,
    lengths: Tensor | None,
    *states: Tensor,
    directions: Dim,
    width: int,
) -> tuple[Tensor, ...]:
    steps, batch, _ = shape(input)
    state = directions, batch, width
    if lengths is not None:
        require_same(shape(lengths), (batch,), "the lengths and the batch")
        require_between(lengths, 0, steps, "a length")
    for each in states:
        require_same(shape(each), state, "the given and the expected state")
    output = new_tensor((steps, *state), input.dtype)
    follows(output, input, {2: MIX}, to=(0, 2, 3), exact=False)
    return output, new_tensor(state, input.dtype), new_tensor(state, input.dtype)


@translates(*_FILLED)
def recurrent(node: Node, input: Value, weight: Value, hidden: Value, *others: Value) -> Value:
    if node.get("layout"):
        raise NoRule("its batch comes first")
    dims, weights = dims_of(input), dims_of(weight)
    require_rank(dims, 3, 3)
    features, width = 1 if node.op == _QUANTISED else 2, node.get("hidden_size")
    require_features(dims, weights[features])
    require_same([width], [dims_of(hidden)[features]], "hidden_size and the weights")
    require_no_crash(dims, _FILLED[node.op])
    lengths = others[1] if len(others) > 1 else None
    states = given(*others[2:4])
    return _recurrent(input, weight, lengths, *states, directions=weights[0], width=width)
