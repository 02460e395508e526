"""Cases for the ops that torch's samples and plain operands do not get through a trace.

A key lists ops, by their spelling or their base name. A case is a function of the op and the
input, and the input's shape.
"""

import pytest
import torch
from torch import ones

from sizesolver.ir.tensor import ShapeTensor


def recurrent(op, x):
    gates = 2 * {"lstm": 4, "gru": 3}.get(op.__name__.removesuffix("_cell"), 1)
    weights = [ones(gates, 3), ones(gates, 2)]
    is_cell = op.__name__.endswith("_cell")
    state = ones(4, 2) if is_cell else x.new_ones(1, x.shape[1], 2)
    states = (state, state) if "lstm" in op.__name__ else state
    if is_cell:
        return op(x[0], states, *weights)
    return op(x, states, weights, False, 1, 0.0, False, False, False)


def with_gradients(use):
    def case(op, x):
        with torch.enable_grad():
            leaf = x.clone().requires_grad_()
            return use(op, leaf), leaf * 2

    return case


def stored_gradient(op, leaf):
    leaf.sum().backward()
    return op(leaf)


def sized_by(read):
    """For an op that returns a Python value, which shows as the size of the output."""
    return lambda op, x: x.new_ones(int(read(op, x)))


def count(x):
    return torch.ones_like(x, dtype=torch.int64).sum()


def on_an_accelerator(op, x):
    """There may be none to ask; the sizes are those on the CPU."""
    return op(x) if type(x) is ShapeTensor else x


def written(op, x):
    op(x, (slice(None), slice(1, 4)), ones(3))
    return x


def vision(name):
    return getattr(pytest.importorskip("torchvision.ops"), name.partition("::")[2])


def pooling(rank):
    shape = "2,3,L" + ",5" * (rank - 1)
    return {
        f"lp_pool{rank}d": (lambda op, x: op(x, 2, 3, 2), shape),
        f"torch.max_pool{rank}d max_pool{rank}d_with_indices": (lambda op, x: op(x, 3, 2), shape),
        f"torch.adaptive_max_pool{rank}d adaptive_max_pool{rank}d_with_indices": (
            lambda op, x: op(x, 3),
            shape,
        ),
        f"fractional_max_pool{rank}d_with_indices": (lambda op, x: op(x, 2, 3), shape),
    }


def observed(op, x):
    switches, ranges = [ones(1).long(), ones(1).long()], [-ones(()), ones(())]
    return op(x, *switches, *ranges, ones(1), ones(1).int(), 0.01, 0, 255, 0)


def positions(x):
    return torch.arange(x.shape[0])[None]


_CASES = {
    **pooling(1),
    **pooling(2),
    **pooling(3),
    "torch.convolution": (
        lambda op, x: op(x, ones(4, 2, 3), None, [2], [1], [2], False, [0], 1),
        "1,2,L",
    ),
    "_assert_async": (lambda op, x: op(x.new_ones(len(x)).sum() % 3 == 0) or x, "L"),
    "fold": (lambda op, x: op(x, (3, 4), 2), "1,4,L"),
    "affine_grid": (lambda op, x: op(x, (3, 1, x.shape[0], 4), False), "L,2,3"),
    "native_channel_shuffle": (lambda op, x: op(x, 2), "1,L,3"),
    "F.embedding F.embedding_bag": (lambda op, x: op(positions(x), ones(4, 2)), "L"),
    "spmm": (lambda op, x: op(x, ones(3, 4)), "2,L"),
    "einsum": (lambda op, x: op("ij,jk->ki", x, ones(3, 4)), "2,L"),
    "torch.batch_norm torch.instance_norm": (
        lambda op, x: op(x, ones(3), ones(3), None, None, True, 0.1, 1e-5, False),
        "2,L,4",
    ),
    "torch.dropout torch.dropout_ torch.alpha_dropout torch.alpha_dropout_ feature_dropout"
    " torch.feature_alpha_dropout torch.feature_alpha_dropout_": (
        lambda op, x: op(x, 0.5, True),
        "2,3,L",
    ),
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell": (
        recurrent,
        "5,L,3",
    ),
    "_nested_tensor_from_mask_left_aligned": (
        lambda op, x: (op(x, ones(2, 3, dtype=torch.bool)), x),
        "2,L,4",
    ),
    "rand randperm fftfreq rfftfreq bartlett_window blackman_window hamming_window hann_window"
    " kaiser_window": (lambda op, x: op(x.shape[0]), "L"),
    "torch.polygamma torch.special.polygamma": (lambda op, x: op(1, x), "2,L"),
    "Tensor.float_power_": (lambda op, x: op(x, ones(3)), "2,L:float64"),
    "_parse_to": (lambda op, x: x.to(op(x.double())[1]), "2,L"),
    "conv_tbc": (lambda op, x: op(x, ones(5, 3, 4), ones(4), 1), "L,2,3"),
    "grid_sampler": (lambda op, x: op(ones(3, 2, 4, 4), x, 0, 1, False), "L,3,5,2"),
    "fake_quantize_per_tensor_affine": (lambda op, x: op(x, 0.1, 0, 0, 255), "2,L"),
    "fake_quantize_per_channel_affine": (
        lambda op, x: op(x, ones(3), ones(3).int(), 1, 0, 255),
        "2,L",
    ),
    "fused_moving_avg_obs_fake_quant": (observed, "2,L"),
    "unbind": (lambda op, x: op(x, 0), "2,L"),
    "unsafe_split": (lambda op, x: op(x, 2), "5,L"),
    "unsafe_split_with_sizes": (lambda op, x: op(x, [1, 2]), "L,2"),
    "__setitem__": (written, "2,L"),
    "_is_all_true _is_any_true": (lambda op, x: op(x), "2,L:bool"),
    "cuda pin_memory": (on_an_accelerator, "2,L"),
    "item tolist": (lambda op, x: x.new_ones(op(count(x))), "2,L"),
    "__int__ __index__": (sized_by(lambda op, x: op(count(x) % 3)), "L"),
    "_grouped_mm": (lambda op, x: op(x, ones(2, 4, 8), (count(x) * ones(2)).int()), "L,4"),
    "__float__": (sized_by(lambda op, x: int(op(count(x) % 3))), "L"),
    "__bool__ is_nonzero": (sized_by(lambda op, x: op(count(x) - 3)), "L"),
    "torch.autograd.grad": (with_gradients(lambda op, x: op(x.sum(), x)), "2,L"),
    "backward": (with_gradients(lambda op, x: op(x * 2)), "L"),
    "Tensor.grad": (with_gradients(stored_gradient), "2,L"),
    "register_hook": (with_gradients(lambda op, x: op(x, torch.neg)), "2,L"),
    "retain_grad": (with_gradients(lambda op, x: op(x * 2)), "2,L"),
    "torchvision::roi_align": (lambda op, x: vision(op)(ones(1, 2, 4, 4), x, (2, 3)), "3,L"),
    "torchvision::nms": (lambda op, x: vision(op)(x[:5], x[:, 0], 0.5), "L,4"),
    "torchvision::deform_conv2d": (
        lambda op, x: vision(op)(x, ones(1, 12, 3, 2), ones(4, 2, 3, 2)),
        "1,2,L,3",
    ),
}
HAND_MADE = {name: case for names, case in _CASES.items() for name in names.split()}
