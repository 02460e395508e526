"""The result of `pick`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sizesolver.commands.solve.verdict import Verdict
from sizesolver.engine.cost import left_out
from sizesolver.engine.quantities import HEADROOM, bytes_text, flops_text, usable
from sizesolver.report.pieces import Labelled, Phrase, Piece, Report, Style, Table, headline
from sizesolver.report.reported import Reported


@dataclass(frozen=True)
class Pick:
    """One valid size.

    Attributes:
        size: An int for one name, a tuple for several, as in a SizeSet.
        shapes: Of each input, at that size.
        memory: The peak of live tensors, in bytes; None where no figure can be had.
        flops: As torch's FlopCounterMode counts them; None where `memory` is.
    """

    size: Any
    shapes: tuple[tuple[int, ...], ...]
    memory: int | None
    flops: int | None

    @property
    def point(self) -> tuple[int, ...]:
        return self.size if isinstance(self.size, tuple) else (self.size,)

    def to_dict(self) -> dict[str, Any]:
        return {
            "size": list(self.point),
            "shapes": list(map(list, self.shapes)),
            "memory": self.memory,
            "flops": self.flops,
        }


@dataclass
class Choice:
    """How the sizes were chosen."""

    order: str  # as in "largest first"
    memory: int | None
    optimizer: str | None
    needs: int | None = None
    sides: list[tuple[int, ...]] = field(default_factory=list)  # of each pick, if they matter
    notes: list[str] = field(default_factory=list)


class Picks(Reported, Sequence[Pick]):
    """A sequence of `Pick`s, best first. `str()` gives the table.

    Attributes:
        names: The size names, in the order of each `size`.
        sizes: The valid sizes that they were chosen from.
        exact: Whether those are proved for all sizes. If not, `obstacle` says why.
        memory: The budget in bytes, if one was given.
        needs: If no size fits in that, the least budget that would do.
    """

    def __init__(self, picks: list[Pick], answer: Verdict, choice: Choice) -> None:
        self._picks, self._choice, self._context = picks, choice, answer.subject.context
        self.names, self.inputs, self.mode = answer.names, answer.inputs, answer.mode
        self.shape_assumed, self.sizes = answer.shape_assumed, answer.sizes
        self.exact, self.limit, self.obstacle = answer.exact, answer.limit, answer.obstacle
        self.memory, self.needs, self.notes = choice.memory, choice.needs, choice.notes
        conditions = " and ".join(answer.question.words())
        self._asked = f" with {conditions}" * bool(conditions)
        self._checked = None if answer.exact else answer.checked

    def __getitem__(self, index: Any) -> Any:
        return self._picks[index]

    def __len__(self) -> int:
        return len(self._picks)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "names": list(self.names),
            "inputs": [str(spec) for spec in self.inputs],
            "shape_assumed": self.shape_assumed,
            "mode": self.mode,
            "optimizer": self._choice.optimizer,
            "picks": [pick.to_dict() for pick in self],
            "memory": self.memory,
            "usable": self.memory and usable(self.memory),
            "needs": self.needs,
            "sizes": self.sizes.to_dict(),
            "exact": self.exact,
            "checked_up_to": self.limit,
            "obstacle": self.obstacle,
            "notes": self.notes,
        }

    def _report(self) -> Report:
        tone: Style = "unsure" if not self.exact else "good" if self else "bad"
        notes = [Labelled("note", [note]) for note in self.notes]
        return Report([*self._listing(), *notes, *self._standing()], tone)

    def _listing(self) -> Iterator[Piece]:
        context, tried = self._context, " tried" * (not self.exact)
        budget = self.memory and bytes_text(self.memory)
        if self:
            yield headline(self._choice.order + f", within {budget}" * bool(budget), context)
            yield self._table()
        elif self.needs is None:
            yield headline(f"no size{tried} works{self._asked}", context, "bad")
        else:
            least = bytes_text(self.needs, round_up=True)
            yield headline(f"no size{tried} fits in {budget}; {least} would do", context, "bad")

    def _table(self) -> Table:
        sides = self._choice.sides or [()] * len(self)
        header = [*self.names, *["aspect", "area"] * any(sides), "memory", "work"]
        return Table(header, list(map(_cells, self, sides)), range(len(header)))

    def _standing(self) -> Iterator[str]:
        if self.needs is not None or any(pick.memory is not None for pick in self):
            without = left_out(self.mode, self._choice.optimizer)
            spare = f"; {HEADROOM:.0%} of the budget stays free" * (self.memory is not None)
            yield f"memory is the peak of live tensors, {without}{spare}"
        if not self.exact:
            yield Phrase(Phrase("not proved:", style="unsure"), f" {self.obstacle}")
            yield f"chosen among the sizes checked, {self._checked}; --up-to extends them"
        else:
            proved = Phrase("proved for all", style="good")
            yield Phrase("the valid sizes are ", proved, f" {', '.join(self.names)}")


def _cells(pick: Pick, sides: tuple[int, ...]) -> list[str]:
    cells = list(map(str, pick.point))
    if sides:
        height, width = sides
        cells += [f"{width / height:.2f}", f"{height * width:,}"]
    if pick.memory is None or pick.flops is None:
        return [*cells, "unknown", "unknown"]
    return [*cells, bytes_text(pick.memory), flops_text(pick.flops)]
