"""Running an ONNX model at one size, on made-up data."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from typing import Any

from sizesolver.frontends.loading.onnx.model import OnnxFile
from sizesolver.frontends.python.fillings import INDICES_AT_ZERO, made_up_inputs
from sizesolver.frontends.python.real_run import OVER_MEMORY, OVER_TIME, RealRun
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import arguments_of
from sizesolver.ir.records import Site
from sizesolver.sets.region import Region
from sizesolver.signals import signals_held

_BAD_INDEX = re.compile(r"ind(ex|ices).*(bounds|range)|out of range", re.IGNORECASE)
_CRASHES = "onnxruntime would crash on an empty tensor"
_MOST_BYTES = 2**62


def _room(subject: Subject) -> int:
    return int(min(subject.budget.megabytes * 2**20, _MOST_BYTES))


def session_for(file: OnnxFile, subject: Subject) -> Any:
    """None if the weights alone are over the budget."""
    return None if file.weight_bytes > _room(subject) else file.session(_room(subject))


def known_crashes(subject: Subject) -> dict[Region, Site]:
    file: OnnxFile = subject.model.file  # type: ignore[attr-defined]
    return file.crashes.setdefault((subject.names, *(spec.dims for spec in subject.specs)), {})


@signals_held()
def run_file(
    file: OnnxFile, subject: Subject, point: Sequence[int], deadline: float | None
) -> RealRun:
    """Nothing inside the graph is seen, only its outputs or its error."""
    sizes = dict(zip(subject.names, point, strict=True))
    shapes = [spec.at(sizes) for spec in subject.specs]
    if any(spec.runs_empty(sizes) for spec in subject.specs):
        return RealRun(None, ValueError("an input would be empty"), Site("input", "", None))
    for region, site in known_crashes(subject).items():
        if tuple(point) in region:
            return RealRun(None, RuntimeError(_CRASHES), site, is_foretold=True)
    taken = sum(
        math.prod(s) * subject.dtype_of(spec).itemsize
        for s, spec in zip(shapes, subject.specs, strict=True)
    )
    if taken > _room(subject) or (session := session_for(file, subject)) is None:
        return RealRun(OVER_MEMORY)
    arguments = arguments_of(subject.specs)
    deadline = deadline or time.monotonic() + subject.budget.seconds

    def attempt(filling: int) -> RealRun:
        from sizesolver.frontends.loading.onnx.runtime import Rejection

        call = arguments.filled(made_up_inputs(subject, sizes, filling), arguments.values)
        try:
            outputs = file.run(session, file.feeds(*call), deadline)
        except (MemoryError, TimeoutError) as ending:
            return RealRun(OVER_MEMORY if isinstance(ending, MemoryError) else OVER_TIME)
        except Rejection as error:
            return RealRun(None, error.with_traceback(None), _site_of(file, error.op, error.node))
        flat = [
            each for output in outputs for each in (output if type(output) is list else [output])
        ]
        return RealRun(outputs=[each.shape for each in flat if hasattr(each, "shape")])

    run = attempt(0)
    if run.error and _BAD_INDEX.search(str(run.error)):
        other = attempt(INDICES_AT_ZERO)
        run = other if other.site != run.site else run
    run.sees_inside = False
    return run


def _site_of(file: OnnxFile, op: str, name: str) -> Site:
    """A node that onnxruntime has fused, or that has no name, is not one of the file's."""
    for node in file.graph.all_nodes() if name else ():
        if node.proto.name == name:
            return node.site
    return Site(op or "input", name, None, name)
