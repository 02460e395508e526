"""Measuring and tabulating for the speed benchmark."""

import gc
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def forget_everything() -> None:
    """Clear each memo in sizesolver, so that a repeat starts from nothing."""
    for name, module in list(sys.modules.items()):
        if name.startswith("sizesolver"):
            for value in vars(module).values():
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
    gc.collect()


def best_of(repeats: int, work: Callable[[], Any]) -> tuple[float, Any]:
    """The least CPU time in milliseconds, and the last result."""
    times, result = [], None
    for _ in range(repeats):
        result = None
        forget_everything()
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return 1000 * min(times), result


def child_seconds(command: list[str], folder: str | None = None) -> float:
    """The least CPU time of three runs of a process."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    times, one_thread = [], os.environ | {"OMP_NUM_THREADS": "1"}
    for _ in range(3):
        start = used()
        subprocess.run(command, capture_output=True, check=False, cwd=folder, env=one_thread)
        times.append(used() - start)
    return min(times)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def row(*cells: Any, header: bool = False) -> None:
    """One line of a Markdown table."""
    texts = [
        (f"{c:.3g}" if c < 100 else f"{c:,.0f}") if isinstance(c, float) else str(c) for c in cells
    ]
    print(f"| {' | '.join(texts)} |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)
