"""Which front end traces a subject, and which runs it for real."""

from collections.abc import Collection, Sequence
from typing import Any

from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.frontends.onnx.real_run import run_file, session_for
from sizesolver.frontends.python import real_run
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer


def tracer_for(subject: Subject, **options: Any) -> Tracer:
    if isinstance(subject.model, OnnxModel):
        from sizesolver.frontends.onnx.tracer import GraphTracer  # it needs the onnx package

        return GraphTracer(subject, **options)
    return Tracer(subject, **options)


def prepare_runs(subject: Subject) -> None:
    """Do what only the first run would, so that it does not pass for the pace of all."""
    if isinstance(subject.model, OnnxModel):
        session_for(subject.model.file, subject)


def run_model(
    subject: Subject, point: Sequence[int], watch: Collection[str] = (), **options: Any
) -> real_run.RealRun:
    """With the options of the Python front end's."""
    if isinstance(subject.model, OnnxModel):
        return run_file(subject.model.file, subject, point, options.get("deadline"))
    return real_run.run_model(subject, point, watch, **options)
