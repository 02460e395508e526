"""With nothing marked free: the fewest edits that make a model work at the given sizes."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from torch import nn
from torch.nn.modules.conv import _ConvNd

from sizesolver.algebra.logic import Truth, any_of, at_least, eq, negate
from sizesolver.budget import Budget
from sizesolver.commands.design import head_edits as rewriting
from sizesolver.commands.design import layers
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.ranking import is_edited
from sizesolver.commands.design.search import Problem, Search
from sizesolver.commands.design.solutions import Solution
from sizesolver.commands.design.targets import Target, is_square
from sizesolver.commands.design.unknowns import Unknown, joined, make_unknown
from sizesolver.engine.engine import Decision, Engine
from sizesolver.engine.question import Question
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.context import Signal
from sizesolver.solver.size_set import SizeSet

MOST_EDITS = 6
_INPUT_WIDTHS = ("in_features", "in_channels", "num_features", "num_channels", "normalized_shape")
_PADDINGS = ("padding", "output_padding", "ceil_mode")
_SORTS = (_PADDINGS, ("stride",), ("stride", *_PADDINGS))
_PATIENCE = 0.05  # of the budget's seconds
_MOST_PATIENCE = 10.0  # seconds
_MOST_EXTRA_PADDING = 8


class Repair:
    """Each kind of repair is a search of its own, so that one kind cannot crowd out the others."""

    def __init__(self, model: nn.Module, problem: Problem) -> None:
        self.model, self.problem = model, problem
        self.searches: list[Search] = []
        shapes = [*(t.specs for t in problem.targets), *(s for s, _ in problem.everywhere)]
        settings = _editable(model)
        if not all(map(is_square, shapes)):
            settings = [unknown.per_axis() for unknown in settings]
        self.windows = [u for u in settings if u.kind not in _INPUT_WIDTHS]
        self.widths = [u for u in settings if u.kind in _INPUT_WIDTHS]
        self.unchanged = Search(Family(model), problem, repair=True)

    @property
    def obstacle(self) -> str | None:
        return next((search.gap for search in (self.unchanged, *self.searches) if search.gap), None)

    @property
    def ranges(self) -> dict[str, range]:
        """Over all the layers, by kind of setting."""
        found: dict[str, range] = {}
        for unknown in (*self.windows, *self.widths):
            own, others = unknown.values, found.get(unknown.kind, unknown.values)
            found[unknown.kind] = range(min(own.start, others.start), max(own.stop, others.stop))
        return found

    def solutions(self, limit: int) -> list[Solution]:
        if found := list(self.unchanged.solutions()):
            return found
        keeping = self._search(Family(self.model, self.windows), share=0.75)
        found = _fewest(keeping, limit if limit < 3 else limit - 2)
        if len(found) < limit:
            found += islice(self._reshaping(bool(found)), limit - len(found))
        return found or _fewest(self.searches[-1], 1, silly=True)

    def _search(self, family: Family, share: float = 1.0) -> Search:
        now, deadline = time.monotonic(), self.problem.deadline
        problem = replace(self.problem, deadline=now + share * (deadline - now))
        self.searches.append(Search(replace(family, original=self.model), problem, repair=True))
        return self.searches[-1]

    def _with_widths(self, family: Family | None) -> list[Solution]:
        if family is None:
            return []
        return _fewest(self._search(replace(family, settings=[*family.settings, *self.widths])), 1)

    def _reshaping(self, have_others: bool) -> Iterator[Solution]:
        """The repairs that give some weights a new shape."""
        found = self._with_widths(Family(self.model))
        if not self.unchanged.can_go_on():
            yield from found
            return
        targets = self.unchanged.targets
        head = rewriting.find_head(self.model, targets[0]) if targets else None
        if head is not None and not found:
            found = self._with_widths(rewriting.with_fitting_width(self.model, head))
        yield from found
        pooled = self._with_widths(head and rewriting.with_global_pooling(self.model, head))
        pooled = [solution for solution in pooled if self._frees(solution, targets[0])]
        yield from pooled
        if not (have_others or found or pooled):
            kernels = _editable(self.model, conv_kernels=True)
            settings = [*self.windows, *self.widths, *kernels]
            yield from _fewest(self._search(Family(self.model, settings)), 1)

    def _frees(self, solution: Solution, target: Target) -> bool:
        """Whether the pooled model takes infinitely many sizes. Its note says which."""
        if (solution.added_parameters or 0) >= 0:  # no linear layer was sized for the flatten
            return False
        first, *others = target.specs
        dims = [*first.dims]
        for axis, name in zip(first.spatial[::-1], "WHD", strict=False):
            dims[axis] = "H" if is_square([first]) else name
        specs = [replace(first, dims=tuple(dims), labels=()), *others]
        seconds = max(min(self.problem.deadline - time.monotonic(), 1.0), 0.1)
        with suppress(UndecidedError):
            engine = Engine.of(solution.outline, specs, budget=Budget(seconds=seconds))
            found = engine.prove(Question())
            if isinstance(found, Decision) and not (valid := SizeSet(found.selection.sizes)).finite:
                sizes = f"H = {valid}" if len(valid.names) == 1 else valid
                solution.notes.append(f"then {specs[0]} works for {sizes}")
                return True
        return False


def _fewest(search: Search, limit: int, *, silly: bool = False) -> list[Solution]:
    """The best solutions among those with the fewest edits.

    Several edits of one sort come before a mixture: they are plainer, and far quicker to find.
    """
    if not search.can_go_on():
        return []
    oddness, _, edits = search.costs[:3]
    sensible: Truth = silly or eq(oddness, 0)
    settings = search.family.settings
    sorts = [
        negate(any_of(*[is_edited(unknown) for unknown in settings if unknown.kind not in kinds]))
        for kinds in _SORTS
    ]
    steps = [(most, sort) for most in range(2, MOST_EDITS + 1) for sort in (*sorts, True)]

    def climb(steps: Sequence[tuple[int, Truth]], patience: float) -> list[Solution]:
        search.oracle.patience = patience
        for most, sort in steps:
            given = [sensible, at_least(most, edits), sort]
            if found := list(islice(search.solutions(given), limit)):
                return found
        return []

    if found := climb([(0, True), (1, True)], math.inf):
        return found
    # Ruling out every mixture of three edits can take far longer than finding four that work.
    gap = search.gap
    found = climb(steps, min(search.problem.budget.seconds * _PATIENCE, _MOST_PATIENCE))
    if not found and search.gap != gap:
        search.gap = gap
        found = climb(steps, math.inf)
    return found


def _editable(model: nn.Module, *, conv_kernels: bool = False) -> list[Unknown]:
    """The windows' settings and the layers' input widths; or else the convolutions' kernels."""
    unknowns = []
    for path, layer in model.named_modules():
        is_conv = isinstance(layer, _ConvNd)
        tops = _window_tops(layer) if is_conv or isinstance(layer, layers.POOLS) else {}
        widths = _INPUT_WIDTHS if getattr(layer, "groups", 1) == 1 else ()
        for kind in layers.settings_of(layer):
            now = layers.read(layer, kind)
            if now and kind in (*tops, *widths):
                unknown = make_unknown(joined(path, kind), kind, None, now)
                top = max(tops.get(kind, unknown.values[-1]), *now)
                if (is_conv and kind == "kernel_size") == conv_kernels:
                    unknowns.append(replace(unknown, values=range(unknown.values[0], top + 1)))
    return unknowns


