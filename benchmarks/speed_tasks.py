"""The parts of speed.py for pick, tile, Tiled, run, ONNX files and an architecture search.

Each task is timed on a small case and on one of ten times the size.
"""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from speed_timing import best_of, child_seconds, row
from torch import nn

import sizesolver

NETWORKS = 1000
WIDTH = 16

TRAINING_SCRIPT = """
import sys, torch
from torch import nn

steps, size = map(int, sys.argv[1:])
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(196, 10))
for step in range(steps):
    model(torch.rand(2, 1, 16, 16)).sum().backward()
model(torch.rand(2, 1, size, size))
"""


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def denoiser(blocks: int) -> nn.Module:
    """Residual blocks at a quarter of the resolution."""
    conv = partial(nn.Conv2d, kernel_size=3, padding=1)
    body = [Residual(conv(WIDTH, WIDTH), nn.GELU(), conv(WIDTH, WIDTH)) for _ in range(blocks)]
    down, up = [nn.PixelUnshuffle(4), conv(48, WIDTH)], [conv(WIDTH, 48), nn.PixelShuffle(4)]
    return nn.Sequential(*down, *body, *up).eval()


def library_models() -> dict[str, tuple[nn.Module, str, str]]:
    """On the meta device, each with its input and a memory budget."""
    import monai.networks.nets as medical
    import torchvision.models as vision
    import transformers

    with torch.device("meta"):
        models = {
            "shufflenet_v2_x1_0": (vision.shufflenet_v2_x1_0(), "1,3,H,W", "1GB"),
            "efficientnet_v2_l": (vision.efficientnet_v2_l(), "N,3,H,H", "16GB"),
            "MONAI BasicUNet": (medical.BasicUNet(), "2,1,D,H,W", "16GB"),
            "Llama 7B": (transformers.LlamaModel(transformers.LlamaConfig()), "1,L:long", "80GB"),
        }
    models["swin_t"] = vision.swin_t(), "1,3,H,W", "1GB"  # it reads a buffer as it is built
    return {name: (model.eval(), *rest) for name, (model, *rest) in models.items()}


def pick() -> None:
    """pick, for the five sizes nearest to 500 and for the five largest in a memory budget."""
    row("model", "input", "near ms", "budget", "memory ms", header=True)
    cases = {
        "10 blocks": (denoiser(10), "1,3,H,W", "1GB"),
        "10 blocks, more memory": (denoiser(10), "1,3,H,W", "10GB"),
        "100 blocks": (denoiser(100), "1,3,H,W", "1GB"),
    }
    for name, (model, shape, memory) in (cases | library_models()).items():
        centre = {axis: 500 for axis in "DHWL" if axis in shape}
        near, _ = best_of(2, partial(sizesolver.pick, model, shape, near=centre))
        largest, picks = best_of(2, partial(sizesolver.pick, model, shape, memory=memory))
        assert len(picks) == 5, name
        row(name, shape, near, memory, largest)


def tile() -> None:
    """tile, without and with its trial on real tensors; and Tiled against one whole call."""
    row("model", "input", "plan ms", "verified ms", header=True)
    vision = "torchvision.models:"
    for name, model, side in (
        ("4 blocks", denoiser(4), 10_000),
        ("4 blocks", denoiser(4), 100_000),
        ("40 blocks", denoiser(40), 10_000),
        ("squeezenet1_1's features", sizesolver.load(vision + "squeezenet1_1").features, 10_000),
        ("mnasnet1_3's layers", sizesolver.load(vision + "mnasnet1_3").layers, 10_000),
    ):
        plan = partial(sizesolver.tile, model, (1, 3, side, side), size=2048)
        unverified, found = best_of(2, partial(plan, verify=False))
        assert found.exact, name
        row(name, f"{side:,} x {side:,}", unverified, best_of(1, plan)[0])
    print()
    row("input", "first call ms", "later call ms", "whole ms", header=True)
    model = denoiser(4)
    for side in (800, 2528):
        image, tiled = torch.rand(1, 3, side, side), sizesolver.Tiled(model, "N,3,H,W", size=512)
        first, later = (best_of(repeats, partial(tiled, image))[0] for repeats in (1, 2))
        with torch.no_grad():
            row(f"{side:,} x {side:,}", first, later, best_of(2, partial(model, image))[0])


