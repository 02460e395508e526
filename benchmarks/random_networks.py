"""Compare the whole answer for many seeded random networks with a sweep of real runs."""

from __future__ import annotations

import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import click
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.random_networks import compare_with_torch, random_network

_SLOW_SECONDS = 2


@click.command(help=__doc__)
@click.option("--count", default=10_000, show_default=True, help="How many networks.")
@click.option("--first-seed", default=0, show_default=True)
def main(count: int, first_seed: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    totals: Counter[str] = Counter(disagrees=0, crashed=0)
    for seed in range(first_seed, first_seed + count):
        network, start = random_network(seed), time.process_time()
        try:
            counts = compare_with_torch(network)
        except AssertionError as error:
            counts = Counter(disagrees=1)
            click.echo(f"seed {seed}: {error}\n", err=True)
        except Exception:
            counts = Counter(crashed=1)
            click.echo(f"seed {seed}: {traceback.format_exc(-3)}{network}\n", err=True)
        seconds = time.process_time() - start
        if seconds > _SLOW_SECONDS or counts["bounded"] or counts["undecided"]:
            click.echo(f"seed {seed}: {next(iter(counts))}, {seconds:.1f} s", err=True)
        totals.update(counts)
    for what, number in sorted(totals.items()):
        click.echo(f"{what}: {number:,}")
    sys.exit(bool(totals["disagrees"] or totals["crashed"]))


if __name__ == "__main__":
    main()
