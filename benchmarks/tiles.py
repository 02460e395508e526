"""`Tiled` against MONAI's sliding window, and its memory on an input far over the budget.

Needs monai and zarr. Prints the tables of docs/tile.md.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch
import zarr
from monai.inferers import sliding_window_inference
from speed_timing import resident_megabytes, row

from sizesolver import Tiled, load, tile

SIZE, SIDE = 512, 4096
BUDGET, LARGE_SIDE = 40_000_000, 6000


def against_monai() -> None:
    model, image = load("unet"), torch.rand(1, 3, SIDE, SIDE)
    whole = model(image)
    ways = {
        "`Tiled`, with its planning": lambda: Tiled(model, "N,3,H,W", size=SIZE)(image),
        "MONAI, overlap 0.5": lambda: sliding_window_inference(image, SIZE, 1, model, 0.5),
        "MONAI, with `plan.monai()`": lambda: sliding_window_inference(
            image, sw_batch_size=1, predictor=model, **tile(model, image.shape, size=SIZE).monai()
        ),
    }
    row("Way", "CPU seconds", "Worst error, in s.d. of the output", header=True)
    for name, way in ways.items():
        start = time.process_time()
        output = way()
        seconds = time.process_time() - start
        row(name, seconds, f"{(output - whole).abs().max() / whole.std():.1g}")


def out_of_core() -> None:
    model, peaks = load("unet"), []
    with tempfile.TemporaryDirectory() as folder:
        source, out = (
            zarr.create_array(Path(folder, name), shape=shape, chunks=(1, 1, 256, 256), dtype="f4")
            for name, shape in (
                ("in", (1, 3, LARGE_SIDE, LARGE_SIDE)),
                ("out", (1, 1, LARGE_SIDE, LARGE_SIDE)),
            )
        )
        for start in range(0, LARGE_SIDE, 250):
            source[:, :, start : start + 250] = torch.rand(1, 3, 250, LARGE_SIDE).numpy()
        tiled = Tiled(model, "N,3,H,W", memory=BUDGET)
        tiled.plan(source)
        model(torch.as_tensor(source[:, :, :64, :64]))  # kernels and codecs load on first use
        model.head.register_forward_hook(lambda *_: peaks.append(resident_megabytes()))
        before = resident_megabytes()
        tiled(source, out=out)
        row("Input, MB", "Budget, MB", "Growth of the process, MB", header=True)
        row(source.nbytes / 1e6, BUDGET / 1e6, (max(peaks) - before) * 2**20 / 1e6)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        out_of_core()
        sys.stdout.write("\n")
        against_monai()
