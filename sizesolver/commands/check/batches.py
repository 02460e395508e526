"""The batch as a suspect: it is varied across all inputs together."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sizesolver.commands.check.advice import Suggestion
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.diagnosis import Note, site_text
from sizesolver.commands.check.mistakes import unbatched_step
from sizesolver.errors import SizeSolverError
from sizesolver.ir.call import InputSpec
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Site
from sizesolver.rules.api import names_with

_SQUEEZES = ("squeeze", "squeeze_")


class Squeeze(NamedTuple):
    """One that takes the batch axis from a batch of 1. In a larger batch it takes `axes` alone."""

    site: Site
    axes: tuple[int, ...]

    @property
    def note(self) -> Note:
        source = f" ({self.site.source})" if self.site.source else ""
        return Note("batch", f"squeeze{source} removes the batch axis when the batch is 1")


class LoneSample(NamedTuple):
    """A batch of 1 fails where the `larger` one works."""

    larger: Attempt
    squeeze: Squeeze | None

    @property
    def suggestion(self) -> Suggestion:
        loader = "DataLoader(..., drop_last=True) leaves out a last batch of 1"
        call, ran = self.larger.call, bool(self.larger.run)
        return Suggestion("batch", call.given, (), ran, "" if call.subject.is_onnx else loader)


def lone_sample(attempt: Attempt) -> LoneSample | None:
    """Of an input that fails: whether a second sample is all that it lacks."""
    in_statistics = attempt.failure and attempt.failure.site.op in names_with(Role.BATCH_STATISTICS)
    for axis, larger in _other_batches(attempt, only_from_one=True):
        if larger.ok and not unbatched_step(larger):  # else that axis holds the channels
            squeeze = _squeeze(attempt, larger, axis)
            leads_others = axis == 0 and len(attempt.call.given[0].dims) > 1
            if (squeeze or in_statistics or leads_others) and larger.confirmed().ok:
                return LoneSample(larger, squeeze)
    return None


def vanishing_batch(attempt: Attempt) -> Iterator[Note]:
    """Of an input that works: a `squeeze` that spoils a batch of 1, such as an epoch's last."""
    if not any(step.site.op in _SQUEEZES for step in attempt.steps):
        return
    for axis, other in _other_batches(attempt, only_from_one=False):
        is_lone = attempt.call.given[0].dims[axis] == 1
        one, many = (attempt, other) if is_lone else (other, attempt)
        if not many.ok or not (squeeze := _squeeze(one, many, axis)):
            continue
        if failure := one.confirmed().failure:
            effect = f"and a batch of 1 then fails at {site_text(failure.site)}"
        elif [*map(len, one.outputs)] != [*map(len, many.outputs)]:
            effect = "so the output then has an axis less"
        else:
            continue
        yield Note("batch", f"{squeeze.note}, {effect}")
        return


def _other_batches(attempt: Attempt, *, only_from_one: bool) -> Iterator[tuple[int, Attempt]]:
    """With 2 samples for 1, or 1 for several; on the first axis, or a time-major second."""
    given = attempt.call.given
    dims = given[0].dims
    for axis in range(min(len(dims), 2 if len(dims) <= 3 else 1)):
        batch = int(dims[axis])
        if given[0].is_number or (only_from_one and batch != 1):
            continue
        other = tuple(_with_batch(spec, axis, batch) for spec in given)
        with suppress(SizeSolverError):
            yield axis, attempt_at(replace(attempt.call, given=other))


def _with_batch(spec: InputSpec, axis: int, batch: int) -> InputSpec:
    own = next((a for a in (axis, 0) if spec.dims[a : a + 1] == (batch,)), None)
    if own is None or spec.is_number:
        return spec
    return replace(spec, dims=(*spec.dims[:own], 2 if batch == 1 else 1, *spec.dims[own + 1 :]))


def _squeeze(one: Attempt, many: Attempt, axis: int) -> Squeeze | None:
    """The first step after which the two differ in rank, as their inputs differ on `axis`."""
    for lone, step in zip(one.steps, many.steps, strict=False):
        if lone.site != step.site:
            return None
        if step.site.op in _SQUEEZES and len(lone.outputs[0]) < len(step.outputs[0]):
            before = many.sizes(step.inputs[0])
            is_idle = len(before) == len(step.outputs[0])
            if axis and is_idle and one.sizes(lone.inputs[0])[0] == before[0]:
                return None  # a second axis that has not come to lead may well hold channels
            axes = () if is_idle else tuple(a for a, size in enumerate(before) if size == 1)
            return Squeeze(step.site, axes)
    return None
