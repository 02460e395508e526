"""Compare the whole answer for many seeded random networks with a sweep of real runs."""

from __future__ import annotations

import sys
from pathlib import Path

import click
from seed_runs import run_seeds

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.random_networks import compare_with_torch, random_network


@click.command(help=__doc__)
@click.option("--count", default=10_000, show_default=True, help="How many networks.")
@click.option("--first-seed", default=0, show_default=True)
def main(count: int, first_seed: int) -> None:
    seeds = range(first_seed, first_seed + count)
    run_seeds(seeds, random_network, compare_with_torch, noted=("bounded", "undecided"))


if __name__ == "__main__":
    main()
