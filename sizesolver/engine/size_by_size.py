"""Deciding sizes up to a limit, where there is no proof: by tracing, or else by real runs."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Collection

from sizesolver.engine.progress import with_progress
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.real_run import RealRun, run_model
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.ir import reshapes
from sizesolver.ir.context import OverBudget
from sizesolver.ir.records import Cut, Flatten, Reshape, Result, Trace
from sizesolver.sets.region import Point, Region
from sizesolver.solver.solver import Solver


def trace_up_to(tracer: Tracer, limit: int) -> tuple[Trace, int]:
    """Trace ever larger shells of sizes. Returns the trace, and the limit that time allowed."""
    names, seconds = tracer.subject.names, tracer.subject.budget.seconds
    deadline = time.monotonic() + seconds
    edges = [min(4, limit)]
    while edges[-1] < limit:
        edges.append(min(edges[-1] + max(edges[-1] // 4, min(edges[-1], 16)), limit))
    trace, reached = Trace(Region(names, []), Solver()), 0
    for edge in with_progress(edges, "checking size by size"):
        shell = Region.up_to(names, edge) - Region.up_to(names, reached)
        try:
            trace.extend(tracer.trace(shell, limited=True, deadline=deadline))
        except OverBudget:
            break
        reached = edge
    for place, output in enumerate(trace.outputs):
        if output.region.related:  # pinning may since have settled its relations
            trace.outputs[place] = output._replace(region=trace.solver.resolve(output.region))
    if not reached:
        raise UndecidedError(f"no size could be decided within {seconds:g} s; raise the budget")
    return trace, reached


def run_up_to(subject: Subject, watch: Collection[str], limit: int) -> tuple[Trace, int]:
    """Run the real model at every size in turn, and write down what it did as a trace."""
    deadline, axes = time.monotonic() + subject.budget.seconds, len(subject.names)
    runs: dict[Point, RealRun] = {}
    reached, skipped = 0, None
    for edge in with_progress(range(1, limit + 1), "running torch at every size"):
        shell: dict[Point, RealRun] = {}
        for axis in range(axes):  # the first axis that is at the edge
            sizes = [range(1, edge)] * axis + [range(edge, edge + 1)]
            for point in itertools.product(*sizes, *[range(1, edge + 1)] * (axes - axis - 1)):
                if not skipped:
                    shell[point] = run_model(
                        subject, point, watch, deadline=deadline, every_draw=True
                    )
                    skipped = shell[point].skipped
        if skipped:
            break
        runs |= shell
        reached = edge
    if not reached:
        raise UndecidedError(f"no size could be decided: the first real run {skipped}")
    if all(run.error is not None for run in runs.values()):
        [*runs.values()][-1].refuse_wrong_call()
    return runs_as_trace(subject.names, runs, reached), reached


def runs_as_trace(names: tuple[str, ...], runs: dict[Point, RealRun], limit: int) -> Trace:
    trace = Trace(Region.up_to(names, limit), Solver())
    feeding: dict[int, tuple[int, int | None]] = {}
    for point, run in runs.items():
        region = Region.at(names, point)
        if run.site is None:
            trace.outputs.append(Result("", region, list(run.outputs), []))
        else:
            reason = str(run.error).partition("\n")[0].replace("{", "{{").replace("}", "}}")
            trace.cuts.append(Cut(False, reason, (), run.site, region))
        trace.results += [Result(m, region, list(shapes), []) for m, shapes in run.results.items()]
        trace.reshapes.append([Reshape(r.site, r.before, r.target, region) for r in run.reshapes])
        for position, made in enumerate(trace.reshapes[-1]):
            feeding[id(made)] = position, run.reshapes[position].features
    flattens: dict[Region, list[tuple[Flatten, int | None]]] = defaultdict(list)
    for reshape, fixed in reshapes.across_paths(trace.reshapes):
        site, dims, target, region = reshape
        position, features = feeding[id(reshape)]
        flatten, spill = reshapes.classify(dims, target, fixed, site, region, position)
        if flatten:
            trace.flattens.append(flatten)
            flattens[region].append((flatten, features))
        trace.spills += [spill] if spill else []
    for found in flattens.values():
        waiting: list[Flatten] = []
        for flatten, features in sorted(found, key=lambda pair: pair[0].position):
            waiting.append(flatten)
            if features is not None:
                reshapes.fed_to_head(waiting, features).head, waiting = flatten.site, []
    trace.sampled_draws = any(run.drew for run in runs.values())
    return trace
