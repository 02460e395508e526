"""Solve every torchvision and timm architecture, check each answer, and write the two doc pages.

Results are appended to a JSON lines file as they come, so a stopped run picks up where it was.
"""

from __future__ import annotations

import contextlib
import fnmatch
import gc
import json
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import torch
from coverage_checks import PHOTOGRAPH, check_edges
from coverage_report import write_pages
from coverage_zoo import Architecture, architectures, build, published_size, shapes

from sizesolver import Answer, Budget, SizeSolverError, solve
from sizesolver.frontends.python.subject import Subject

Row = dict[str, Any]

RESULTS = Path(__file__).with_name("coverage_results.jsonl")
_MOST_CPU_SECONDS = 240
_MOST_WALL_SECONDS = 900
_MOST_BYTES = 10 * 2**30  # of address space, besides the untouched pages that stand for weights
_AMPLE = Budget(seconds=_MOST_WALL_SECONDS, megabytes=_MOST_BYTES / 2**20)


def measure(architecture: Architecture, budget: Budget, check_seconds: float) -> Iterator[Row]:
    """What is learnt, stage by stage, so that a crash loses only the rest."""
    model = build(architecture)
    inputs = shapes(architecture, model)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    yield {"inputs": inputs, "parameters": parameters}
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES + 8 * parameters,) * 2)
    start = time.process_time()
    try:
        answer = solve(model, *inputs, verify=False, budget=budget)
    except SizeSolverError as error:
        yield {"status": "undecided", "why": str(error)}
        return
    seconds = round(time.process_time() - start, 3)
    yield {"sizes": str(answer.sizes).partition(" (checked")[0], "solve_seconds": seconds}
    if not answer.exact:
        yield {"checked": answer.checked, "photograph": _verdict_at(answer, PHOTOGRAPH)}
    status, why = "exact" if answer.exact else "bounded", answer.obstacle
    if why and why.startswith("the trace is wrong"):
        status = "disagrees"
    if answer.exact and len(answer.sizes.region.split()) > 1:
        square = solve(model, *[shape.replace("W", "H") for shape in inputs], verify=False)
        yield {"square": str(square.sizes)}
    if check_seconds:
        checks = check_edges(
            Subject(model, inputs, budget=_AMPLE), answer, published_size(model), check_seconds
        )
        yield {kind: points for kind, points in vars(checks).items() if points}
        if checks.disagreements:
            status, why = "disagrees", checks.disagreements[0]
    yield {"status": status, "why": why}


def _verdict_at(answer: Answer, point: tuple[int, ...]) -> str:
    try:
        return "works" if point in answer.sizes else "fails"
    except SizeSolverError:
        return "not decided"


def _report_to(pipe: Connection, *arguments: Any) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS,) * 2)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            for part in measure(*arguments):
                pipe.send(part)
    except Exception as error:
        pipe.send({"status": "crashed", "why": repr(error)[:300]})
    pipe.send({"cpu_seconds": round(time.process_time(), 2)})


def measure_apart(architecture: Architecture, *options: Any) -> Row:
    """`measure` in a process of its own, which may crash, hang or run out of memory."""
    row: Row = architecture._asdict()
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe(duplex=False)
    process = context.Process(target=_report_to, args=(sending, architecture, *options))
    process.start()
    sending.close()
    with receiving, contextlib.suppress(EOFError):
        while receiving.poll(_MOST_WALL_SECONDS):
            row |= receiving.recv()
    process.kill()
    process.join()
    if "status" not in row:
        row |= {"status": "crashed", "why": "its process died or ran out of time"}
    return {key: value for key, value in row.items() if value is not None}


def read_results(path: Path) -> dict[str, Row]:
    """The latest row for each architecture."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {f"{row['library']}/{row['name']}": row for row in rows}


def _as_line(row: Row) -> str:
    return json.dumps(row, separators=(",", ":")) + "\n"


def _warm_up() -> None:
    """Finish the lazy imports once, rather than in every forked process."""
    str(solve("unet", "1,3,H,W", verify=False).sizes)
    torch.empty(2, device="meta").normal_().softmax(0)
    gc.collect()
    gc.freeze()


@click.command(help=__doc__)
@click.option("--results", type=click.Path(dir_okay=False, path_type=Path), default=RESULTS)
@click.option("--only", multiple=True, metavar="PATTERN", help="Such as 'timm/swin*'.")
@click.option("--one-per-family", is_flag=True, help="Only the first architecture of each family.")
@click.option("--redo", type=click.Choice(["inexact", "all"]), help="Repeat these results too.")
@click.option("--seconds", default=10.0, show_default=True, help="The budget given to solve.")
@click.option(
    "--check-seconds",
    default=3.0,
    show_default=True,
    help="Estimated time for each answer's real runs; 0 skips all checks.",
)
def main(
    results: Path,
    only: tuple[str, ...],
    one_per_family: bool,
    redo: str | None,
    seconds: float,
    check_seconds: float,
) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    everything, rows = architectures(), read_results(results)
    chosen = [a for a in everything if any(fnmatch.fnmatch(str(a), p) for p in only or ["*"])]
    if one_per_family:
        chosen = list({(a.library, a.family): a for a in reversed(chosen)}.values())[::-1]
    kept = {
        name
        for name, row in rows.items()
        if redo is None or (redo == "inexact" and row["status"] == "exact")
    }
    _warm_up()
    for architecture in [a for a in chosen if str(a) not in kept]:
        row = measure_apart(architecture, Budget(seconds=seconds), check_seconds)
        with results.open("a") as file:
            file.write(_as_line(row))
        click.echo(f"{architecture}: {row['status']}: {row.get('why') or row['sizes']}", err=True)
    rows = read_results(results)
    if results == RESULTS and all(str(a) in rows for a in everything):
        ordered = [rows[str(a)] for a in everything]
        results.write_text("".join(map(_as_line, ordered)))
        write_pages(ordered)
    sys.exit(any(row["status"] in ("disagrees", "crashed") for row in rows.values()))


if __name__ == "__main__":
    main()
