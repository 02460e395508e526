"""Compare answers with real sweeps, on forwards that mix lookups, layouts, masks, draws and caches.

Takes COUNT seeds (5,000) from FIRST (0).
"""

from __future__ import annotations

import sys
from pathlib import Path

import click
from seed_runs import run_seeds

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.random_forwards import compare_with_torch, random_forward


@click.command(help=__doc__)
@click.argument("first", default=0)
@click.argument("count", default=5_000)
def main(first: int, count: int) -> None:
    run_seeds(range(first, first + count), random_forward, compare_with_torch, noted=("refused",))


if __name__ == "__main__":
    main()
