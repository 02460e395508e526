"""What a cut says of every valid size. Its own condition may hold only on its path."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sizesolver.algebra.logic import Truth, all_of, any_of, negate
from sizesolver.algebra.printing import formula, shortest
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Cut
from sizesolver.report.pieces import Phrase
from sizesolver.sets.membership import condition_of, line_condition
from sizesolver.sets.region import Region
from sizesolver.sets.tried import complement
from sizesolver.solver import search
from sizesolver.solver.outline import outline, widened
from sizesolver.solver.restating import always, simplest
from sizesolver.solver.solver import Solver

_MOST_PATHS = 6  # of those through one place, that are stated one by one
_MOST_BLOCKS_TO_WIDEN = 12
_SHORT = 60


class Statement(NamedTuple):
    cut: Cut
    condition: Truth
    text: str


def statements(cuts: list[Cut], valid: Region, untried: Region) -> list[Statement]:
    """The conditions of the cuts at one place, or if those would be false, ones that hold."""
    distinct = list({cut.condition: cut for cut in cuts}.values())
    if all(always(valid, cut.condition) for cut in distinct):
        return [_as_it_is(cut) for cut in distinct]
    if not any(cut.lost.related for cut in cuts):
        together = list(_ruling_out(cuts, valid, untried))
        if len(cuts) > _MOST_PATHS or all(len(each.text) <= _SHORT for each in together):
            return together
    found = (_alone(cut, valid, untried) for cut in cuts[-_MOST_PATHS:])
    return list({each.text: each for each in found if each}.values())


def _alone(cut: Cut, valid: Region, untried: Region) -> Statement | None:
    if always(valid, cut.condition):
        return _as_it_is(cut)
    forms = list(_on_its_path(cut, valid))
    if not forms or not cut.lost.related:
        forms += _ruling_out([cut], valid, untried)
    return min(forms, key=lambda form: len(form.text), default=None)


def _as_it_is(cut: Cut) -> Statement:
    return Statement(cut, cut.condition, Phrase(simplest(cut.condition)))


def _ruling_out(cuts: list[Cut], valid: Region, untried: Region) -> Iterator[Statement]:
    """By the sizes that are lost, without what only tells how they came so far."""
    names = valid.names
    everything, others = Region.box(names, {}), valid | untried
    with suppress(UndecidedError):
        lost = Region.union(names, [cut.lost for cut in cuts])
        if search.pruned(lost & valid):
            lost = search.pruned(lost - valid)
        if len(blocks := lost.split()) <= _MOST_BLOCKS_TO_WIDEN:
            wide = [widened(b, everything, lambda b: not search.pruned(b & others)) for b in blocks]
            lost = Region.union(names, wide)
        if lost:
            yield Statement(cuts[-1], *_without(lost, untried))


def _without(lost: Region, untried: Region) -> tuple[Truth, str]:
    condition = negate(condition_of(lost))
    if untried:  # as a formula, the end of the sizes tried would read like a rule of the model
        drawn = outline(lost, complement(untried))
        return condition, f"{drawn.scope}it fails for {drawn._replace(among_tried=False).text()}"
    texts = [f"it fails for {outline(lost).text()}"]
    if not lost.related:
        condition = shortest(condition_of(left := complement(lost)), condition)
        texts.append(outline(left).text())
    plain = Phrase(condition)
    is_one_rule = len(getattr(condition, "names", ())) == 1 and len(plain) <= _SHORT // 2
    return condition, plain if is_one_rule else min(plain, *texts, key=len)


def _on_its_path(cut: Cut, valid: Region) -> Iterator[Statement]:
    """`if path, then condition`, with no more of the path than it takes to make that true."""
    lost = cut.lost
    if isinstance(cut.condition, bool) or not lost:
        return
    path = [line_condition(name, lost.axis(name)) for name in lost.names]
    path += sorted(frozenset.intersection(*lost.cases), key=formula)

    def suffices(tests: list[Truth]) -> bool:
        with suppress(UndecidedError):
            return always(Solver().restrict(valid, all_of(*tests)), cut.condition)
        return False

    if suffices(path):
        for test in sorted(path, key=lambda test: len(formula(test)), reverse=True):
            if suffices(fewer := [other for other in path if other is not test]):
                path = fewer
        if (given := all_of(*path)) is not True:
            text = Phrase("if ", simplest(given), ", then ", simplest(cut.condition))
            yield Statement(cut, any_of(cut.condition, negate(given)), text)
