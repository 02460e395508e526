"""The result of `solve`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from sizesolver.commands.solve import report
from sizesolver.commands.solve.reasons import Reason, nearest_widths, reasons_for
from sizesolver.engine.engine import Decision, Engine
from sizesolver.engine.question import Question
from sizesolver.solver.size_set import SizeSet

if TYPE_CHECKING:
    import os
    from collections.abc import Mapping

    from matplotlib.figure import Figure

    from sizesolver.commands.solve.derivation import Derivation


class Answer:
    """Which sizes work, why, and how well that is known. `str()` gives the report.

    Attributes:
        sizes: The valid sizes.
        runs: Every size at which `forward` does not raise, before the question's own conditions.
        spilled: The sizes that run only by spreading a sample over several rows.
        exact: Whether this is proved for all sizes. If not, it holds up to `limit`, and
            `obstacle` says what prevented a proof.
        validation: What torch ran; None if it was not asked.
    """

    def __init__(self, engine: Engine, question: Question, decision: Decision) -> None:
        subject, (selection, validation, limit, obstacle) = engine.subject, decision
        self.names, self.inputs, self.mode = subject.names, subject.specs, subject.mode
        self.shape_assumed = subject.shape_assumed
        self.question, self.validation = question, validation
        self.exact, self.limit, self.obstacle = limit is None, limit, obstacle
        self.sizes, self.runs, self.spilled = (
            SizeSet(region, limit, subject.budget.seconds)
            for region in (selection.sizes, selection.runs, selection.spilled)
        )
        self.engine, self.subject, self.selection = engine, subject, selection

    @cached_property
    def reasons(self) -> list[Reason]:
        """The conditions that shape `sizes`; if that is empty, the ones that conflict."""
        return reasons_for(self.selection)

    @cached_property
    def steps(self) -> Derivation:
        """The formulas forward, then the sizes backward. `str()` writes them out."""
        from sizesolver.commands.solve.derivation import derive

        return derive(self)

    @cached_property
    def nearest_widths(self) -> dict[int, SizeSet]:
        """If no size gives the `flatten` asked for: the nearest widths, each with its sizes."""
        if self.question.flatten is None or self.sizes.region:
            return {}
        allowed = self.selection.before_flatten
        widths = [(flatten.region & allowed, flatten.width) for flatten in self.selection.flattens]
        found = nearest_widths(widths, self.question.flatten)
        return {width: SizeSet(region) for width, region in found.items()}

    def dynamic_shapes(self) -> Any:
        """These sizes as the `dynamic_shapes` argument of `torch.export.export`.

        Sizes that shrink an inner axis to 1 are left out, since export does not support them.
        """
        from sizesolver.commands.solve.dynamic_shapes import dynamic_shapes

        return dynamic_shapes(self)

    def predicate(self, name: str = "is_valid_size") -> str:
        """The source of a function that tells valid sizes from others, in plain Python."""
        from sizesolver.commands.solve.predicate import predicate

        return predicate(self, name)

    def plot(
        self,
        file: str | os.PathLike[str] | None = None,
        *,
        layer: str | None = None,
        up_to: int | None = None,
        at: Mapping[str, int] | None = None,
    ) -> Figure:
        """The sizes on a line, or on a map for several names. Needs matplotlib.

        Args:
            file: Where to save the picture as well.
            layer: A module path, or "output", whose size to draw against the input's instead.
            up_to: The largest size to show.
            at: Sizes to hold some names at, such as `{"D": 32}`.
        """
        from sizesolver.commands.solve.plots.plots import plot

        return plot(self, file, layer, up_to, at)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return report.as_data(self)

    def _repr_html_(self) -> str:
        from sizesolver.report import notebook

        return notebook.answer(self)

    def __bool__(self) -> bool:
        return bool(self.sizes)

    def __str__(self) -> str:
        return "\n".join(report.lines(self))

    __repr__ = __str__
