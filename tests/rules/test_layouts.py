"""Whether a `view` works, after chains of ops that move a tensor about in memory."""

import random

import pytest
import torch
import torch.nn.functional as F
from oracle import FellBack, assert_matches_torch
from releases import needs_free_strides
from sweeps import assert_agrees
from torch import nn

from sizesolver import Budget, solve


def ones(x, *sizes):
    return torch.ones(sizes, dtype=x.dtype)


def last(x):
    return x.contiguous(memory_format=torch.channels_last)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def conv(x, *, kernel=3, weights_last=False, **options):
    weight = ones(x, 2, x.shape[1], kernel, kernel)
    if weights_last:
        weight = weight.to(memory_format=torch.channels_last)
    return F.conv2d(x, weight, padding=kernel // 2, **options)


def attend(x, mask=None):
    return F.scaled_dot_product_attention(x, x, x, mask)


def recur(layer, x, gates):
    weights = [ones(x, 2 * gates, x.shape[3]), ones(x, 2 * gates, 2)]
    state = ones(x, 1, x.shape[1], 2)
    states = (state, state) if layer is torch.lstm else state
    return layer(x[0], states, weights, False, 1, 0.0, False, False, True)[0][None]


# Each takes and returns four axes.
MOVES = {
    "as it is": lambda x: x,
    "channels last": last,
    "to channels last": lambda x: x.to(memory_format=torch.channels_last),
    "from NHWC": lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
    "fresh NHWC": lambda x: x.permute(0, 2, 3, 1).repeat(1, 1, 1, 1).permute(0, 3, 1, 2),
    "from tokens": lambda x: tokens(x).repeat(1, 1, 1).transpose(1, 2).reshape(x.shape),
    "transposed": lambda x: x.transpose(2, 3),
    "batch inside": lambda x: x.transpose(0, 1),
    "every other": lambda x: x[..., ::2],
    "two rows": lambda x: x[:, :, :2],
    "one channel": lambda x: x[:, :1],
    "expanded": lambda x: x[:, :1].expand(-1, 2, -1, -1),
    "expanded rows": lambda x: x[:, :, :1].expand(x.shape),
}
OPS = MOVES | {
    "relu": torch.relu,
    "times two": lambda x: x * 2,
    "scaled in NHWC": lambda x: (x.permute(0, 2, 3, 1) * 2).permute(0, 3, 1, 2),
    "plus plain": lambda x: x + x.new_ones(x.shape),
    "plain plus": lambda x: x.new_ones(x.shape) + x,
    "plus last": lambda x: x + last(x),
    "gate first": lambda x: x.mean((2, 3), keepdim=True) * x,
    "bias": lambda x: x + ones(x, x.shape[1], 1, 1),
    "outer sum": lambda x: x[:, :, :1] + x[..., :1],
    "clone": torch.clone,
    "double": lambda x: x.double(),
    "contiguous": lambda x: x.contiguous(),
    "to contiguous": lambda x: x.to(memory_format=torch.contiguous_format),
    "regrouped": lambda x: x.flatten(2).unflatten(2, x.shape[2:]),
    "batch merged": lambda x: x.flatten(0, 1)[:, None],
    "column": lambda x: x.flatten(2)[..., None].reshape(*x.shape[:2], -1, 1),
    "pad": lambda x: F.pad(x, (1, 0)),
    "pad to even": lambda x: F.pad(x, (0, x.shape[3] % 2)),
    "crop by pad": lambda x: F.pad(x, (0, x.shape[3] % 2 - 1)),
    "replicate": lambda x: F.pad(x, (1, 1, 0, 1), "replicate"),
    "replicate one": lambda x: F.pad(x[0], (1, 1, 0, 1), "replicate")[None],
    "replicate 3d": lambda x: F.pad(x[:, :, None], (1, 1, 0, 1, 0, 0), "replicate")[:, :, 0],
    "circular": lambda x: F.pad(x, (1, 1, 0, 1), "circular"),
    "conv": conv,
    "conv 1x1": lambda x: conv(x, kernel=1),
    "conv, last weights": lambda x: conv(x, weights_last=True),
    "conv 1x1, last weights": lambda x: conv(x, kernel=1, weights_last=True),
    "dilated": lambda x: F.conv2d(x, ones(x, 2, x.shape[1], 2, 2), padding=1, dilation=2),
    "depthwise": lambda x: F.conv2d(x, ones(x, x.shape[1], 1, 3, 3), None, 1, 1, 1, x.shape[1]),
    "conv of one": lambda x: F.conv2d(x[0], ones(x, 2, x.shape[1], 1, 1))[None],
    "conv1d": lambda x: F.conv1d(x[:, :, 0], ones(x, 2, x.shape[1], 1))[:, :, None],
    "conv3d": lambda x: F.conv3d(x[:, :, None], ones(x, 2, x.shape[1], 1, 1, 1))[:, :, 0],
    "transposed conv": lambda x: F.conv_transpose2d(x, ones(x, x.shape[1], 2, 2, 2), stride=2),
    "max pool": lambda x: F.max_pool2d(x, 2, ceil_mode=True),
    "max pool of one": lambda x: F.max_pool2d(x[0], 1)[None],
    "max pool 1d": lambda x: F.max_pool1d(x[:, :, 0], 1)[:, :, None],
    "max pool 3d": lambda x: F.max_pool3d(x[:, :, None], 1)[:, :, 0],
    "avg pool": lambda x: F.avg_pool2d(x, 3, 1, 1),
    "avg pool 1d": lambda x: F.avg_pool1d(x[:, :, 0], 1)[:, :, None],
    "avg pool 3d": lambda x: F.avg_pool3d(x[:, :, None], 1)[:, :, 0],
    "adaptive pool 1d": lambda x: F.adaptive_avg_pool1d(x[:, :, 0], 2)[:, :, None],
    "global pool 1d": lambda x: F.adaptive_avg_pool1d(x[:, :, 0], 1)[:, :, None],
    "adaptive max 1d": lambda x: F.adaptive_max_pool1d(x[:, :, 0], 2)[:, :, None],
    "lp pool": lambda x: F.lp_pool2d(x, 2, 1),
    "global pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, 2),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, 2),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 1, return_indices=True), 1),
    "batch norm": lambda x: F.batch_norm(x, ones(x, x.shape[1]), ones(x, x.shape[1])),
    "group norm": lambda x: torch.group_norm(x, 1),
    "instance norm": F.instance_norm,
    "layer norm": lambda x: F.layer_norm(x, x.shape[3:]),
    "rms norm": lambda x: F.rms_norm(x, x.shape[3:]),
    "prelu": lambda x: F.prelu(x, ones(x, 1)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, (2, 3), mode="bilinear"),
    "linear resize": lambda x: F.interpolate(x[:, :, 0], 3, mode="linear")[:, :, None],
    "unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "shuffle": lambda x: F.pixel_shuffle(x, 1),
    "channel shuffle": lambda x: F.channel_shuffle(x, 1),
    "cat": lambda x: torch.cat([x, x], 1),
    "cat with a rest": lambda x: torch.cat([x, x[:, :, 1:]], 2),
    "stack": lambda x: torch.stack([x, x], 1)[:, 0],
    "stack last": lambda x: torch.stack([x[..., 0], x[..., 0]], 3),
    "roll": lambda x: x.roll(2, 3),
    "roll twice": lambda x: x.roll((1, 1), (1, 2)),
    "flip": lambda x: x.flip(3),
    "rot90": lambda x: x.rot90(1, (2, 3)),
    "unfold": lambda x: x[:, 0].unfold(2, 2, 1),
    "diff": lambda x: x.diff(),
    "tril": torch.tril,
    "interleave": lambda x: x.repeat_interleave(2, 1),
    "linear": lambda x: F.linear(x, ones(x, 2, x.shape[3]), ones(x, 2)),
    "matmul": lambda x: x @ x.mT,
    "matrix first": lambda x: ones(x, 2, x.shape[2]) @ x,
    "einsum channels": lambda x: torch.einsum("bchw,cd->bdhw", x, ones(x, x.shape[1], 2)),
    "einsum rows": lambda x: torch.einsum("bchw,bchv->bcvw", x, x),
    "einsum heads": lambda x: torch.einsum("bchw,bdhw->bhcd", x, x),
    "tensordot": lambda x: torch.tensordot(x, ones(x, x.shape[1], 2), ([1], [0])),
    "attention": attend,
    "masked attention": lambda x: attend(x, ones(x, 1, 1)),
    "fft": lambda x: torch.fft.rfft(x).abs(),
    "fft2": lambda x: torch.fft.fft2(x).real,
    "lstm": lambda x: recur(torch.lstm, x, 4),
    "gru": lambda x: recur(torch.gru, x, 3),
    "glu": lambda x: F.glu(x, 3),
    "grouped": lambda x: F.conv2d(x, ones(x, 2 * x.shape[1], 1, 1, 1), groups=x.shape[1]),
    "transposed conv1d": lambda x: F.conv_transpose1d(x[:, :, 0], ones(x, x.shape[1], 2, 2))[None],
    "trilinear": lambda x: F.interpolate(x[:, :, None], 2, mode="trilinear")[:, :, 0],
    "antialias": lambda x: F.interpolate(x, x.shape[2:], mode="bicubic", antialias=True),
    "patches": lambda x: F.unfold(x, 1)[None],
    "sampled": lambda x: F.grid_sample(x, x[..., :1].expand(-1, -1, -1, 2), align_corners=True),
    "complex": lambda x: torch.view_as_complex(x[..., :2]).real[..., None],
    "diagonal": lambda x: x.diagonal(0, 1, 3)[:, None],
    "baddbmm": lambda x: torch.baddbmm(x[0], x[0], ones(x, x.shape[1], *x.shape[3:] * 2))[None],
    "fftshift": torch.fft.fftshift,
    "rfft2": lambda x: torch.fft.rfft2(x).real,
    "irfft2": lambda x: torch.fft.irfft2(x, (3, 4)),
    "irfftn": lambda x: torch.fft.irfftn(torch.fft.rfftn(x, dim=(1, 2, 3)), x.shape[1:]),
    "cosine": lambda x: F.cosine_similarity(x, x)[:, None],
    "cdist": lambda x: torch.cdist(x, x),
}
VIEWS = {
    "all": lambda x: x.view(-1),
    "features": lambda x: x.view(x.shape[0], -1),
    "pixels": lambda x: x.view(*x.shape[:2], -1),
    "planes": lambda x: x.view(-1, *x.shape[2:]),
    "rows": lambda x: x.permute(0, 2, 3, 1).view(-1, x.shape[1]),
    "heads": lambda x: x.transpose(1, 2).view(x.shape[0], x.shape[2], -1),
}
SHAPES = ["1,1,H,W", "2,1,H,W", "1,2,H,W", "2,3,H,W", "N,2,H,H", "2,C,H,2"]


def chain(names, view):
    def forward(x):
        for name in names:
            x = OPS[name](x)
        return VIEWS[view](x)

    return forward


def random_case(seed):
    pick = random.Random(seed)
    names = [pick.choice([*MOVES]), *pick.choices([*OPS], k=pick.randint(1, 3))]
    return names, pick.choice([*VIEWS]), pick.choice(SHAPES)


def is_proved(names, view, shape):
    """Whether the trace gets through. If it does, it must agree with torch."""
    try:
        assert_matches_torch(chain(names, view), shape, upto=4)
    except FellBack:
        return False
    return True


def test_random_chains_agree_with_torch_and_most_are_proved():
    assert sum(is_proved(*random_case(seed)) for seed in range(150)) >= 120


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=needs_free_strides if n == "complex" else ()) for n in OPS]
)
def test_each_op_on_a_channels_last_input(name):
    for shape in ("2,1,H,W", "N,2,H,H"):
        is_proved(["fresh NHWC", name], "features", shape)
    assert is_proved([name, "contiguous"], "all", "2,2,H,W")