def _window_tops(layer: nn.Module) -> dict[str, int]:
    """How high a repair may take each setting. Wider ranges add odd repairs, and much time."""
    kernel, stride, padding, dilation = (
        max(layers.read(layer, name) or (1,))
        for name in ("kernel_size", "stride", "padding", "dilation")
    )
    doubled = {"kernel_size": 2 * kernel, "stride": 2 * stride}
    if not isinstance(layer, _ConvNd):
        return doubled | {"padding": kernel // 2, "ceil_mode": 1}
    reach = max(dilation * (kernel - 1), 1)
    tops = {"padding": min(reach, padding + _MOST_EXTRA_PADDING)}
    if layer.padding != "same":  # or the padding would follow these
        tops |= {"kernel_size": kernel + 4, "stride": 2 * stride, "output_padding": 2 * stride - 1}
        tops |= {"dilation": dilation + 2} if kernel > 1 else {}
    return tops


def quick_repair(subject: Subject, seconds: float) -> str | None:
    """One line on the best repair for a subject with concrete shapes, if one is found in time."""
    if not isinstance(subject.model, nn.Module) or subject.names:
        return None
    budget, deadline = Budget(megabytes=subject.budget.megabytes), time.monotonic() + seconds
    problem = Problem(Question(), [Target(subject.specs)], budget=budget, deadline=deadline)
    with suppress(Exception, Signal):  # a hint must not cost the caller its own answer
        for solution in Repair(subject.model, problem).solutions(1):
            if solution and not solution.oddities:
                return "; ".join([str(solution), *solution.notes])
    return None
