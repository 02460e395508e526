"""Times sizesolver beside its peers: `python benchmarks/speed.py [PART ...]`.

CPU time on one thread. Every memo in sizesolver is cleared before each repeat. Needs torchvision,
timm, segmentation-models-pytorch, torchinfo, monai, transformers, onnx and onnxruntime.
"""

import argparse
import operator
import statistics
import sys
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy
import torch
from speed_peers import exported, meta_sweep, verdict_on
from speed_tasks import TASKS
from speed_timing import best_of, child_seconds, resident_megabytes, row
from sympy.core.cache import clear_cache
from torch import nn
from torch.utils._sympy.functions import FloorDiv

import sizesolver
from sizesolver.algebra.expr import Symbol

VISION, SMP = "torchvision.models:", "segmentation_models_pytorch:"


def timm(name: str) -> str:
    return f"timm:create_model('{name}')"


# Name: MODEL text and a size that works, which torch.export needs as its example.
TUNED = {
    "lenet": ("lenet", 32),
    "unet": ("unet", 64),
    "alexnet": (VISION + "alexnet", 224),
    "resnet50": (VISION + "resnet50", 224),
    "densenet121": (VISION + "densenet121", 224),
    "convnext_tiny": (VISION + "convnext_tiny", 224),
    "smp FPN": (SMP + "FPN('resnet18', encoder_weights=None)", 224),
    "hrnet_w18_small": (timm("hrnet_w18_small"), 224),
    "swin_t": (VISION + "swin_t", 224),
    "tf_efficientnet_b0": (timm("tf_efficientnet_b0"), 224),
}
UNTUNED = {
    "vgg16": (VISION + "vgg16", 224),
    "efficientnet_v2_s": (VISION + "efficientnet_v2_s", 224),
    "resnext50_32x4d": (VISION + "resnext50_32x4d", 224),
    "ghostnet_100": (timm("ghostnet_100"), 224),
    "repvgg_a0": (timm("repvgg_a0"), 224),
    "xception41": (timm("xception41"), 299),
    "pvt_v2_b0": (timm("pvt_v2_b0"), 224),
    "res2net50_26w_4s": (timm("res2net50_26w_4s"), 224),
    "smp Linknet": (SMP + "Linknet('resnet34', encoder_weights=None)", 224),
    "smp DeepLabV3Plus": (SMP + "DeepLabV3Plus('resnet18', encoder_weights=None)", 224),
}


def shape_of(name: str, height: object = "H", width: object = "H") -> tuple[object, ...]:
    return 1, 1 if name == "lenet" else 3, height, width


def export() -> None:
    """solve against torch.export, with whether each is right on a sample of real runs."""
    row("model", "solve ms", "H,W ms", "validated ms", "export ms", "ratio", "validated ratio",
        "solve right", "export right", header=True)  # fmt: skip
    exported(sizesolver.load("lenet"), shape_of("lenet", 32, 32))  # warms the peer
    ratios = []
    for name, (text, example) in (TUNED | UNTUNED).items():
        model = sizesolver.load(text)
        solve = partial(sizesolver.solve, model)
        ours, answer = best_of(5, partial(solve, shape_of(name), verify=False))
        apart, _ = best_of(3, partial(solve, shape_of(name, "H", "W"), verify=False))
        checked, _ = best_of(2, partial(solve, shape_of(name)))
        run_peer = partial(exported, model, shape_of(name, example, example))
        theirs, admits = best_of(1, run_peer)
        if theirs < 5000:
            theirs = min(theirs, best_of(1, run_peer)[0])
        ratios.append((theirs / ours, theirs / checked))
        right = verdict_on(
            model, partial(shape_of, name), example, [answer.runs.__contains__, admits]
        )
        row(name, ours, apart, checked, theirs, *ratios[-1], *right)
    plain, validated = zip(*ratios, strict=True)
    print(f"\ngeometric mean {statistics.geometric_mean(plain):.0f}x, least {min(plain):.0f}x; "
          f"validated {statistics.geometric_mean(validated):.1f}x")  # fmt: skip


def sweep() -> None:
    """solve against trying 1..256 on the meta device."""
    row("model", "solve ms", "sweep ms", "sweep agrees", header=True)
    for name in ("resnet50", "swin_t"):
        model = sizesolver.load(TUNED[name][0])
        ours, answer = best_of(5, partial(sizesolver.solve, model, shape_of(name), verify=False))
        theirs, found = best_of(1, partial(meta_sweep, model.to("meta"), 256))
        row(name, ours, theirs, answer.runs & range(257) == set(found))


