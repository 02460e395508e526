"""The result of `solve`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sizesolver.commands.solve.derivation import Derivation, derive
from sizesolver.commands.solve.dynamic_shapes import dynamic_shapes
from sizesolver.commands.solve.plots.plots import plot
from sizesolver.commands.solve.predicate import predicate
from sizesolver.commands.solve.report import as_data, report
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.report.pieces import Report
from sizesolver.report.reported import Reported

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Answer(Verdict, Reported):
    """Which sizes work, why, and how well that is known. `str()` gives the report.

    Attributes:
        sizes: The valid sizes.
        runs: Every size at which `forward` does not raise, before the question's own conditions.
        spilled: The sizes that run only by spreading a sample over several rows.
        exact: Whether this is proved for all sizes. If not, it holds up to `limit`, and
            `obstacle` says what prevented a proof.
        validation: What torch ran; None if it was not asked.
    """

    @cached_property
    def steps(self) -> Derivation:
        """The formulas forward, then the sizes backward. `str()` writes them out."""
        return derive(self)

    def dynamic_shapes(self) -> Any:
        """These sizes as the `dynamic_shapes` argument of `torch.export.export`.

        Sizes that shrink an inner axis to 1 are left out, since export does not support them.
        """
        return dynamic_shapes(self)

    def predicate(self, name: str = "is_valid_size") -> str:
        """The source of a function that tells valid sizes from others, in plain Python."""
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
        return plot(self, file, layer, up_to, at)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return as_data(self)

    def _report(self) -> Report:
        return report(self)

    def __bool__(self) -> bool:
        return bool(self.sizes)
