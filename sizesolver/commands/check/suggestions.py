"""Inputs that work, each with the code that makes it from the input given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sizesolver.commands.check.alternatives import Alternatives
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.diagnosis import Suggestion
from sizesolver.commands.check.mistakes import Mistake
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.errors import UndecidedError
from sizesolver.frontends.loading.signatures import parameter_names
from sizesolver.ir.call import InputSpec
from sizesolver.ir.ops import Role
from sizesolver.rules.api import names_with


def resizings(alternatives: Alternatives) -> Iterator[Suggestion]:
    call = alternatives.call
    for point, ran in alternatives.found.items():
        changes = [new - old for new, old in zip(point, call.point, strict=True)]
        inputs = call.specs_at(point)
        action: Any = "crop" if max(changes) <= 0 else "pad and crop" if min(changes) < 0 else "pad"
        yield Suggestion(action, inputs, _code(call, _variables(call), inputs), ran)


def corrections(mistake: Mistake) -> Iterator[Suggestion]:
    edit, mended, alternatives = mistake
    call = (alternatives or mended).call
    found = alternatives.found if alternatives else {call.point: bool(mended.run)}
    starts = _variables(call)
    starts[edit.input] = edit.code.format(starts[edit.input])
    for point, ran in found.items():
        inputs = call.specs_at(point)
        yield Suggestion(edit.kind, inputs, _code(call, starts, inputs) if edit.code else (), ran)


def larger_batch(attempt: Attempt) -> Iterator[Suggestion]:
    """Batch statistics need a second value, which a second sample gives."""
    call = attempt.call
    if attempt.failure and attempt.failure.site.op in names_with(Role.BATCH_STATISTICS):
        given = [
            replace(spec, dims=(2, *spec.dims[1:])) if spec.dims[:1] == (1,) else spec
            for spec in call.given
        ]
        with suppress(UndecidedError):
            if (other := attempt_at(replace(call, given=tuple(given))).confirmed()).ok:
                yield Suggestion("batch", tuple(given), (), other.run is not None)


def _code(call: NamedCall, starts: list[str], inputs: tuple[InputSpec, ...]) -> tuple[str, ...]:
    made = map(_resized, starts, call.given, inputs)
    return tuple(code for code, name in zip(made, _variables(call), strict=True) if code != name)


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


def _variables(call: NamedCall) -> list[str]:
    """What `forward` calls each input."""
    names, several = parameter_names(call.subject.model, call.given), len(call.given) > 1
    return [
        ("x" if name == "input" else name or (f"x{index + 1}" if several else "x"))
        + "".join(f"[{key!r}]" for key in spec.place[1:])
        for index, (name, spec) in enumerate(zip(names, call.given, strict=True))
    ]