def exported_file(model: nn.Module, path: Path) -> str:
    example = (torch.zeros(1, 3, 64, 64),)
    free = {"x": {2: "H", 3: "W"}}
    torch.onnx.export(model, example, path, input_names=["x"], dynamic_axes=free, dynamo=False)
    return str(path)


def onnx() -> None:
    """ONNX files, each call with the reading of its file."""
    row("model", "MB", "solve ms", "validated ms", "check ms", "summary ms", "pick ms", header=True)
    models = {f"{blocks} blocks": denoiser(blocks) for blocks in (10, 100)}
    for name in ("mnasnet1_3", "wide_resnet50_2"):
        models[name] = sizesolver.load(f"torchvision.models:{name}")
    with tempfile.TemporaryDirectory() as folder:
        for name, model in models.items():
            file = exported_file(model, Path(folder, "model.onnx"))
            calls = (
                partial(sizesolver.solve, file, verify=False),
                partial(sizesolver.solve, file),
                partial(sizesolver.check, file, "1,3,65,65"),
                partial(sizesolver.summary, file, "1,3,64,64"),
                partial(sizesolver.pick, file, memory="1GB"),
            )
            row(name, Path(file).stat().st_size / 1e6, *(best_of(2, call)[0] for call in calls))


def processes() -> None:
    """Whole processes of pick, tile and run, and on ONNX files."""
    row("command", "s", header=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINING_SCRIPT)
        for blocks in (10, 100):
            exported_file(denoiser(blocks), Path(folder, f"blocks{blocks}.onnx"))
        for command in (
            "sizesolver pick unet -i 1,3,H,W --memory 1GB",
            "sizesolver pick unet -i 1,3,H,W --memory 10GB",
            "sizesolver tile unet -i 1,3,8000,6000 --size 512",
            "sizesolver tile unet -i 1,3,80000,60000 --size 512",
            "sizesolver solve blocks10.onnx",
            "sizesolver solve blocks100.onnx",
            "python train.py 1000 16",
            "sizesolver run train.py 1000 16",
            "sizesolver run train.py 1000 20",
            "python train.py 10000 16",
            "sizesolver run train.py 10000 16",
        ):
            words = command.replace("sizesolver", "python -m sizesolver").split()[1:]
            row(command, child_seconds([sys.executable, *words], folder))


def candidate(seed: int, layers: int) -> nn.Module:
    choose, parts, channels = random.Random(seed).choice, [], 3
    for _ in range(layers):
        kind = choose(["conv", "conv", "conv", "pool", "norm", "relu"])
        if kind == "conv":
            before, channels = channels, choose([4, 8, 16])
            window = choose([1, 3, 5, 7]), choose([1, 1, 1, 2]), choose([0, 1, 2])
            parts.append(nn.Conv2d(before, channels, *window))
        elif kind == "pool":
            pool = choose([nn.MaxPool2d, nn.AvgPool2d])
            parts.append(pool(choose([2, 3]), choose([1, 2]), ceil_mode=choose([False, True])))
        else:
            parts.append(nn.BatchNorm2d(channels) if kind == "norm" else nn.ReLU())
    return nn.Sequential(*parts).eval()


def search() -> None:
    """An architecture search: different networks, one after another, without validation."""
    row("networks", "layers", "ms each", header=True)
    for count, layers in ((NETWORKS, 10), (NETWORKS // 10, 100)):
        models = [candidate(seed, layers) for seed in range(count)]
        row(f"{count:,}", layers, best_of(1, partial(solve_each, models))[0] / count)


def solve_each(models: list[nn.Module]) -> None:
    for model in models:
        assert sizesolver.solve(model, "1,3,H,H", verify=False).sizes.limit is None


TASKS = (pick, tile, onnx, processes, search)