def views() -> None:
    """summary, check and Fit."""
    from torchinfo import summary

    row("call", "ms", "compared with", "ms", header=True)
    model, shape = sizesolver.load(TUNED["resnet50"][0]), (1, 3, 224, 224)
    ours = best_of(5, lambda: str(sizesolver.summary(model, shape)))[0]
    row(
        "summary resnet50, with memory and FLOPs",
        ours,
        "torchinfo",
        best_of(5, lambda: str(summary(model, shape, verbose=0)))[0],
    )
    for name, size in {"lenet": 28, "unet": 100, "densenet121": 20, "hrnet_w18_small": 100}.items():
        model, failing = sizesolver.load(TUNED[name][0]), shape_of(name, size, size)
        check = partial(sizesolver.check, model, failing, verify=False, repair=False)
        solve = partial(sizesolver.solve, model, shape_of(name), verify=False)
        row(f"check {name} at {size}", best_of(5, check)[0], "solve", best_of(5, solve)[0])
    model = sizesolver.load(VISION + "densenet201")
    repaired = best_of(3, partial(sizesolver.check, model, "1,3,20,20"))[0]
    unrepaired = best_of(3, partial(sizesolver.check, model, "1,3,20,20", repair=False))[0]
    row("check densenet201 at 20, validated, with its repair", repaired, "no repair", unrepaired)
    model = nn.Sequential(nn.PixelUnshuffle(16), nn.PixelShuffle(16))
    fit, image = sizesolver.Fit(model, "N,3,H,W"), torch.zeros(1, 3, 30, 45)
    padded = best_of(
        3, lambda: [model(nn.functional.pad(image, (0, 3, 0, 2))) for _ in range(1000)]
    )
    fitted = best_of(3, lambda: [fit(image) for _ in range(1000)])
    row("Fit, one call", fitted[0] / 1000, "padding by hand", padded[0] / 1000)


def commands() -> None:
    """Whole processes."""
    row("command", "s", header=True)
    row("python -c 'import torch'", child_seconds([sys.executable, "-c", "import torch"]))
    uncollected = "import gc; gc.disable(); import torch; gc.freeze()"
    row("the same, without garbage collection", child_seconds([sys.executable, "-c", uncollected]))
    for command in (
        "--help",
        "solve lenet -i 1,1,H,0",
        "solve lenet",
        "check unet -i 1,3,100,100",
        "summary lenet -i 1,1,32,32",
        "design lenet -i 1,1,28,28",
        "solve torchvision.models:resnet152",
        "check torchvision.models:densenet201 -i 1,3,20,20",
        "summary torchvision.models:resnet152 -i 1,3,224,224",
    ):
        row(
            f"sizesolver {command}",
            child_seconds([sys.executable, "-m", "sizesolver", *command.split()]),
        )
    loading = "import sizesolver; sizesolver.load('torchvision.models:resnet152')"
    row("only loading resnet152", child_seconds([sys.executable, "-c", loading]))


class Skips(nn.Module):
    """The sizes of a U-Net, without its weights."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.inner = Skips(levels - 1) if levels > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        low = self.inner(nn.functional.max_pool1d(x, 2))
        return torch.cat([x, nn.functional.interpolate(low, scale_factor=2)], 1)


def growth() -> None:
    """More layers, larger numbers, and many solves in a row."""
    row("case", "ms", "answer", header=True)
    cases = {
        f"{count} layers": nn.Sequential(*[nn.Conv1d(1, 1, 3) for _ in range(count)])
        for count in (200, 2000)
    }
    cases["period 2**20"] = Skips(20)
    cases["ten million samples"] = nn.Sequential(*[nn.AvgPool1d(10) for _ in range(7)])
    for name, model in cases.items():
        took, answer = best_of(5, partial(sizesolver.solve, model, "1,1,L", verify=False))
        row(name, took, answer.sizes)
    model = sizesolver.load(TUNED["densenet121"][0])
    tracemalloc.start()
    sizesolver.solve(model, verify=False)
    print(f"\ndensenet121 needs {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MB at most")
    tracemalloc.stop()
    model, used = sizesolver.load("unet"), []
    for _ in range(2):
        for _ in range(1000):
            sizesolver.solve(model, verify=False)
        used.append(resident_megabytes())
    print(f"a further 1,000 solves grow the process by {used[1] - used[0]:.1f} MB")


def algebra() -> None:
    """The side of a chain of 53 convolutions, in three expression languages."""

    def chain(side: Any, divide: Callable[[Any, int], Any]) -> Any:
        clear_cache()
        for layer in range(53):
            side = divide(side - 1 - layer % 3, 1 if layer % 10 else 2) + 1
        return side

    row("expressions", "ms", header=True)
    side = sympy.Symbol("H", integer=True, positive=True)
    row("sizesolver's nodes", best_of(5, partial(chain, Symbol("H"), operator.floordiv))[0])
    row("sympy, with torch's FloorDiv", best_of(5, partial(chain, side, FloorDiv))[0])
    row("sympy.floor", best_of(5, partial(chain, side, lambda a, b: sympy.floor(a / b)))[0])


PARTS = {part.__name__: part for part in (export, sweep, views, commands, growth, algebra, *TASKS)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *PARTS], help="default: all")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for chosen in parser.parse_args().parts or PARTS:
        print(f"\n## {PARTS[chosen].__doc__}\n")
        PARTS[chosen]()
