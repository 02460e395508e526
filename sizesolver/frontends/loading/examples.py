"""Small built-in models, each with its own kind of size constraint."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LeNet(nn.Module):
    """A flatten into a linear layer, which leaves only a few sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 3)
        self.pool1 = nn.MaxPool2d(2)
        self.conv2 = nn.Conv2d(6, 16, 3)
        self.pool2 = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(576, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool1(F.relu(self.conv1(x)))
        x = self.pool2(F.relu(self.conv2(x)))
        x = torch.flatten(x, 1)
        x = F.relu(self.fc1(x))
        x = F.relu(self.fc2(x))
        return self.fc3(x)


class UNet(nn.Module):
    """Skip connections, which need a size that halves exactly at every level."""

    def __init__(self, channels: int = 3, levels: int = 4, width: int = 4, dims: int = 2) -> None:
        super().__init__()
        conv = getattr(nn, f"Conv{dims}d")
        transposed = getattr(nn, f"ConvTranspose{dims}d")

        def block(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(conv(inputs, outputs, 3, padding=1), nn.ReLU())

        widths = [width * 2**level for level in range(levels)]
        self.encoder = nn.ModuleList(map(block, [channels, *widths], widths))
        self.pool = getattr(nn, f"MaxPool{dims}d")(2)
        self.bottom = block(widths[-1], 2 * widths[-1])
        self.up = nn.ModuleList(transposed(2 * w, w, 2, stride=2) for w in reversed(widths))
        self.decoder = nn.ModuleList(block(2 * w, w) for w in reversed(widths))
        self.head = conv(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encode in self.encoder:
            x = encode(x)
            skips.append(x)
            x = self.pool(x)
        x = self.bottom(x)
        for up, decode in zip(self.up, self.decoder, strict=True):
            x = decode(torch.cat([up(x), skips.pop()], dim=1))
        return self.head(x)


class Autoencoder(nn.Module):
    """Runs at every size, but gives the input's size back only for multiples of 4."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2, padding=1),
        )
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encoder(x))


class VisionTransformer(nn.Module):
    """A position embedding, which fixes the number of patches."""

    def __init__(self, patch: int = 8, grid: int = 8, width: int = 16) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.position = nn.Parameter(torch.zeros(1, grid * grid, width))
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([x.mean(dim=1, keepdim=True), x + self.position], dim=1)
        query, key, value = self.qkv(self.norm(x)).chunk(3, dim=-1)
        x = x + F.scaled_dot_product_attention(query, key, value)
        return self.head(x[:, 0])


class AudioDenoiser(nn.Module):
    """Unpadded strided convolutions, whose output must line up with the waveform again."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv1d(1, 4, 8, stride=4), nn.ReLU(), nn.Conv1d(4, 8, 8, stride=4)
        )
        self.decoder = nn.Sequential(
            nn.ConvTranspose1d(8, 4, 8, stride=4), nn.ReLU(), nn.ConvTranspose1d(4, 1, 8, stride=4)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x - self.decoder(self.encoder(x))


class FixedView(nn.Module):
    """A hard-coded `view`, which runs at wrong sizes by spilling a sample over several rows."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 10, 5)
        self.conv2 = nn.Conv2d(10, 20, 5)
        self.fc = nn.Linear(2880, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(self.conv1(x))
        x = F.relu(self.conv2(x))
        x = x.view(-1, 2880)
        return self.fc(x)


EXAMPLES: dict[str, Callable[[], nn.Module]] = {
    "lenet": LeNet,
    "unet": UNet,
    "unet3d": partial(UNet, channels=1, levels=3, width=2, dims=3),
    "autoencoder": Autoencoder,
    "vit": VisionTransformer,
    "audio": AudioDenoiser,
    "fixed-view": FixedView,
}