def padded_to_eight(x):
    return F.pad(x.transpose(1, 2), (0, -x.shape[1] % 8)).view(2, -1, 8)


def heads(x):
    return attend(x.unflatten(2, (2, 4)).transpose(1, 2)).transpose(1, 2).view(2, -1, 8)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (padded_to_eight, "2,L,3"),
        (heads, "2,L,8"),
        (chain(["einsum channels"], "features"), "1,3,H,W"),
        (chain(["conv, last weights"], "features"), "2,1,H,H"),
        (chain(["expanded rows", "channels last", "conv"], "features"), "2,2,H,W"),
        (lambda x: OPS["conv1d"](x.permute(0, 3, 1, 2)).view(2, -1), "2,1,L,1"),
        (lambda x: x.mT.relu().sum(int(x.mT.relu().is_contiguous())), "H,W"),
        (lambda x: x.new_ones(x.mT.clone().stride(1)), "H,3"),
    ],
)
def test_layouts_that_turn_on_sizes_are_exact(function, shape):
    assert_matches_torch(function, shape, upto=17 if "L" in shape else 5)


def test_a_view_of_an_unknown_layout_is_checked_by_real_runs():
    answer = solve(lambda x: torch.fft.fft(x, dim=0).view(-1), "H,3", budget=Budget(up_to=8))
    assert not answer.exact
    assert 1 in answer.sizes
    assert 2 not in answer.sizes


