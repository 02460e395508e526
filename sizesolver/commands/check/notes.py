"""What deserves a word about a size that runs."""

import math
import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from sizesolver.algebra.expr import Expr
from sizesolver.commands.check.alternatives import Alternatives, nearest, prove, survey
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.batches import vanishing_batch
from sizesolver.commands.check.diagnosis import Note, site_text
from sizesolver.commands.check.mistakes import unbatched_step
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.commands.check.requirements import rule_text
from sizesolver.commands.check.suggestions import interpolations, roundest
from sizesolver.engine.question import Question
from sizesolver.engine.where import parse_where
from sizesolver.errors import SizeSolverError
from sizesolver.ir.call import inputs_text
from sizesolver.ir.ops import Role
from sizesolver.rules.broadcasting import with_rank
from sizesolver.sets.line import Line
from sizesolver.sets.wording import describe_line

_NEAR = 1.25  # an output within this factor of the input was probably meant to equal it
_ABOUT_SIZES = r"\d|size|length|short|small"
_PAIRWISE_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss")


def notes_on(attempt: Attempt) -> Iterator[Note]:
    if step := unbatched_step(attempt):
        text = f"{site_text(step.site)} reads its input as one sample with no batch axis"
        yield Note("unbatched", text)
    yield from _broadcast(attempt)
    yield from _broadcast_loss(attempt)
    yield from vanishing_batch(attempt)
    yield from _output(attempt)
    if attempt.trace and attempt.call.subject.mode == "eval" and not attempt.call.subject.is_onnx:
        with suppress(SizeSolverError):
            yield from _training(attempt)


def _broadcast(attempt: Attempt) -> Iterator[Note]:
    """An axis that is 1 at this size only, unlike that of a bias or a pooled gate."""
    for step in attempt.steps:
        if step.op.role is not Role.ARITHMETIC:
            continue
        result = step.outputs[0]
        for dims in step.inputs:
            for dim, whole in zip(with_rank(dims, len(result)), result, strict=False):
                if isinstance(dim, Expr) and attempt.number(dim) == 1 < attempt.number(whole):
                    words = [w for name, w in attempt.call.words.items() if name in dim.names]
                    text = (
                        f"{site_text(step.site)} silently stretches an axis of size 1 (the "
                        f"{' and '.join(words)}) to {attempt.number(whole)}; the sizes do not match"
                    )
                    yield Note("broadcast", text)
                    return


def _broadcast_loss(attempt: Attempt) -> Iterator[Note]:
    """A column against a row, as (8,1) against (8,): every prediction meets every target."""
    for step in attempt.steps:
        made_by = {producer.site.op for producer in step.producers if producer}
        is_by_hand = step.site.op.strip("_") == "sub" and made_by == {"linear", "input"}
        if len(step.inputs) < 2 or not (is_by_hand or step.site.op in _PAIRWISE_LOSSES):
            continue
        one, other = map(attempt.sizes, step.inputs[:2])
        both = tuple(torch.broadcast_shapes(one, other))
        if math.prod(both) > max(math.prod(one), math.prod(other)):
            text = (
                f"{site_text(step.site)} broadcasts {one} against {other} to {both}, so it "
                "compares each prediction with every target; give both the same shape"
            )
            if math.prod(one) == math.prod(other):
                text += ", as in prediction.reshape(target.shape)"
            yield Note("broadcast", text)
            return


def _output(attempt: Attempt) -> Iterator[Note]:
    call = attempt.call
    named, given = call.subject.specs[0].dims, call.given[0].dims
    if not attempt.outputs or not (output := attempt.outputs[0]) or not named:
        return
    traced = attempt.trace.outputs[0].shapes[:1] if attempt.trace else []
    grows = bool(traced and traced[0]) and isinstance(traced[0][0], Expr)
    if grows and isinstance(batch := named[0], int) and output[0] != batch:
        rows = f"{output[0] // batch} for each sample" if output[0] % batch == 0 else "uneven"
        text = f"the output's leading axis is {output[0]} for a batch of {batch} ({rows}): "
        where = f"output.shape[0] == {batch}"
        sizes = _sizes_for(call, Question(where=parse_where(where)))
        hint = (
            f"it is {batch} for {sizes}" if sizes else f"`solve --where '{where}'` keeps the batch"
        )
        yield Note("rows", f"{text}it depends on the size; {hint}")
    elif len(output) == len(given) > 2:
        pairs = {
            call.words[name]: (int(before), after)
            for name, before, after in zip(named, given, output, strict=True)
            if isinstance(name, str) and before != after
        }
        if pairs and all(max(pair) <= _NEAR * min(pair) for pair in pairs.values()):
            changes = " and ".join(f"{word} {a} as {b}" for word, (a, b) in pairs.items())
            sizes = _sizes_for(call, Question(same_size=True))
            hint = (
                f"it keeps the size for {sizes}"
                if sizes
                else "`solve --same-size` lists the sizes it keeps"
            )
            yield Note("output size", f"the model returns {changes}; {hint}")


