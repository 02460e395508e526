"""Recurrent layers."""

from __future__ import annotations

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import given, require_between
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same
from sizesolver.rules.links import MIX, follows
from sizesolver.rules.operands import require_features, require_rank

_LSTM, _QUANTISED = "LSTM", "com.microsoft.DynamicQuantizeLSTM"
# The axes of the input that must not be empty: there, onnxruntime ends the process.
_FILLED = {_LSTM: (1,), _QUANTISED: (1,), "GRU": (0, 1), "RNN": ()}


@kernel(role=Role.FEATURES, growth=Growth.NEVER)
def _recurrent(
    input: Tensor, weight: Tensor, lengths: Tensor | None, *states: Tensor, state: tuple[Dim, ...]
) -> tuple[Tensor, ...]:
    """`state` is the shape of one: directions, batch and width."""
    steps, batch, _ = shape(input)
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
    require_features(dims, weights[1 if node.op == _QUANTISED else 2])
    for axis in _FILLED[node.op]:
        require(dims[axis] >= 1, "needs a size of at least 1, got {}", dims[axis], axis=axis)
    lengths = others[1] if len(others) > 1 else None
    state = (weights[0], dims[1], node.get("hidden_size"))
    return _recurrent(input, weight, lengths, *given(*others[2:4]), state=state)
