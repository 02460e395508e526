"""Does this size work?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from torch import nn

from sizesolver.algebra.printing import formula
from sizesolver.budget import Budget
from sizesolver.commands.check.alternatives import Alternatives, survey
from sizesolver.commands.check.attempt import Attempt, abridged, attempt_at
from sizesolver.commands.check.batches import LoneSample, lone_sample
from sizesolver.commands.check.chain import chain_of, names_at_fault
from sizesolver.commands.check.diagnosis import Diagnosis, Note, site_text
from sizesolver.commands.check.mistakes import (
    Mistake,
    find_mistake,
    first_attempt,
    may_test_a_size,
    unbatched_step,
)
from sizesolver.commands.check.named_call import NamedCall, Order
from sizesolver.commands.check.notes import likely_cause, notes_on, one_axis, other_mode
from sizesolver.commands.check.operands import operands_of
from sizesolver.commands.check.requirements import condition_text, rule_text
from sizesolver.commands.check.suggestions import corrections, resizings
from sizesolver.errors import InputError
from sizesolver.frontends.exported.modules import is_program
from sizesolver.frontends.loading.models import is_onnx
from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec, inputs_text, size_names
from sizesolver.ir.call_syntax import parse_call
from sizesolver.solver.size_set import SizeSet
from sizesolver.spelling import one_line

_NEAR = 2  # a size within this factor is a likelier cause than the order of the axes


@confirming_printouts(lambda found: (found.ok, found.outputs, found.sizes))
def check(
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    verify: bool = True,
    repair: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Diagnosis:
    """Whether `model` takes inputs of these shapes; if not, where it fails, why, and what works.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per argument, all numbers: `"1,3,100,100"`, a tuple or a tensor.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        verify: Run the real model on this input and on each suggestion.
        repair: Also look for a change to the model that makes it take this input.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on the memory of a real run, and on the search for sizes that work.
    """
    if not (is_onnx(model) or is_program(model)):
        _need_numbers(parse_call(shapes, kwargs))
    subject = Subject(model, shapes, kwargs=kwargs, train=train, budget=budget)
    _need_numbers(subject.specs)
    attempt = first_attempt(NamedCall(subject, subject.specs, verify)).confirmed()
    if attempt.ok:
        return replace(_facts(attempt), notes=tuple(notes_on(attempt)))
    diagnosis = _diagnose(attempt)
    if repair and not subject.is_onnx and diagnosis.kind not in ("order", "rank") and attempt.trace:
        from sizesolver.commands.check.changes import changes_for  # slow, and often unused

        return replace(diagnosis, changes=changes_for(attempt, diagnosis))
    return diagnosis


def _need_numbers(specs: Sequence[InputSpec]) -> None:
    if not specs:
        raise InputError("check needs the shape of each input, as in -i 1,3,224,224")
    if names := size_names(specs):
        example = "as in 1,3,224,224"
        if specs[0].declared:
            example = f"given with -i, in {one_line(inputs_text(specs))}"
        raise InputError(
            f"check needs a number for {', '.join(names)}, {example}; solve takes names"
        )


def _diagnose(attempt: Attempt) -> Diagnosis:
    lone = lone_sample(attempt)
    if lone and lone.squeeze:
        return _of_batch(attempt, lone)
    # Without its batch axis an input can run at some absurd size, so that is ruled out first.
    suspect = not attempt.involved or unbatched_step(attempt) is not None
    if suspect and not lone and (mistake := find_mistake(attempt)):
        of_size = _near_size(attempt, mistake)
        return _of_mistake(attempt, mistake) if of_size is None else of_size
    alternatives = survey(attempt)
    if alternatives.found:
        return _of_size(attempt, alternatives, lone)
    if lone:
        return _of_batch(attempt, lone)
    if not suspect and (mistake := find_mistake(attempt)):
        return _of_mistake(attempt, mistake)
    for again, nearby in _on_other_axes(attempt):
        return _of_size(again.confirmed(), nearby)
    if not attempt.involved and (run := attempt.confirmed(always=True).run):
        run.refuse_wrong_call()
    return _of_size(attempt, alternatives)


def _on_other_axes(attempt: Attempt) -> Iterator[tuple[Attempt, Alternatives]]:
    """A test on values that were computed from a size does not show which axis it is about."""
    call = attempt.call
    for order in (Order.CHANNELS_LAST, Order.LEADING, Order.NO_CHANNELS):
        other = replace(call, order=order)
        if [spec.dims for spec in other.subject.specs] == [s.dims for s in call.subject.specs]:
            continue
        again = attempt_at(other)
        may_matter = again.involved or (may_test_a_size(attempt) and order is not Order.LEADING)
        if may_matter and (nearby := survey(again, share=0.25)).found:
            yield again, nearby


def _near_size(attempt: Attempt, mistake: Mistake) -> Diagnosis | None:
    """Swapping axes gets round many a test of a length, and that shows nothing about the order."""
    if mistake.edit.kind != "order" or not may_test_a_size(attempt):
        return None
    for each, nearby in chain([(attempt, survey(attempt, share=0.25))], _on_other_axes(attempt)):
        pairs = ([*zip(point, nearby.call.point, strict=True)] for point in nearby.found)
        if any(all(max(pair) <= _NEAR * min(pair) for pair in sizes) for sizes in pairs):
            return _of_size(each.confirmed(), nearby)
    return None


def _name_of(model: Any) -> str:
    if isinstance(model, OnnxModel):
        return model.file.name
    if is_program(model):
        return "the program"
    return getattr(type(model) if isinstance(model, nn.Module) else model, "__name__", "the model")


def _facts(attempt: Attempt) -> Diagnosis:
    """What happened at this size, before any cause is sought."""
    call, failure, run = attempt.call, attempt.failure, attempt.run
    facts = Diagnosis(
        kind="ok",
        model=_name_of(call.subject.model),
        inputs=call.given,
        mode=call.subject.mode,
        ran=run is not None,
        judge=call.subject.judge,
        outputs=tuple(attempt.outputs),
    )
    if failure is None:
        return facts
    layer = call.subject.module_at(failure.site.module)
    uncertain = failure.cut and not failure.cut.certain and not (run and run.error)
    words = f"{facts.judge} may run this with some data, draw or backend, but not all"
    return replace(
        facts,
        kind="spill" if failure.spilled else "size",
        site=failure.site,
        layer_type=type(layer).__name__ if layer is not None else None,
        problem=_spill_words(attempt) if failure.spilled else failure.message,
        torch_error=abridged(str(run.error)) if run and run.error else None,
        operands=operands_of(attempt),
        notes=(Note("uncertain", words),) if uncertain else (),
    )


def _spill_words(attempt: Attempt) -> str:
    cut, batch = attempt.cut, attempt.call.given[0].dims[0]
    rows = next(sizes[0] for sizes in attempt.outputs if sizes and sizes[0] != batch)
    result = f"a batch of {batch} comes out as {rows}"
    if not cut or not cut.step:
        return f"its fixed width cuts across the samples, so {result}"
    have, want = (math.prod(attempt.sizes(d[0])[1:]) for d in (cut.step.inputs, cut.step.outputs))
    return f"cuts samples of {have} values into rows of {want}, so {result}"


def _of_mistake(attempt: Attempt, mistake: Mistake) -> Diagnosis:
    edit, facts = mistake.edit, _facts(attempt)
    notes = facts.notes
    if mistake.alternatives and (failure := mistake.mended.failure):
        words = f"with that put right, the size is wrong too, at {site_text(failure.site)}"
        notes += (Note("size", words),)
        facts = _with_rule(facts, mistake.alternatives)
    return replace(
        facts,
        kind=edit.kind,
        mistake=f"input {attempt.call.given[edit.input]} {edit.words}",
        suggestions=tuple(corrections(mistake)),
        notes=notes,
    )


def _of_batch(attempt: Attempt, lone: LoneSample) -> Diagnosis:
    facts, cause = _facts(attempt), [lone.squeeze.note] if lone.squeeze else []
    notes = (*facts.notes, *cause, *other_mode(attempt))
    return replace(facts, kind="batch", suggestions=(lone.suggestion,), notes=notes)


def _of_size(
    attempt: Attempt, alternatives: Alternatives, lone: LoneSample | None = None
) -> Diagnosis:
    call, facts = attempt.call, _facts(attempt)
    suggestions = (*([lone.suggestion] if lone else []), *resizings(alternatives))
    kind, notes = facts.kind, [*facts.notes, *other_mode(attempt)]
    notes += [*likely_cause(attempt, alternatives), *one_axis(alternatives)]
    if alternatives.proof is None:
        notes.append(Note("unproved", f"no rule for all sizes is proved: {alternatives.obstacle}"))
        kind = kind if suggestions or attempt.involved else "unknown"
    elif not alternatives.found and alternatives.proof.cuts:
        kind, last = kind if suggestions else "never", alternatives.proof.cuts[-1]
        if last.site != facts.site:
            words = abridged(last.reason.format(*map(formula, last.values)))
            place = site_text(last.site)
            notes.append(Note("blocker", f"sizes that get further fail at {place}: {words}"))
    columns = zip(alternatives.call.names, *alternatives.found, strict=True)
    moved = [name for name, *sizes in columns if any(n != call.values[name] for n in sizes)]
    names = names_at_fault(attempt) or moved
    return replace(
        _with_rule(facts, alternatives),
        kind=kind,
        at_fault=tuple((call.words[name], call.values[name]) for name in names),
        chain=chain_of(attempt),
        condition=condition_text(attempt, alternatives),
        suggestions=suggestions,
        notes=tuple(notes),
    )


def _with_rule(facts: Diagnosis, alternatives: Alternatives) -> Diagnosis:
    if alternatives.proof is None:
        return facts
    sizes = alternatives.proof.sizes
    rule = rule_text(sizes, next(iter(alternatives.found))) if alternatives.found else None
    return replace(facts, pattern=alternatives.call.subject.specs, sizes=SizeSet(sizes), rule=rule)
