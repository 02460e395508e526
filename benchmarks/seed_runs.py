"""Hold many seeded models against torch, and print the totals."""

from __future__ import annotations

import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import click
import torch

_SLOW_SECONDS = 2


def run_seeds(
    seeds: range,
    generate: Callable[[int], Any],
    compare: Callable[[Any], Counter[str]],
    noted: tuple[str, ...],
) -> NoReturn:
    """Failures, slow seeds and `noted` verdicts go to stderr. A failure exits with 1."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    totals: Counter[str] = Counter(dict.fromkeys(("wrong", "crashed", *noted), 0))
    for seed in seeds:
        model, start = generate(seed), time.process_time()
        try:
            counts = compare(model)
        except AssertionError as error:
            counts = Counter(wrong=1)
            click.echo(f"seed {seed}: {error}\n", err=True)
        except Exception:
            counts = Counter(crashed=1)
            click.echo(f"seed {seed}: {traceback.format_exc(-3)}{model}\n", err=True)
        seconds = time.process_time() - start
        if seconds > _SLOW_SECONDS or any(counts[verdict] for verdict in noted):
            click.echo(f"seed {seed}: {next(iter(counts))}, {seconds:.1f} s", err=True)
        totals.update(counts)
    for what, number in sorted(totals.items()):
        click.echo(f"{what}: {number:,}")
    sys.exit(bool(totals["wrong"] or totals["crashed"]))
