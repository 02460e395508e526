"""The results of `design`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from torch import nn

from sizesolver.commands.design.conflicts import Clash
from sizesolver.commands.design.unknowns import Value
from sizesolver.report.pieces import Labelled, Phrase, Report, Style, Table, headline
from sizesolver.report.reported import Reported
from sizesolver.sets.tried import describe_tried
from sizesolver.solver.size_set import SizeSet

_INNER = ("assigned", "builder", "outline", "cost")
_MOST_NAMED = 6


@dataclass(eq=False, repr=False)
class Solution(Reported, Mapping[str, Value]):
    """A value for each unknown, or the edits of a repair. It has been built and run in torch.

    Attributes:
        before: The present value of each setting that it changes; `unchanged` names the rest.
        parameters: How many the built model has; `added_parameters` is the change.
        keeps_weights: Whether a checkpoint of the given model still loads. Like
            `added_parameters`, it is None where no one model was given.
        oddities: What is legal but silly about it.
        outputs: The shapes that torch returned, by input.
        limit: With a target of every size: how far that was checked; None if it is proved.
    """

    assigned: Mapping[str, Value]
    builder: Callable[[], nn.Module]
    outline: nn.Module  # the model that was run: it borrows weights, and has no new ones
    cost: tuple[int, ...]
    before: Mapping[str, Value]
    unchanged: list[str]
    parameters: int
    oddities: list[str]
    notes: list[str]
    added_parameters: int | None = None
    keeps_weights: bool | None = None
    outputs: Mapping[str, list[tuple[int, ...]]] = field(default_factory=dict)
    limit: int | None = None

    def build(self) -> nn.Module:
        """A changed copy of the model, with a copy of each weight that still fits."""
        return self.builder()

    def __getitem__(self, name: str) -> Value:
        return self.assigned[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.assigned)

    def __len__(self) -> int:
        return len(self.assigned)

    def to_dict(self) -> dict[str, Any]:
        shown = {k: v for k, v in vars(self).items() if k not in _INNER}
        return {"values": dict(self), **shown}

    def _report(self) -> Report:
        return Report([f"{self._values()}: {self._effect()}"])

    def _values(self) -> str:
        left_out = self.unchanged if len(self.unchanged) > 2 else []
        parts = [
            f"{name} = {value}" + (f" (was {self.before[name]})" if name in self.before else "")
            for name, value in self.items()
            if name not in left_out
        ]
        parts += [f"{len(left_out)} settings as they are"] if left_out else []
        return ", ".join(parts) or "no change"

    def _effect(self, *, output: bool = False) -> str:
        added = self.added_parameters
        if added is None:
            remarks = [f"{self.parameters:,} parameters"]
        elif self.keeps_weights or added == 0:
            remarks = ["keeps all weights" if self.keeps_weights else "reshapes some weights"]
        else:
            remarks = [f"{'adds' if added > 0 else 'drops'} {abs(added):,} parameters"]
        shapes = next(iter(self.outputs.values()), [])
        if output and shapes and len(self.outputs) == 1:
            remarks.append(f"output {','.join(map(str, shapes[0]))}")
        return "; ".join([*remarks, *(f"but {words}" for words in self.oddities[:2])])


@dataclass(eq=False, repr=False)
class Designs(Reported, Sequence[Solution]):
    """The solutions, best first. `str()` gives the report, with the conflict if there are none.

    Attributes:
        ranges: The values searched, by unknown; for a repair, by kind of setting.
        complete: Whether there is no other solution within the ranges.
        obstacle: Why the search is not a proof that nothing (better) was missed, if it is not.
        conflict: If there is no solution, the conditions that rule each other out.
        sizes: Where the model is built for the input's size, the sizes at which it works. They
            are known only within the ranges.
    """

    solutions: list[Solution]
    targets: list[str]
    conditions: list[str]
    mode: str
    ranges: dict[str, range]
    complete: bool
    repair: bool = False
    most_edits: int | None = None
    every_size: bool = False
    shape_assumed: bool = False
    obstacle: str | None = None
    conflict: list[Clash] = field(default_factory=list)
    sizes: SizeSet | None = None

    @overload
    def __getitem__(self, index: int) -> Solution: ...
    @overload
    def __getitem__(self, index: slice) -> list[Solution]: ...
    def __getitem__(self, index: int | slice) -> Solution | list[Solution]:
        return self.solutions[index]

    def __len__(self) -> int:
        return len(self.solutions)

    def __eq__(self, other: object) -> bool:
        return self.solutions == list(other) if isinstance(other, Sequence) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return vars(self) | {
            "solutions": [solution.to_dict() for solution in self],
            "ranges": {
                name: {"min": values[0], "max": values[-1], "step": values.step}
                for name, values in self.ranges.items()
            },
            "sizes": None if self.sizes is None else self.sizes.to_dict(),
            "conflict": [clash._asdict() for clash in self.conflict],
        }

    def _report(self) -> Report:
        claim = headline(_headline(self), style="strong" if self else "bad")
        remarks = [Labelled(label, [text]) for label, text in _remarks(self)]
        tone: Style = "unsure" if self.obstacle else "good" if self else "bad"
        return Report([claim, _table(self), *remarks], tone, margin=10)


def _headline(designs: Designs) -> str:
    subject = " and ".join(designs.targets)
    subject = f"every {subject}" if designs.every_size else subject
    subject += f" ({', '.join(designs.conditions)})" if designs.conditions else ""
    noun, count = "repair" if designs.repair else "solution", len(designs)
    if not designs:
        return f"No {noun} for {subject}: proved within the ranges searched"
    if designs.repair and not designs[0]:
        return f"Nothing to repair: the model already works for {subject}"
    if count == 1:
        return f"{'The only' if designs.complete else 'The best'} {noun} for {subject}"
    if designs.complete:
        return f"All {count} {noun}s for {subject}, best first"
    more = "" if designs.repair or designs.obstacle else "; there are more"
    return f"{count} {noun}s for {subject}, best first{more}"


def _table(designs: Designs) -> Table:
    rows, sentences = [], []
    for number, solution in enumerate(designs, 1):
        if solution:
            values, effect = solution._values(), solution._effect(output=not designs.every_size)
            rows.append((str(number), values, effect))
            sentences.append(f"{number:>3}. {values}: {effect}")
            rows += [("", "", Phrase(note, style="faint")) for note in solution.notes]
            sentences += [f"       {note}" for note in solution.notes]
    header = ("", "edits" if designs.repair else "values", "result")
    return Table(header, rows, sentences=sentences)


def _remarks(designs: Designs) -> Iterator[tuple[str, str]]:
    several = designs.every_size or len(designs.targets) > 1
    for clash in designs.conflict:
        place = f"at {clash.target}, " if clash.target and several else ""
        values = [f"{name} = {value}" for name, value in clash.values.items()]
        shown = ", ".join(values[:_MOST_NAMED]) + ", ..." * (len(values) > _MOST_NAMED)
        yield "conflict:", f"{place}{clash.words}" + (f" (with {shown})" if values else "")
    if designs and (sizes := designs.sizes) is not None:
        works = f"{sizes.names[0]} = {sizes.known}" if len(sizes.names) == 1 else str(sizes.known)
        yield "works:", works
        tried = describe_tried(sizes.tried, named=True)
        yield "decided:", f"{tried}, with one model for each; nothing is known of other sizes"
    if designs.ranges:
        edits = f"up to {designs.most_edits} small edits, with " if designs.most_edits else ""
        yield "searched:", f"{edits}{_ranges(designs.ranges)}"
    if designs:
        limit = min((each.limit for each in designs if each.limit is not None), default=None)
        sizes_meant = "sizes" if designs.sizes is None else "sizes of the other names"
        known = (
            f"proved for all {sizes_meant}; "
            if limit is None
            else f"for sizes up to {limit} only; "
        )
        checked = f"{known * designs.every_size}built and run in torch, in {designs.mode} mode"
        yield Phrase("checked:", style="good"), checked
    if designs.obstacle:
        yield "note:", f"a better solution may have been missed: {designs.obstacle}"
    if designs.shape_assumed:
        yield "note:", f"the input was assumed to be {designs.targets[0]}"


def _ranges(ranges: Mapping[str, range]) -> str:
    parts = []
    for values in dict.fromkeys(ranges.values()):
        group = [name for name in ranges if ranges[name] == values]
        shown = ", ".join(group[:_MOST_NAMED])
        more = f" and {len(group) - _MOST_NAMED} more" if len(group) > _MOST_NAMED else ""
        step = f" in steps of {values.step}" if values.step > 1 else ""
        parts.append(f"{shown}{more} in {values[0]}..{values[-1]}{step}")
    return "; ".join(parts)
