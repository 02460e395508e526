"""Inputs that work, each with the code that makes it from the input given."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sizesolver.checking.attempt import Attempt, Judge
from sizesolver.checking.diagnosis import Suggestion
from sizesolver.checking.mistakes import Mistake
from sizesolver.checking.nearby import Outlook
from sizesolver.checking.reading import Reading
from sizesolver.errors import UndecidedError
from sizesolver.inputs.shapes import InputSpec


def resizings(outlook: Outlook) -> Iterator[Suggestion]:
    reading = outlook.reading
    for point, ran in outlook.found.items():
        changes = [new - old for new, old in zip(point, reading.point, strict=True)]
        inputs = reading.specs_at(point)
        code = _code(reading, _variables(reading), inputs)
        if min(changes) < 0 < max(changes):
            yield Suggestion("pad and crop", inputs, code, ran)
        else:
            yield Suggestion("pad" if max(changes) > 0 else "crop", inputs, code, ran)


def corrections(mistake: Mistake) -> Iterator[Suggestion]:
    edit, reading = mistake.edit, (mistake.outlook or mistake.mended).reading
    found = mistake.outlook.found if mistake.outlook else {reading.point: bool(mistake.mended.run)}
    starts = _variables(reading)
    starts[edit.input] = edit.code.format(starts[edit.input])
    for point, ran in found.items():
        inputs = reading.specs_at(point)
        yield Suggestion(
            edit.kind, inputs, _code(reading, starts, inputs) if edit.code else (), ran
        )


def larger_batch(attempt: Attempt, judge: Judge) -> Iterator[Suggestion]:
    """Batch statistics need a second value, which a second sample gives."""
    reading = attempt.reading
    if attempt.failure and attempt.failure.site.op == "batch_norm":
        given = [
            replace(spec, dims=(2, *spec.dims[1:])) if spec.dims[:1] == (1,) else spec
            for spec in reading.given
        ]
        with suppress(UndecidedError):
            if (other := judge.attempt(Reading(reading.subject, given, reading.order))).ok:
                yield Suggestion("batch", tuple(given), (), other.run is not None)


def _code(reading: Reading, starts: list[str], inputs: tuple[InputSpec, ...]) -> tuple[str, ...]:
    made = map(_resized, starts, reading.given, inputs)
    return tuple(code for code, name in zip(made, _variables(reading), strict=True) if code != name)


def _resized(code: str, old: InputSpec, new: InputSpec) -> str:
    """Only the end of each axis changes, so that coordinates keep their meaning."""
    changes = [int(after) - int(before) for before, after in zip(old.dims, new.dims, strict=True)]
    if cropped := [axis for axis, change in enumerate(changes) if change < 0]:
        slices = [f":{new.dims[a]}" if a in cropped else ":" for a in range(cropped[-1] + 1)]
        code += f"[{', '.join(slices)}]"
    if padded := [axis for axis, change in enumerate(changes) if change > 0]:
        amounts = [n for change in reversed(changes[padded[0] :]) for n in (0, max(change, 0))]
        code = f"F.pad({code}, {tuple(amounts)})"
    return code


def _variables(reading: Reading) -> list[str]:
    """What `forward` calls each input."""
    model, names = reading.subject.model, []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    positional = iter(["x" if name == "input" else name for name in names])
    several = len(reading.given) > 1
    return [
        spec.keyword or next(positional, f"x{index + 1}" if several else "x")
        for index, spec in enumerate(reading.given)
    ]