def _sizes_for(call: NamedCall, question: Question) -> str | None:
    """The rule for the sizes that `question` selects, and the nearest of them."""
    call = replace(call, square=not question.same_size)
    with suppress(SizeSolverError):
        proof = prove(call, question).proof
        for found in nearest(proof.sizes, call.point)[:1] if proof else []:
            assert proof is not None
            point = roundest(proof.sizes, found, call.point)
            if attempt_at(call, point).confirmed().ok:
                rule = rule_text(proof.sizes, point)
                has_code = not (question.same_size or call.subject.is_onnx)
                code = interpolations(call, point) if has_code else ()
                how = f": {' and '.join(code)}" if code else ""
                return f"{rule} (proved), as in {inputs_text(call.specs_at(point))}{how}"
    return None


def likely_cause(attempt: Attempt, alternatives: Alternatives) -> Iterator[Note]:
    """Of a size that fails: a cause whose fix takes more than one line."""
    op = attempt.failure.site.op if attempt.failure else ""
    origin = alternatives.call.point
    gaps = [sum(map(abs, map(operator.sub, point, origin))) for point in alternatives.found]
    if op.startswith("max_unpool"):
        yield Note("unpool", "without output_size=, unpooling cannot know that a pool rounded down")
    elif op == "raise" and gaps == [1, 1] and alternatives.proof is None:
        text = (
            "the sizes on both sides of this one work, so the model's own code probably computes "
            "one size in two ways that round differently; `solve` lists the sizes that fail"
        )
        yield Note("rounding", text)


def one_axis(alternatives: Alternatives) -> Iterator[Note]:
    """Where the axes are coupled and a change to one is enough: what that one may be."""
    call, proof = alternatives.call, alternatives.proof
    if proof is None or len(call.names) < 2 or len(proof.sizes.split()) < 2:
        return
    moved = {
        name
        for point in alternatives.found
        for name, size in zip(call.names, point, strict=True)
        if size != call.values[name]
    }
    held = {name: Line.between(n, n) for name, n in call.values.items() if name not in moved}
    if len(moved) == 1 and not (sizes := proof.sizes.within(held)).related:
        (name,) = moved
        words = f"the {call.words[name]} may be {describe_line(sizes.axis(name))}"
        yield Note("axis", f"with the other sizes as they are, {words}")


def other_mode(attempt: Attempt) -> Iterator[Note]:
    """Of a size that fails in training mode: whether that is the only trouble."""
    if attempt.trace and attempt.call.subject.mode == "train":
        with suppress(SizeSolverError):
            if attempt_at(_in_mode(attempt.call, training=False)).confirmed().ok:
                yield Note("eval", "only training needs this: in eval mode the same input works")


def _in_mode(call: NamedCall, *, training: bool) -> NamedCall:
    return replace(call, model=call.subject.in_mode(train=training))


def _training(attempt: Attempt) -> Iterator[Note]:
    call = _in_mode(attempt.call, training=True)
    trained = attempt_at(call)
    if trained.ok or not (failure := trained.confirmed().failure) or failure.spilled:
        return
    others = survey(trained, share=bool(re.search(_ABOUT_SIZES, failure.message)), larger_only=True)
    if others.found or failure.site.op not in ("raise", ""):  # else it wants labels, or the like
        text = f"this fails in training mode, at {site_text(failure.site)}: {failure.message}"
        if point := next(iter(others.found), None):
            text += f"; {inputs_text(others.call.specs_at(point))} would train"
        yield Note("training", text)
