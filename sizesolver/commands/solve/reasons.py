"""The few conditions that account for an answer."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sizesolver.algebra.logic import AnyOf, Truth, all_of, any_of
from sizesolver.algebra.printing import formula, to_sympy
from sizesolver.engine.selection import Selection
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Cut, Site
from sizesolver.report.pieces import Phrase
from sizesolver.sets.region import Region
from sizesolver.solver.solver import Solver

_MOST_CUTS = 400


class Reason(NamedTuple):
    """A condition that sizes must meet, and where it arises."""

    condition: Truth  # False if it fails whatever the size
    words: str
    site: Site

    @property
    def formula(self) -> object:
        """The condition as a sympy relation."""
        return to_sympy(self.condition)

    @property
    def text(self) -> str:
        if isinstance(self.condition, bool):
            return self.words or "no size fits"
        return Phrase(self.condition)


def reasons_for(selection: Selection) -> list[Reason]:
    """Without the conditions that later ones imply. For an empty answer, an unsatisfiable core."""
    solver, conflict = Solver(), not selection.sizes
    model_cuts = selection.cuts[: selection.model_cuts]
    question_cuts = selection.cuts[selection.model_cuts :]

    def trimmed(cut: Cut) -> Cut:
        """Without the alternatives, such as a broadcast size of 1, that no running size takes."""
        if isinstance(cut.condition, AnyOf) and cut.condition.linear and selection.runs:
            taken = [m for m in cut.condition.members if solver.restrict(selection.runs, m)]
            return replace(cut, condition=any_of(*taken)) if taken else cut
        return cut

    def possible(region: Region, cuts: list[Cut]) -> bool:
        with suppress(UndecidedError):
            conditions = [cut.condition for cut in cuts if cut.condition is not False]
            return bool(solver.restrict(region, all_of(*conditions)))
        return True

    asked = list({(cut.site, cut.condition): cut for cut in question_cuts[:_MOST_CUTS]}.values())
    implying = asked if not conflict and len({cut.site for cut in asked}) == len(asked) else []
    crowded = len(model_cuts) > _MOST_CUTS // 10  # as when a loop is followed size by size
    kept: list[Cut] = []
    for cut in map(trimmed, reversed(model_cuts[-_MOST_CUTS:])):
        repeats = sum(other.site == cut.site and other.axis == cut.axis for other in kept)
        most = 1 if cut.condition is False or crowded else _MOST_CUTS
        if repeats < most and possible(cut.lost, kept + implying):
            kept.insert(0, cut)
    kept += asked
    if conflict and kept:
        everything = Region.box(kept[0].lost.names, {})
        if kept[-1].condition is False and kept[-1].lost.hull and not kept[-1].lost.finite:
            kept = kept[-1:]
        for cut in list(kept):
            others = [other for other in kept if other is not cut]
            if not possible(everything, others):
                kept = others
    worded = ((cut, cut.reason.format(*map(formula, cut.values))) for cut in kept)
    return [Reason(cut.condition, words.partition("\n")[0], cut.site) for cut, words in worded]