def test_a_view_that_suits_any_layout_is_proved():
    assert_matches_torch(lambda x: torch.fft.fft(x, dim=0).view(len(x), 2, 2), "H,4")


def test_a_long_chain_is_settled_without_recursion():
    model = nn.Sequential(*[nn.ReLU() for _ in range(2000)])
    assert_matches_torch(lambda x: model(x.mT).view(-1), "H,3", upto=3)


def test_unpooling_with_indices_from_the_data_is_not_proved():
    with pytest.raises(FellBack, match="indices of max_unpool"):
        assert_matches_torch(lambda x: F.max_unpool1d(x, x.long(), 2), "1,1,L")


@pytest.mark.parametrize(
    "model",
    [
        lambda x: torch.rsub(torch.ones(2, 3, x.shape[1]), x.transpose(1, 2)).view(2, -1),
        lambda x: (2 ** x.transpose(1, 2)).view(2, -1),
        lambda x: torch.pow(2, x.transpose(1, 2)).view(2, -1),
        lambda x: torch.fft.fft(x, dim=0).real[:, :1].expand_as(x).add_(1),
        lambda x: x.transpose(1, 2).reshape(2, -1, 1).expand(-1, -1, x.shape[1]).add_(1),
    ],
)
def test_swapped_operands_and_writes_to_expanded_tensors(model):
    assert_agrees(model, "2,L,3", exact=None, upto=6)
