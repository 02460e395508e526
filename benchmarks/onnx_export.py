"""Export models with both of PyTorch's ONNX exporters, with every name left free.

python benchmarks/onnx_export.py FOLDER [MODELS.jsonl]
"""

import contextlib
import io
import json
import logging
import signal
import sys
import warnings
from pathlib import Path

import torch

from sizesolver import load, solve
from sizesolver.ir.tensor import tensors_in

EXPORTERS = {"torchscript": False, "dynamo": True}
EXAMPLE_SIZE = 64
MOST_SECONDS = 60


class Flat(torch.nn.Module):
    """Exporters take tensors, not a library's own output classes."""

    def __init__(self, model: torch.nn.Module, keywords: list[str | None]) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pairs = list(zip(self.keywords, inputs, strict=True))
        named = {keyword: tensor for keyword, tensor in pairs if keyword}
        return tuple(tensors_in(self.model(*(t for k, t in pairs if not k), **named)))


def export(case: dict, file: Path, *, dynamo: bool) -> None:
    model = load(case["model"])
    answer = solve(model, *case["inputs"], verify=False)
    start = (EXAMPLE_SIZE,) * len(answer.names) if len(answer.names) > 1 else EXAMPLE_SIZE
    size = answer.sizes.above(start) or answer.sizes.below(start) or next(iter(answer.sizes))
    sizes = dict(zip(answer.names, size if isinstance(size, tuple) else [size], strict=True))
    specs = answer.inputs
    inputs = tuple(torch.ones(s.at(sizes), dtype=answer.subject.dtype_of(s)) for s in specs)
    names = [f"x{index}" for index in range(len(specs))]
    free = [{axis: d for axis, d in enumerate(s.dims) if isinstance(d, str)} for s in specs]
    if dynamo:
        axes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in free)
        options = {"dynamic_shapes": (axes,)}
    else:
        options = {"dynamic_axes": dict(zip(names, free, strict=True)), "opset_version": 17}
    flat = Flat(model, [spec.keyword for spec in specs]).eval()
    torch.onnx.export(flat, inputs, file, input_names=names, dynamo=dynamo, **options)
    shapes = [",".join(map(str, spec.dims)) for spec in specs]
    file.with_suffix(".json").write_text(json.dumps({"inputs": shapes, "example": sizes}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    folder, listing = Path(sys.argv[1]), Path(__file__).with_name("onnx_models.jsonl")
    cases = list(map(json.loads, Path(*sys.argv[2:] or [listing]).read_text().splitlines()))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    folder.mkdir(exist_ok=True)
    for exporter, dynamo in EXPORTERS.items():
        for case in cases:
            file = folder / f"{exporter}-{case['name'].replace('/', '-')}.onnx"
            if file.with_suffix(".json").exists():
                continue
            try:
                signal.alarm(MOST_SECONDS)
                with contextlib.redirect_stdout(io.StringIO()):
                    export(case, file, dynamo=dynamo)
            except (Exception, KeyboardInterrupt) as error:
                print(f"{file.stem} does not export: {type(error).__name__}", flush=True)
