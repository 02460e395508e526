"""Hold the answers for ONNX files against a sweep in onnxruntime, and time them.

python benchmarks/onnx_files.py FILE...

Needs onnx-shape-inference. A FILE.json beside a file, as onnx_export.py writes, gives its shapes.
"""

import contextlib
import itertools
import json
import logging
import signal
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path

import onnx_ir
from onnx_shape_inference import infer_symbolic_shapes
from speed_timing import best_of, row

from sizesolver import Answer, SizeSolverError, solve
from sizesolver.ir.ops import Concern

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from onnx_oracle import differences

SWEEP, SWEEP_OF_VOLUMES, AROUND = 70, 34, 2
PEER_SECONDS = 8  # it runs for minutes on a few files, which then have no ratio


def sweep(answer: Answer, example: dict[str, int]) -> set[tuple[int, ...]]:
    """From 1 up along each name and along all at once, and around the size of the export."""
    names, rank = answer.names, max(len(spec.dims) for spec in answer.inputs)
    middle = tuple(example.get(name, 1) for name in names)
    sizes = range(1, (SWEEP_OF_VOLUMES if rank > 4 else SWEEP) + 1)
    points = {(size,) * len(names) for size in sizes}
    for axis, size in itertools.product(range(len(names)), sizes):
        points.add((*middle[:axis], size, *middle[axis + 1 :]))
    around = (range(max(size - AROUND, 1), size + AROUND + 1) for size in middle)
    return points | set(itertools.islice(itertools.product(*around), 25))


def judge(file: Path) -> tuple[str, float | None, float | None]:
    """The verdict, and the milliseconds that we and the peer take."""
    given = file.with_suffix(".json")
    case = json.loads(given.read_text()) if given.exists() else {"inputs": [], "example": {}}
    try:
        ours, answer = best_of(1, lambda: solve(file, *case["inputs"], verify=False))
    except SizeSolverError as error:
        return f"refused: {error}", None, None
    if not answer.exact:
        return f"bounded: {answer.obstacle}", None, None
    ours = min(ours, best_of(2, lambda: solve(file, *case["inputs"], verify=False))[0])
    peer = None
    with contextlib.suppress(Exception, KeyboardInterrupt):
        signal.alarm(PEER_SECONDS)
        peer, _ = best_of(2, lambda: infer_symbolic_shapes(onnx_ir.load(file)))
    signal.alarm(0)
    if "--no-sweep" in sys.argv:
        return "proved", ours, peer
    # There onnxruntime may end the process.
    unsafe = [
        cut.lost
        for cut in answer.selection.trace.cuts
        if not cut.certain or cut.concern is Concern.CRASH
    ]
    points = [p for p in sweep(answer, case["example"]) if not any(p in lost for lost in unsafe)]
    found = differences(answer, answer.subject.model.file.session(), sorted(points))
    return f"disagrees: {found[:2]}" if found else "proved", ours, peer


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    verdicts, ratios = defaultdict(Counter), []
    row("File", "Verdict", "ms", "onnx-shape-inference, ms", header=True)
    for file in (Path(word) for word in sys.argv[1:] if not word.startswith("--")):
        verdict, ours, peer = judge(file)
        verdicts[file.stem.partition("-")[0]][verdict.partition(":")[0]] += 1
        ratios += [peer / ours] if ours and peer else []
        row(file.stem, verdict, ours or "", peer or "")
    print(*(f"{group}: {dict(counts)}" for group, counts in verdicts.items()), sep="\n")
    mean = statistics.geometric_mean(ratios)
    print(f"{mean:.1f} times as fast on {len(ratios)} files; least {min(ratios):.1f}")
