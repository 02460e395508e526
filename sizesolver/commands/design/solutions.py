"""The results of `design`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from sizesolver.commands.design import report

if TYPE_CHECKING:
    from torch import nn

    from sizesolver.commands.design.conflicts import Clash
    from sizesolver.commands.design.unknowns import Value

_INNER = ("assigned", "builder", "outline", "cost")


@dataclass(eq=False, repr=False)
class Solution(Mapping[str, "Value"]):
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

    def __str__(self) -> str:
        return report.solution_line(self)

    __repr__ = __str__


@dataclass(eq=False, repr=False)
class Designs(Sequence[Solution]):
    """The solutions, best first. `str()` gives the report, with the conflict if there are none.

    Attributes:
        ranges: The values searched, by unknown; for a repair, by kind of setting.
        complete: Whether there is no other solution within the ranges.
        obstacle: Why the search is not a proof that nothing (better) was missed, if it is not.
        conflict: If there is no solution, the conditions that rule each other out.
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
            "conflict": [clash._asdict() for clash in self.conflict],
        }

    def _repr_html_(self) -> str:
        from sizesolver.report import notebook

        return notebook.designs(self)

    def __str__(self) -> str:
        return "\n".join(report.lines(self))

    __repr__ = __str__
