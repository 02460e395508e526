"""How long `design` takes. Run it as `python benchmarks/design.py`; it prints a Markdown table.

Each time is a median, and covers tracing, the search and running every returned solution in
torch, on one thread. Building the given model and importing are left out.
"""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from sizesolver import design, load
from sizesolver.frontends.loading.examples import UNet

REPEATS = 3


def vgg16_for_224() -> nn.Module:
    """VGG-16 as first published: without the adaptive pool that torchvision adds."""
    model: Any = load("torchvision.models:vgg16")
    model.avgpool = nn.Identity()
    return model


def encoder_decoder(down: str, up: str) -> str:
    """Six layers each way, with `{i}` in the names of each layer's two unknowns."""
    return ", ".join(layer.format(i=i) for layer in (down, up) for i in range(6))


def cases() -> Iterator[tuple[str, Any, str, dict[str, Any]]]:
    best = {"same_size": True, "limit": 1}
    paddings = encoder_decoder(
        "Conv2d(8,8,k{i},stride=2,padding=p{i})",
        "ConvTranspose2d(8,8,4,stride=2,padding=r{i},output_padding=q{i})",
    )
    yield "12 layers, 24 unknown kernels and paddings: best", paddings, "1,8,227,227", best
    strides = encoder_decoder(
        "Conv2d(8,8,3,stride=s{i},padding=p{i})", "ConvTranspose2d(8,8,k{i},stride=t{i})"
    )
    narrow = best | {"where": "5.shape[2] <= 8"}
    yield "12 layers, 24 unknowns, 12 of them strides: best", strides, "1,8,227,227", narrow
    yield "LeNet: repairs", load("lenet"), "1,1,28,28", {}
    vgg = vgg16_for_224()
    for side in (200, 64, 32, 48):
        yield "VGG-16 with a fixed flatten: repairs", vgg, f"1,3,{side},{side}", {}
    unet = UNet(width=32).eval()
    yield "U-Net, 4 levels: repairs", unet, "1,3,100,100", {}
    yield "U-Net, 4 levels: repairs", unet, "1,3,100,75", {"same_size": True}
    yield "DenseNet-121: repairs", load("torchvision.models:densenet121"), "1,3,20,20", {}


def main() -> None:
    torch.set_num_threads(1)
    print("| Question | Input | Solutions | Best is proved | Wall, s | CPU, s |")
    print("|---" * 6 + "|")
    for title, model, shape, options in cases():
        times, proved = [], True
        for _ in range(REPEATS):
            start = time.perf_counter(), time.process_time()
            found = design(model, shape, **options)
            times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
            proved = proved and not found.obstacle
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        result = f"{len(found)} | {'yes' if proved else 'no'}"
        print(f"| {title} | {shape} | {result} | {wall:.2f} | {cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
