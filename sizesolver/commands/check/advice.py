"""What to do about an input that fails: other inputs, changes to the model, and their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sizesolver.ir.call import InputSpec, inputs_text
from sizesolver.report.pieces import Phrase, joined

Action = Literal["resize", "pad", "crop", "pad and crop", "batch", "channels", "order", "rank"]

_VERBS = {
    "resize": "resize to",
    "pad": "pad to",
    "crop": "crop to",
    "pad and crop": "pad and crop to",
    "batch": "use a larger batch,",
}


@dataclass(frozen=True)
class Suggestion:
    """Inputs that work, and one Python expression for each input that has to change."""

    action: Action
    inputs: tuple[InputSpec, ...]
    code: tuple[str, ...]
    ran: bool  # in torch
    in_loader: str = ""  # what does the same where the data is loaded

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(int, spec.dims)) for spec in self.inputs)


@dataclass(frozen=True)
class Change:
    """A change to the model, with which the input works. One that `leads` fixes the cause."""

    kind: Literal["width", "pooling", "line", "argument", "padding", "fit"]
    text: str
    lines: tuple[str, ...] = ()  # the edits to make, and remarks on them
    leads: bool = False
    ran: bool = True  # in torch; otherwise it was traced

    def __str__(self) -> str:
        return "; ".join([self.text, *self.lines])


def help_lines(
    given: Sequence[InputSpec], suggestions: Sequence[Suggestion], changes: Sequence[Change]
) -> Iterator[str]:
    """The fix of the cause, then the inputs that work, then the other changes."""
    options = [
        *([change.text, *change.lines] for change in changes if change.leads),
        *(_suggestion(each, given, is_first=each is suggestions[0]) for each in suggestions),
        *([change.text, *change.lines] for change in changes if not change.leads),
    ]
    for index, (first, *details) in enumerate(options):
        yield Phrase("or " * bool(index), first)
        yield from (Phrase("    ", line) for line in details)


def _suggestion(suggestion: Suggestion, given: Sequence[InputSpec], *, is_first: bool) -> list[str]:
    changed = [new for new, old in zip(suggestion.inputs, given, strict=True) if new != old]
    text = f"{_VERBS.get(suggestion.action, 'pass')} {inputs_text(changed)}"
    code = joined(" and ", [Phrase(line, style="code") for line in suggestion.code])
    lines: list[str] = [Phrase(text, ": ", code) if code else text]
    if suggestion.in_loader and is_first:
        lines.append(Phrase("when loading the data: ", Phrase(suggestion.in_loader, style="code")))
    return lines
