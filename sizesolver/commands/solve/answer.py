"""The result of `solve`."""

from functools import cached_property

from sizesolver.commands.solve.conditions import to_smt2, to_sympy, to_z3
from sizesolver.commands.solve.derivation import derive
from sizesolver.commands.solve.dynamic_shapes import dynamic_shapes
from sizesolver.commands.solve.plots.plots import plot
from sizesolver.commands.solve.predicate import predicate
from sizesolver.commands.solve.report import as_data, report
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.report.reported import Reported


class Answer(Verdict, Reported):
    """Which sizes work, why, and how well that is known. `str()` gives the report.

    Attributes:
        sizes: The valid sizes.
        runs: Every size at which `forward` does not raise, before the question's own conditions.
        spilled: The sizes that run only by spreading a sample over several rows.
        exact: Whether this is proved for all sizes. If not, it holds up to `limit` and at the
            other `sizes.decided`, and `obstacle` says what prevented a proof.
        data_assumed: Whether each size was decided with one set of made-up data, so that other
            data may have another outcome.
        validation: What torch ran; None if it was not asked.
    """

    steps = cached_property(derive)
    dynamic_shapes = dynamic_shapes
    predicate = predicate
    plot = plot
    to_sympy = to_sympy
    to_z3 = to_z3
    to_smt2 = to_smt2
    to_dict = as_data
    _report = report

    def __bool__(self) -> bool:
        return bool(self.sizes)
