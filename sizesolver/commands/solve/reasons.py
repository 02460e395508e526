"""The few conditions that account for an answer."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NamedTuple

from sizesolver.algebra.logic import AnyOf, Truth, all_of, any_of
from sizesolver.algebra.printing import formula, to_sympy
from sizesolver.commands.solve.statements import statements
from sizesolver.engine.selection import Selection
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Cut, Site
from sizesolver.report.pieces import Phrase
from sizesolver.sets.region import Region
from sizesolver.sets.tried import complement
from sizesolver.solver import search
from sizesolver.solver.restating import always, simplest
from sizesolver.solver.solver import Solver

_MOST_CUTS = 400

_Place = tuple[Site, int | None]  # with the axis


class Reason(NamedTuple):
    """A condition that every valid size meets, and where it arises."""

    condition: Truth  # False if it fails whatever the size
    words: str
    site: Site
    text: str  # the condition in its simplest form
    quoted: bool  # whether `words` say more than the op's name does

    @property
    def formula(self) -> object:
        """The condition as a sympy relation."""
        return to_sympy(self.condition)


def reasons_for(selection: Selection) -> list[Reason]:
    """Without the conditions that later ones imply. For an empty answer, an unsatisfiable core."""
    conflict, untried = not selection.sizes, complement(selection.trace.domain)
    asked = _asked(selection, untried)
    once_each = len({reason.site for reason in asked}) == len(asked)
    model_cuts = selection.cuts[: selection.model_cuts]
    valid = selection.runs | selection.sizes
    kept = _needed(model_cuts, valid, untried, asked if once_each and not conflict else []) + asked
    if conflict and kept:
        everything = Region.box(valid.names, {})
        last = next(cut for cut in reversed(selection.cuts) if cut.site == kept[-1].site)
        if kept[-1].condition is False and last.lost.hull and not last.lost.finite:
            kept = kept[-1:]
        for reason in list(kept):
            others = [other for other in kept if other is not reason]
            if not _possible(everything, others):
                kept = others
    return kept if conflict else _merged(kept)


def reasons_against(selection: Selection, refused: Region) -> list[Reason]:
    """The conditions that account for some of the sizes that are left out."""
    parts = [(cut, search.pruned(cut.lost & refused)) for cut in selection.cuts if refused]
    cuts = [replace(cut, lost=lost) for cut, lost in parts if lost]
    return _merged(_needed(cuts, selection.sizes, complement(selection.trace.domain), []))


def _merged(reasons: list[Reason]) -> list[Reason]:
    """What one line of code needs of a name at every level of a U-Net is one short rule."""
    by_line: dict[object, list[Reason]] = defaultdict(list)
    for reason in reasons:
        site, names = reason.site, getattr(reason.condition, "names", ())
        joins = site.source and len(names) == 1 and reason.text == str(simplest(reason.condition))
        by_line[(site.op, site.source, names) if joins else reason].append(reason)
    merged = []
    for group in by_line.values():
        both = all_of(*(reason.condition for reason in group))
        text = Phrase(simplest(both)) if group[1:] else group[0].text
        if len(text) <= max(len(reason.text) for reason in group):
            site = group[-1].site._replace(module=_enclosing([r.site.module for r in group]))
            merged.append(group[-1]._replace(condition=both, site=site, text=text))
        else:
            merged += group
    return merged


def _enclosing(modules: list[str]) -> str:
    levels = zip(*(module.split(".") for module in modules), strict=False)
    return ".".join(level[0] for level in takewhile(lambda level: len({*level}) == 1, levels))


def _asked(selection: Selection, untried: Region) -> list[Reason]:
    """What the question adds to the model's own conditions."""
    by_site: dict[Site, list[Cut]] = defaultdict(list)
    for cut in selection.cuts[selection.model_cuts :]:
        by_site[cut.site].append(cut)
    reasons = []
    for cuts in by_site.values():
        valid = selection.sizes
        if not valid and cuts[1:]:  # each path's condition would seem to conflict with the others
            with suppress(UndecidedError):
                valid = selection.runs - Region.union(valid.names, [cut.lost for cut in cuts])
        reasons += [_reason(*each) for each in statements(cuts, valid, untried)]
    return reasons


def _needed(cuts: list[Cut], valid: Region, untried: Region, given: list[Reason]) -> list[Reason]:
    """From the last cut back, those that lose sizes for which nothing so far accounts."""
    crowded = len(cuts) > _MOST_CUTS // 10  # as when a loop is followed size by size
    by_place: dict[_Place, list[Cut]] = defaultdict(list)
    for cut in cuts:
        by_place[cut.site, cut.axis].append(cut)
    kept: list[tuple[_Place, Reason]] = []
    settled: set[_Place] = set()
    for whole in reversed(cuts[-_MOST_CUTS:]):
        place = whole.site, whole.axis
        if place in settled or not _possible(whole.lost, [*(r for _, r in kept), *given]):
            continue
        cut = _trimmed(whole, valid)
        everywhere = always(valid, cut.condition)
        if not everywhere:  # it is one path's, so all the paths through this place are taken in
            kept = [pair for pair in kept if pair[0] != place]
        found = statements([cut] if everywhere else by_place[place], valid, untried)
        kept[:0] = [(place, _reason(*each)) for each in found]
        if crowded or not everywhere or cut.condition is False:
            settled.add(place)
    runs = (list(run) for _, run in groupby(kept, lambda pair: pair[0][0]))  # each of one site
    return [reason for run in runs for _, reason in sorted(run, key=lambda pair: pair[0][1] or 0)]


def _trimmed(cut: Cut, valid: Region) -> Cut:
    """Without the alternatives, such as a broadcast size of 1, that no valid size takes."""
    if isinstance(cut.condition, AnyOf) and valid and (cut.condition.linear or valid.finite):
        with suppress(UndecidedError):
            taken = [m for m in cut.condition.members if Solver().restrict(valid, m)]
            return replace(cut, condition=any_of(*taken)) if taken else cut
    return cut


def _possible(region: Region, reasons: list[Reason]) -> bool:
    with suppress(UndecidedError):
        conditions = [reason.condition for reason in reasons if reason.condition is not False]
        return bool(Solver().restrict(region, all_of(*conditions)))
    return True


def _reason(cut: Cut, condition: Truth, text: str) -> Reason:
    words = cut.reason.format(*map(formula, cut.values)).partition("\n")[0]
    if isinstance(condition, bool):
        text = words or "no size fits"
    quoted = cut.site.op == "raise" or cut.condition is False
    return Reason(condition, words, cut.site, text, quoted)
