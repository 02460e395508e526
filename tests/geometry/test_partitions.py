"""Fields and borders through windows, tokens and patches, held against gradients."""

import itertools
import math
import random
from fractions import Fraction

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sizesolver import solve, summary

WIDTH = 2  # of the channels, between any two layers


class Windows(nn.Module):
    """Attention within windows, which are padded, shifted and masked as in a Swin transformer."""

    def __init__(self, rows, columns, shift=0, how="matmul", skip=True):
        super().__init__()
        self.window, self.shift, self.how, self.skip = (rows, columns), shift, how, skip
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def partition(self, x):
        (n, height, width, channels), (rows, columns) = x.shape, self.window
        x = x.view(n, height // rows, rows, width // columns, columns, channels)
        return x.transpose(2, 3).reshape(-1, rows * columns, channels)

    def mask(self, height, width):
        parts = torch.zeros(1, height, width, 1)
        parts[:, -self.shift :] = 1
        parts = self.partition(parts)
        return (parts != parts.transpose(1, 2)) * -1.0

    def attend(self, tokens, height, width):
        count = tokens.shape[1]
        if self.how == "mean":
            return tokens.mean(1, keepdim=True).expand(-1, count, -1)
        q, k, v = self.qkv(tokens).view(-1, count, 3, WIDTH, 1).permute(2, 0, 3, 1, 4)
        if self.how == "fused":
            return F.scaled_dot_product_attention(q, k, v).transpose(1, 2)
        scores = q @ k.transpose(-2, -1)
        if self.shift:
            mask = self.mask(height, width)
            scores = scores.view(-1, mask.shape[0], WIDTH, count, count) + mask[:, None]
        return (scores.view(-1, WIDTH, count, count).softmax(-1) @ v).transpose(1, 2)

    def forward(self, x):
        (n, _, height, width), (rows, columns) = x.shape, self.window
        y = F.pad(x, (0, -width % columns, 0, -height % rows))
        y = y.roll((-self.shift, -self.shift), (2, 3)).permute(0, 2, 3, 1).contiguous()
        padded = y.shape
        y = self.attend(self.partition(y), *padded[1:3])
        y = y.reshape(n, padded[1] // rows, padded[2] // columns, rows, columns, WIDTH)
        y = y.transpose(2, 3).reshape(padded).roll((self.shift, self.shift), (1, 2))
        y = y[:, :height, :width].permute(0, 3, 1, 2)
        return x + y if self.skip else y


class Patches(nn.Module):
    def __init__(self, kernel, stride, padding, dilation, mixes):
        super().__init__()
        self.window = kernel, dilation, padding, stride
        values = WIDTH * kernel[0] * kernel[1]
        self.mix = nn.Conv1d(values, values, 1) if mixes else nn.Identity()

    def forward(self, x):
        return F.fold(self.mix(F.unfold(x, *self.window)), x.shape[2:], *self.window)


class Rearranged(nn.Module):
    """Space to depth, a linear layer on the tokens, and depth to space."""

    def __init__(self, down, up, by_unfold):
        super().__init__()
        self.down, self.up, self.by_unfold = down, up, by_unfold
        self.mix = nn.Linear(WIDTH * down**2, WIDTH * up**2)

    def forward(self, x):
        down, up = self.down, self.up
        n, rows, columns = x.shape[0], x.shape[2] // down, x.shape[3] // down
        if self.by_unfold:
            x = x.unfold(2, down, down).unfold(3, down, down).permute(0, 2, 3, 1, 4, 5)
        else:
            x = x[:, :, : rows * down, : columns * down].reshape(n, -1, rows, down, columns, down)
            x = x.permute(0, 2, 4, 3, 5, 1)
        x = self.mix(x.reshape(n, rows * columns, -1)).view(n, rows, columns, WIDTH, up, up)
        return x.permute(0, 3, 1, 4, 2, 5).reshape(n, WIDTH, rows * up, columns * up)


class Rolled(nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x):
        return x + x.roll((self.shift, 1, 1), (2, -1, 3))


def random_layer(rng):
    kind = rng.choice(["windows"] * 4 + ["conv", "conv", "patches", "rearranged", "roll", "cubic"])
    sides, yes = (rng.randint(2, 4), rng.randint(2, 3)), rng.random() < 0.5
    if kind == "windows":
        return Windows(*sides, rng.randint(0, 1), rng.choice(["matmul", "fused", "mean"]), yes)
    if kind == "patches":
        return Patches(sides, rng.randint(1, 2), rng.randint(0, 1), rng.choice([1, 1, 2]), yes)
    if kind == "rearranged":
        return Rearranged(sides[1], rng.randint(1, 3), yes)
    if kind == "roll":
        return Rolled(rng.randint(-3, 3))
    if kind == "cubic":
        return nn.Upsample(scale_factor=sides[0], mode="bicubic")
    return nn.Conv2d(WIDTH, WIDTH, sides, rng.randint(1, 2), rng.randint(0, 1))


def random_network(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    return nn.Sequential(*[random_layer(rng) for _ in range(rng.randint(1, 3))]).double().eval()


def reaching(model, shape):
    """The output, and for a part of it, which rows and which columns have a gradient."""
    x = torch.rand(shape, dtype=torch.float64, requires_grad=True)
    output = model(x)

    def reached(part):
        found = torch.autograd.grad(part, x, torch.rand_like(part), retain_graph=True)[0] != 0
        return [found[0].any(0).any(other).nonzero().flatten().tolist() for other in (1, 0)]

    return output, reached


def widest_spans(model, shape, phases):
    output, reached = reaching(model, shape)
    rows, columns = ((size - phases) // 2 for size in output.shape[2:])
    widths = []
    for axis, other in ((0, 1), (1, 0)):
        parts = [
            output[0, :, rows + at] if other else output[0, :, :, columns + at]
            for at in range(phases)
        ]
        lines = [reached(part)[axis] for part in parts]
        widths.append(max(line[-1] - line[0] + 1 for line in lines if line))
    return tuple(widths)


@pytest.mark.parametrize("seed", range(16))
def test_field_is_the_widest_span_of_a_gradient(seed):
    model = random_network(seed)
    expected = widest_spans(model, (1, WIDTH, 144, 144), phases=12)
    for shape in ("1,2,144,144", "N,2,H,W"):
        assert summary(model, shape, depth=1).rows[-1].receptive_field == expected, shape


def assert_no_wrong_border(model, shape):
    output, reached = reaching(model, shape)
    for ends, line, size in zip(
        summary(model, shape).ends, reached(output), shape[2:], strict=True
    ):
        assert ends in (None, (line[0], size - 1 - line[-1]))


@pytest.mark.parametrize("seed", range(24))
def test_dropped_border_has_no_gradient(seed):
    assert_no_wrong_border(random_network(seed), (1, WIDTH, 37, 41))


@pytest.mark.parametrize("seed", range(1, 6))
def test_lossless_sizes_are_those_with_a_gradient_at_both_ends(seed):
    model = random_network(seed)
    answer = solve(model, "1,2,H,24", lossless=True, verify=False)
    for height in filter(answer.runs.__contains__, range(1, 20)):
        output, reached = reaching(model, (1, WIDTH, height, 24))
        rows, columns = reached(output)
        is_whole = {0, height - 1} <= {*rows} and {0, 23} <= {*columns}
        assert (height in answer.sizes) == is_whole, height


ALONG_AN_AXIS = [
    lambda x, axis: x.softmax(axis),
    lambda x, axis: x.sum(axis, keepdim=True).expand(x.shape),
    lambda x, axis: x + x.sum(axis, keepdim=True),
    lambda x, axis: x.narrow(axis, 0, 1).expand(x.shape),
    lambda x, axis: x.cumsum(axis),
    lambda x, axis: x.flip(axis),
    lambda x, axis: x + x.roll(1, axis),
    lambda x, axis: F.pad(x.movedim(axis, -1), (1, -1)).movedim(-1, axis),
    lambda x, axis: F.pad(x.movedim(axis, -1), (0, 1)).unfold(-1, 2, 1).sum(-1).movedim(-1, axis),
]


class Scrambled(nn.Module):
    """Any op along any axis, after the digits are permuted and merged at random."""

    def __init__(self, rng):
        super().__init__()
        self.rows, self.columns = rng.choice([(2, 2), (2, 3), (4, 1)]), rng.choice([2, 3, 4])
        self.order, self.cuts = rng.sample(range(6), 6), sorted(rng.sample(range(1, 6), 4))
        self.op, self.axis = rng.choice(ALONG_AN_AXIS), rng.randrange(5)

    def forward(self, x):
        height, width = x.shape[2] // math.prod(self.rows), x.shape[3] // self.columns
        y = x.reshape(WIDTH, height, *self.rows, width, self.columns).permute(self.order)
        sizes = [math.prod(y.shape[a:b]) for a, b in itertools.pairwise([0, *self.cuts, 6])]
        y = self.op(y.reshape(sizes), self.axis).reshape(y.shape)
        return y.permute([self.order.index(axis) for axis in range(6)]).reshape(x.shape)


def scrambled_network(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    first = nn.Conv2d(WIDTH, WIDTH, 3, padding=1) if rng.random() < 0.5 else nn.Identity()
    last = nn.Conv2d(WIDTH, WIDTH, rng.randint(1, 3), rng.randint(1, 3))
    return nn.Sequential(first, Scrambled(rng), last).double()


@pytest.mark.parametrize("seed", [*range(40), 1131, 1551])
def test_what_is_reported_of_any_rearrangement_is_right(seed):
    model, shape = scrambled_network(seed), (1, WIDTH, 96, 96)
    result, spans = summary(model, shape), widest_spans(model, shape, phases=12)
    for width, span in zip(result["2"].receptive_field, spans, strict=True):
        assert span > 80 if width == math.inf else width in (None, span)
    assert_no_wrong_border(model, shape)


def test_windows_in_the_batch_are_samples():
    model = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3), Windows(4, 4), Windows(4, 4, shift=2))
    result = summary(model, "N,2,H,W")
    assert (result["1.qkv"].receptive_field, result["1.qkv"].stride) == ((3, 3), (1, 1))
    assert (result["2"].receptive_field, result["2"].stride) == ((10, 10), (1, 1))


def test_channels_that_become_positions_divide_the_stride():
    row = summary(nn.Sequential(Rearranged(2, 3, by_unfold=False)), "1,2,H,W")["0"]
    assert (row.receptive_field, row.stride) == ((2, 2), (Fraction(2, 3),) * 2)


@pytest.mark.parametrize("shift", [lambda size: size - 1, lambda size: size // 2 + 1])
def test_a_long_roll_is_no_shift(shift):
    result = summary(lambda x: x + x.roll(shift(x.shape[-1]), -1), "1,1,16")
    assert (result.rows[-1].receptive_field, result.dropped) == ((None,), (0,))


def test_circular_padding_that_crops_is_no_roll():
    assert summary(lambda x: F.pad(x, (1, -1), "circular"), "1,1,8").dropped == (None,)


def test_swin_transformer():
    models = pytest.importorskip("torchvision.models")
    swin = models.SwinTransformer([4, 4], 8, [2, 2], [1, 1], [3, 3])
    model = nn.Sequential(swin.features, swin.permute).double().eval()
    expected = widest_spans(model, (1, 3, 192, 192), phases=3)
    for shape in ("1,3,192,192", "1,3,H,W"):
        assert summary(model, shape)["1"].receptive_field == expected


@pytest.mark.parametrize("frame", [6, 1024, 5000])
def test_the_taps_of_frames_count_as_channels(frame):
    result = summary(lambda x: F.max_pool1d(x.unfold(-1, frame, 3)[0].mT, 2), "1,1,6000")
    assert result["unfold"].receptive_field == (frame,)
    assert result.rows[-1].receptive_field == (frame + 3,)
