"""Which sizes does a model accept?"""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Iterable
from typing import Any

from sizesolver.errors import InputError, UndecidedError
from sizesolver.inputs.printouts import confirming_printouts
from sizesolver.inputs.where import parse_where
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Region
from sizesolver.solver.smt import Unproved
from sizesolver.solver.solver import Solver
from sizesolver.solving.answer import Answer
from sizesolver.solving.budget import Budget
from sizesolver.solving.fallbacks import run_up_to, trace_up_to
from sizesolver.solving.question import Narrowing, Question
from sizesolver.solving.validation import Validation, Validator
from sizesolver.trace.context import NeedsLimit, OutOfTime, Untraceable
from sizesolver.trace.draws import TRIALS
from sizesolver.trace.records import Trace
from sizesolver.trace.subject import Subject
from sizesolver.trace.tracer import Tracer

_USUAL_LIMIT = 1024
_USUAL_SEQUENCE_LIMIT = 65_536


@confirming_printouts(lambda answer: answer.sizes)
def solve(
    model: Any,
    *shapes: object,
    flatten: int | None = None,
    same_size: bool = False,
    lossless: bool = False,
    where: str | Iterable[str] | None = None,
    verify: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Answer:
    """The sizes at which `model` runs and the question's conditions hold.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per input, such as `"1,3,H,W"`. With none, it is inferred from the first layer.
        flatten: The width that the flatten before the head must have. Later layers need not fit.
        same_size: Keep the sizes at which the output's spatial sizes equal the input's.
        lossless: Keep the sizes at which no border row or column is dropped before the output.
        where: Further conditions, such as `"H <= 1024"` or `"layer4.shape[2] >= 7"`.
        verify: Run the real model at the answer's members and edges.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on validation, and on checking size by size where there is no proof.
    """
    if flatten is not None:
        if isinstance(flatten, bool) or not hasattr(flatten, "__index__") or flatten < 1:
            raise InputError(f"flatten is a width, a whole number from 1 up, not {flatten!r}")
        flatten = operator.index(flatten)
    question = Question(flatten, same_size, parse_where(where), lossless)
    subject = Subject(model, shapes, train=train, budget=budget)
    return answer(subject, question, verify, subject.budget)


def answer(subject: Subject, question: Question, verify: bool, budget: Budget) -> Answer:
    """Try for a proof; failing that trace size by size; failing that run size by size."""
    subject.budget = budget
    if not subject.names:
        raise InputError(
            f"the shape {subject.specs[0]} has no name to solve for; "
            "write one, as in 1,3,H,W, or use check for a single size"
        )
    for where in question.where:
        where.check(subject.names, subject.module_paths if where.axes else ())
    tracer = Tracer(
        subject, watch=question.watched, record=question.lossless, merge=not question.lossless
    )

    def finish(trace: Trace, limit: int | None, obstacle: str | None) -> Answer:
        validator = Validator(subject, trace, budget)
        validator.confirm_guesses()
        narrowing = Narrowing(trace, subject.specs[0], question)
        if limit is None:
            trace.solver.prove()
            trace.solver.deadline = math.inf  # later views of the answer may ask it again
        validation = validator.validate(narrowing) if verify or trace.stand_in else None
        return Answer(subject, question, narrowing, validation, limit, trace.stand_in or obstacle)

    try:
        try:
            solver = Solver()
            solver.deadline = time.monotonic() + 3 * budget.seconds
            everything = Region.box(subject.names, {})
            trace = tracer.trace(everything, deadline=solver.deadline, solver=solver)
            return finish(trace, None, None)
        except (NeedsLimit, TooIntricate, Unproved, OutOfTime) as signal:
            obstacle = str(signal) or "the model has too many paths to follow in time"
        return finish(*trace_up_to(tracer, _limit(tracer, budget), budget.seconds), obstacle)
    except (Untraceable, NeedsLimit, TooIntricate) as signal:
        obstacle = str(signal)
    if question.lossless:
        raise UndecidedError(f"lossless needs a trace, and there is none: {obstacle}")
    trace, limit = run_up_to(subject, question.watched, _limit(tracer, budget), budget.seconds)
    if trace.sampled_draws:
        obstacle += f"; each size ran with {TRIALS} sets of random draws, not with all"
    narrowing = Narrowing(trace, subject.specs[0], question)
    return Answer(subject, question, narrowing, Validation(every_size=True), limit, obstacle)


def _limit(tracer: Tracer, budget: Budget) -> int:
    """The user's, or the usual one; more if the model takes no size that small."""
    subject = tracer.subject
    sequence = len(subject.names) == 1 and max(len(spec.dims) for spec in subject.specs) <= 3
    least = (
        max((low for low, _ in tracer.reached.hull.values()), default=1) if tracer.reached else 1
    )
    return budget.up_to or max(_USUAL_SEQUENCE_LIMIT if sequence else _USUAL_LIMIT, 2 * least)
