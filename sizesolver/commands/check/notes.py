"""What deserves a word about a size that runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sizesolver.algebra.expr import Expr
from sizesolver.commands.check.alternatives import nearest, prove
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.diagnosis import Note, shapes_text, site_text
from sizesolver.commands.check.mistakes import unbatched_step
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.errors import SizeSolverError
from sizesolver.ir.ops import Role
from sizesolver.rules.broadcasting import with_rank

_NEAR = 1.25  # an output within this factor of the input was probably meant to equal it


def notes_on(attempt: Attempt) -> Iterator[Note]:
    if step := unbatched_step(attempt):
        text = f"{site_text(step.site)} reads its input as one sample with no batch axis"
        yield Note("unbatched", text)
    yield from _broadcast(attempt)
    yield from _output(attempt)
    if attempt.trace and attempt.call.subject.mode == "eval":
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
        hint = f"`solve --where 'output.shape[0] == {batch}'` keeps the batch"
        yield Note("rows", f"{text}it depends on the size; {hint}")
    elif len(output) == len(given) > 2:
        pairs = {
            call.words[name]: (int(before), after)
            for name, before, after in zip(named, given, output, strict=True)
            if isinstance(name, str) and before != after
        }
        if pairs and all(max(pair) <= _NEAR * min(pair) for pair in pairs.values()):
            changes = " and ".join(f"{word} {a} as {b}" for word, (a, b) in pairs.items())
            text = f"the model returns {changes}; `solve --same-size` lists the sizes that it keeps"
            yield Note("output size", text)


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
    proof = prove(call).proof
    points = nearest(proof.sizes, call.point) if proof else []
    if points or failure.site.op not in ("raise", ""):  # else it wants labels, or the like
        text = f"this fails in training mode, at {site_text(failure.site)}: {failure.message}"
        if points and attempt_at(call, points[0]).confirmed().ok:
            text += f"; {shapes_text(call.specs_at(points[0]))} would train"
        yield Note("training", text)
