"""Does this size work?"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from torch import nn

from sizesolver.algebra.printing import formula
from sizesolver.checking.attempt import Attempt, Judge, one_line
from sizesolver.checking.chain import chain_of, names_at_fault
from sizesolver.checking.diagnosis import Diagnosis, Note
from sizesolver.checking.mistakes import Mistake, find_mistake, first_attempt, unbatched_step
from sizesolver.checking.nearby import Outlook, survey
from sizesolver.checking.notes import notes_on, other_mode
from sizesolver.checking.operands import operands_of
from sizesolver.checking.reading import Order, Reading
from sizesolver.checking.report import site_text
from sizesolver.checking.requirements import condition_text, rule_text
from sizesolver.checking.suggestions import corrections, larger_batch, resizings
from sizesolver.errors import InputError
from sizesolver.inputs.printouts import confirming_printouts
from sizesolver.inputs.shapes import parse_shapes, size_names
from sizesolver.sets.size_set import SizeSet
from sizesolver.solving.budget import Budget
from sizesolver.trace.subject import Subject

_REPAIR_SECONDS = 2.0


@confirming_printouts(lambda found: (found.ok, found.outputs, found.sizes))
def check(
    model: Any,
    *shapes: object,
    verify: bool = True,
    repair: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Diagnosis:
    """Whether `model` takes inputs of these shapes; if not, where it fails, why, and what works.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per input, all numbers: `"1,3,100,100"`, a tuple or a tensor.
        verify: Run the real model on this input and on each suggestion.
        repair: Also look for a change to the model that makes it take this input.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on the memory of a real run, and on the search for sizes that work.
    """
    specs = parse_shapes(shapes)
    if not specs:
        raise InputError("check needs the shape of each input, as in -i 1,3,224,224")
    if names := size_names(specs):
        raise InputError(
            f"check needs a number for {', '.join(names)}, as in 1,3,224,224; solve takes names"
        )
    subject = Subject(model, specs, train=train, budget=budget)
    judge = Judge(verify, subject.budget)
    attempt = judge.confirm(first_attempt(Reading(subject, specs), judge))
    if attempt.ok:
        return replace(_facts(attempt), notes=tuple(notes_on(attempt, judge)))
    diagnosis = _diagnose(attempt, judge)
    if repair and diagnosis.kind not in ("order", "rank") and attempt.trace:
        from sizesolver.designing.repair import quick_repair  # slow to import, and often unused

        seconds = min(_REPAIR_SECONDS, judge.budget.seconds)
        diagnosis = replace(
            diagnosis, repair=quick_repair(subject, seconds, judge.budget.megabytes)
        )
    return diagnosis


def _diagnose(attempt: Attempt, judge: Judge) -> Diagnosis:
    # Without its batch axis an input can run at some absurd size, so that is ruled out first.
    suspect = not attempt.involved or unbatched_step(attempt) is not None
    if suspect and (mistake := find_mistake(attempt, judge)):
        return _of_mistake(attempt, mistake)
    outlook = survey(attempt, judge, seconds=judge.budget.seconds)
    if outlook.found:
        return _of_size(attempt, outlook, judge)
    if not suspect and (mistake := find_mistake(attempt, judge)):
        return _of_mistake(attempt, mistake)
    reading = attempt.reading
    for order in (Order.CHANNELS_LAST, Order.LEADING):  # the size may lie on another axis
        other = Reading(reading.subject, reading.given, order)
        if [spec.dims for spec in other.subject.specs] == [s.dims for s in reading.subject.specs]:
            continue
        again = judge.quick.attempt(other)
        found = survey(again, judge, seconds=judge.budget.seconds / 4) if again.involved else None
        if found and found.found:
            return _of_size(judge.confirm(again), found, judge)
    if not attempt.involved and (run := replace(judge, verify=True).confirm(attempt).run):
        run.refuse_wrong_call()
    return _of_size(attempt, outlook, judge)


def _facts(attempt: Attempt) -> Diagnosis:
    """What happened at this size, before any cause is sought."""
    reading, failure, run = attempt.reading, attempt.failure, attempt.run
    model = reading.subject.model
    facts = Diagnosis(
        kind="ok",
        model=type(model).__name__
        if isinstance(model, nn.Module)
        else getattr(model, "__name__", "the model"),
        inputs=reading.given,
        mode=reading.subject.mode,
        ran=run is not None,
        outputs=tuple(attempt.outputs),
    )
    if failure is None:
        return facts
    layer, notes = reading.subject.module_at(failure.site.module), []
    if failure.cut and not failure.cut.certain and not (run and run.error):
        notes.append(
            Note("uncertain", "torch may run this with some data, draw or backend, but not all")
        )
    return replace(
        facts,
        kind="spill" if failure.spilled else "size",
        site=failure.site,
        layer_type=type(layer).__name__ if layer is not None else None,
        problem=_spill_words(attempt) if failure.spilled else failure.message,
        torch_error=one_line(str(run.error)) if run and run.error else None,
        operands=operands_of(attempt),
        notes=tuple(notes),
    )


def _spill_words(attempt: Attempt) -> str:
    cut = attempt.failure and attempt.failure.cut
    batch = attempt.reading.given[0].dims[0]
    rows = next(sizes[0] for sizes in attempt.outputs if sizes and sizes[0] != batch)
    result = f"a batch of {batch} comes out as {rows}"
    if not cut or not cut.step:
        return f"its fixed width cuts across the samples, so {result}"
    have, want = (math.prod(attempt.sizes(d[0])[1:]) for d in (cut.step.inputs, cut.step.outputs))
    return f"cuts samples of {have} values into rows of {want}, so {result}"


def _of_mistake(attempt: Attempt, mistake: Mistake) -> Diagnosis:
    edit, facts = mistake.edit, _facts(attempt)
    notes = facts.notes
    if mistake.outlook and (failure := mistake.mended.failure):
        notes += (
            Note(
                "size", f"with that put right, the size is wrong too, at {site_text(failure.site)}"
            ),
        )
        facts = _with_rule(facts, mistake.outlook)
    return replace(
        facts,
        kind=edit.kind,
        mistake=f"input {attempt.reading.given[edit.input]} {edit.words}",
        suggestions=tuple(corrections(mistake)),
        notes=notes,
    )


def _of_size(attempt: Attempt, outlook: Outlook, judge: Judge) -> Diagnosis:
    reading, facts = attempt.reading, _facts(attempt)
    suggestions = (*resizings(outlook), *larger_batch(attempt, judge))
    kind, notes = facts.kind, [*facts.notes, *other_mode(attempt, judge)]
    if outlook.proof is None:
        notes.append(Note("unproved", f"no rule for all sizes is proved: {outlook.obstacle}"))
        kind = kind if suggestions or attempt.involved else "unknown"
    elif not outlook.found and outlook.proof.cuts:
        kind, last = kind if suggestions else "never", outlook.proof.cuts[-1]
        if last.site != facts.site:
            words = one_line(last.reason.format(*map(formula, last.values)))
            notes.append(
                Note("blocker", f"sizes that get further fail at {site_text(last.site)}: {words}")
            )
    moved = [
        name
        for axis, name in enumerate(outlook.reading.names)
        if any(point[axis] != reading.values[name] for point in outlook.found)
    ]
    names = names_at_fault(attempt) or moved
    return replace(
        _with_rule(facts, outlook),
        kind=kind,
        at_fault=tuple((reading.words[name], reading.values[name]) for name in names),
        chain=chain_of(attempt),
        condition=condition_text(attempt, outlook),
        suggestions=suggestions,
        notes=tuple(notes),
    )


def _with_rule(facts: Diagnosis, outlook: Outlook) -> Diagnosis:
    if outlook.proof is None:
        return facts
    sizes = outlook.proof.sizes
    rule = rule_text(sizes, next(iter(outlook.found))) if outlook.found else None
    return replace(facts, pattern=outlook.reading.subject.specs, sizes=SizeSet(sizes), rule=rule)
