"""Models to cut into tiles: random convolutional networks, and one with shifted windows."""

import random

import torch
from torch import nn
from torch.nn import functional as F


class Of(nn.Module):
    """A function of the input and of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def random_network(seed):
    """With its number of spatial axes. It is smooth, so that no dependence hides."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dims = rng.choice([1, 1, 2, 2, 3])
    conv, transposed, pool = (
        getattr(nn, f"{kind}{dims}d") for kind in ("Conv", "ConvTranspose", "AvgPool")
    )
    linear = ("linear", "bilinear", "trilinear")[dims - 1]

    def same():
        kernel, dilation = rng.choice([1, 2, 3, 3, 5][: 7 - dims]), rng.choice([1, 1, 2])
        if rng.random() < 0.25:
            sides = (dilation * (kernel - 1), 0) * dims
            causal = Of(lambda x: F.pad(x, sides))
            return nn.Sequential(causal, conv(2, 2, kernel, dilation=dilation), nn.Tanh())
        mode = rng.choice(["zeros"] * 5 + ["reflect", "replicate", "circular"])
        return nn.Sequential(conv(2, 2, kernel, 1, "same", dilation, padding_mode=mode), nn.Tanh())

    def down():
        return rng.choice(
            [conv(2, 2, 2, 2), conv(2, 2, 3, 2, 1), conv(2, 2, 4, 2, 1), pool(2), pool(3, 2, 1)]
        )

    def up():
        modes = ["nearest", linear, *["bicubic"] * (dims == 2)]
        return rng.choice(
            [
                transposed(2, 2, 2, 2),
                transposed(2, 2, 4, 2, 1),
                transposed(2, 2, 3, 2, 1, 1),
                nn.Upsample(scale_factor=2, mode=rng.choice(modes)),
            ]
        )

    def level(depth):
        inner = nn.Sequential(down(), level(depth - 1), up()) if depth else same()
        return nn.Sequential(same(), Of(lambda x, inner: x + inner(x), inner))

    makers = [
        same,
        down,
        up,
        lambda: level(rng.randrange(4 - dims)),
        lambda: conv(2, 2, rng.choice([2, 3, 4]), rng.choice([1, 1, 3])),
        lambda: transposed(2, 2, 3, rng.choice([1, 2, 3])),
        lambda: pool(3, 2, ceil_mode=True),
        lambda: nn.Upsample(scale_factor=rng.choice([1.5, 0.5]), mode=linear),
    ]
    layers = [rng.choice(makers)() for _ in range(rng.randint(1, 5 - dims))]
    return nn.Sequential(*layers).double().eval(), dims


def partition(x, window):
    batch, height, width, channels = x.shape
    x = x.view(batch, height // window, window, width // window, window, channels)
    return x.permute(0, 1, 3, 2, 4, 5).reshape(-1, window * window, channels)


class WindowBlock(nn.Module):
    def __init__(self, width, window, shift, masked):
        super().__init__()
        self.window, self.shift, self.masked = window, shift, masked
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.bias = nn.Parameter(torch.randn(2, window * window, window * window))

    def mask(self, height, width):
        labels = torch.zeros(1, height, width, 1)
        parts = slice(0, -self.window), slice(-self.window, -self.shift), slice(-self.shift, None)
        for label, (rows, columns) in enumerate((r, c) for r in parts for c in parts):
            labels[:, rows, columns, :] = label
        labels = partition(labels, self.window).squeeze(-1)
        return (labels.unsqueeze(1) != labels.unsqueeze(2)) * -100.0

    def forward(self, tokens, height, width):
        batch, _, channels = tokens.shape
        window, area = self.window, self.window**2
        x = self.norm(tokens).view(batch, height, width, channels)
        x = partition(x.roll((-self.shift, -self.shift), (1, 2)), window)
        query, key, value = self.qkv(x).view(-1, area, 3, 2, channels // 2).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(-2, -1) + self.bias
        if self.shift and self.masked:
            mask = self.mask(height, width)
            scores = scores.view(batch, mask.shape[0], 2, area, area) + mask[None, :, None]
        x = (scores.view(-1, 2, area, area).softmax(-1) @ value).transpose(1, 2)
        x = x.reshape(batch, height // window, width // window, window, window, channels)
        x = x.permute(0, 1, 3, 2, 4, 5).reshape(batch, height, width, channels)
        return tokens + x.roll((self.shift, self.shift), (1, 2)).flatten(1, 2)


class WindowedUpscaler(nn.Module):
    """It pads to whole windows, attends in plain and in shifted ones, and doubles the size."""

    def __init__(self, masked=True):
        super().__init__()
        self.first, self.last = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 8, 3, padding=1)
        self.blocks = nn.ModuleList(WindowBlock(4, 4, shift, masked) for shift in (0, 2))

    def forward(self, x):
        given = x.shape[2:]
        x = self.first(F.pad(x, (0, -given[1] % 4, 0, -given[0] % 4), "reflect"))
        tokens = x.flatten(2).transpose(1, 2)
        for block in self.blocks:
            tokens = block(tokens, *x.shape[2:])
        x = F.pixel_shuffle(self.last(x + tokens.transpose(1, 2).reshape(x.shape)), 2)
        return x[:, :, : 2 * given[0], : 2 * given[1]]
