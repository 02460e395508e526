"""With nothing marked free: the fewest edits that make a model work at the given sizes."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

from torch import nn
from torch.nn.modules.conv import _ConvNd

from sizesolver.algebra.expr import Symbol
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
from sizesolver.ir.call import InputSpec
from sizesolver.ir.records import Trace
from sizesolver.solver.size_set import SizeSet

MOST_EDITS = 6
_INPUT_WIDTHS = ("in_features", "in_channels", "num_features", "num_channels", "normalized_shape")
_ENDS = ("output_padding", "ceil_mode")
_PADDINGS = ("padding", *_ENDS)
_SORTS = (_PADDINGS, ("stride",), ("stride", *_PADDINGS))
_PATIENCE = 0.05  # of the budget's seconds
_MOST_PATIENCE = 10.0  # seconds
_MOST_EXTRA_PADDING = 8
_MOST_COMPARED = 4
_OUTER_PADDINGS = 32  # at each end of the model
_NEIGHBOURS = (-2, -1, 1)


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
        most = limit if limit < 3 else limit - 2
        found = _fewest(keeping, most)
        if found and not self.head and (lasting := self.lasting(share=0.1)):
            lasting.outputs = dict(islice(lasting.outputs.items(), len(self.problem.targets)))
            found = [lasting, *(each for each in found if dict(each) != dict(lasting))][:most]
        if len(found) < limit:
            found += islice(self._reshaping(bool(found)), limit - len(found))
        return found or _fewest(self.searches[-1], 1, silly=True)

    @cached_property
    def _trace(self) -> Trace | None:
        return rewriting.trace_of(self.model, self._target) if self._target else None

    @property
    def _target(self) -> Target | None:
        return next(iter((*self.problem.targets, *self.unchanged.targets)), None)

    @cached_property
    def head(self) -> rewriting.Head | None:
        trace, target = self._trace, self._target
        return rewriting.find_head(trace, target) if trace and target else None

    def padded(
        self,
        share: float = 1.0,
        also: Sequence[Target] = (),
        *,
        ends_only: bool = False,
        quick: bool = False,
    ) -> Solution | None:
        """One or two changes to how layers pad. With `ends_only`, no position moves.

        A `quick` search leaves the middle of a deep model as it is.
        """
        kinds = _ENDS if ends_only else _PADDINGS
        if not (paddings := [unknown for unknown in self.windows if unknown.kind in kinds]):
            return None
        if quick:
            del paddings[_OUTER_PADDINGS:-_OUTER_PADDINGS]
        problem = replace(self._part(share), targets=[*self.problem.targets, *also])
        search = Search(Family(self.model, paddings, original=self.model), problem, repair=True)
        found = _fewest(search, _MOST_COMPARED, most_edits=2)
        return next((each for each in found if each and _is_usual(each)), None)

    def lasting(self, share: float = 1.0) -> Solution | None:
        """As `padded`, but it has to serve the neighbouring sizes too."""
        beside = (_neighbour(each, step) for each in self.problem.targets for step in _NEIGHBOURS)
        also = [target for target in beside if target]
        if solution := self.padded(share, also) if also else None:
            solution.notes.append("the neighbouring sizes work too")
        return solution

    def widened(self) -> list[Solution]:
        """The layers given the widths that arrive there."""
        found = self._with_widths(Family(self.model))
        if not found and self.unchanged.can_go_on() and self.head:
            return self._with_widths(rewriting.with_fitting_width(self.model, self.head))
        return found

    def pooled(self) -> list[Solution]:
        """Global average pooling in place of the flatten, if that frees the size."""
        if not self.head or not (target := self._target):
            return []
        found = self._with_widths(rewriting.with_global_pooling(self.model, self.head))
        return [solution for solution in found if self._frees(solution, target)]

    def _part(self, share: float) -> Problem:
        now, deadline = time.monotonic(), self.problem.deadline
        return replace(self.problem, deadline=now + share * (deadline - now))

    def _search(self, family: Family, share: float = 1.0) -> Search:
        family = replace(family, original=self.model)
        self.searches.append(Search(family, self._part(share), repair=True))
        return self.searches[-1]

    def _with_widths(self, family: Family | None) -> list[Solution]:
        if family is None:
            return []
        widths = [unknown for unknown in self.widths if not self._is_symptom(unknown)]
        # The layer that fails is most often the only one to change, and far quicker to search.
        failing = {cut.site.module for cut in self._trace.cuts} if self._trace else set()
        suspects = [unknown for unknown in widths if unknown.path in failing]

        def fewest(free: list[Unknown]) -> list[Solution]:
            return _fewest(self._search(replace(family, settings=[*family.settings, *free])), 1)

        return (fewest(suspects) if 0 < len(suspects) < len(widths) else []) or fewest(widths)

    def _is_symptom(self, width: Unknown) -> bool:
        """A norm over features gets a width that follows the size only after a wrong reshape."""
        if width.kind != "normalized_shape" or len(width.now or ()) > 1 or not self._trace:
            return False
        flattened = [flatten.width for flatten in self._trace.flattens]
        steps = [s for s in rewriting.steps_begun(self._trace) if s.site.module == width.path]
        given = [dim for step in steps for dims in step.inputs[:1] for dim in dims[-1:]]
        return any(not isinstance(dim, int | Symbol) and dim not in flattened for dim in given)

    def _reshaping(self, have_others: bool) -> Iterator[Solution]:
        """The repairs that give some weights a new shape."""
        yield from (found := self.widened())
        if not self.unchanged.can_go_on():
            return
        yield from (pooled := self.pooled())
        if not (have_others or found or pooled):
            kernels = _editable(self.model, conv_kernels=True)
            widths = [unknown for unknown in self.widths if unknown.kind != "normalized_shape"]
            settings = [*self.windows, *widths, *kernels]
            yield from _fewest(self._search(Family(self.model, settings)), 1)

    def _frees(self, solution: Solution, target: Target) -> bool:
        """Whether the pooled model takes infinitely many sizes. Its note says which."""
        if (solution.added_parameters or 0) >= 0:  # no linear layer was sized for the flatten
            return False
        first, *others = target.specs
        dims = [*first.dims]
        for axis, name in zip(first.spatial[::-1], "WHD", strict=False):
            dims[axis] = "L" if len(first.spatial) == 1 else "H" if is_square([first]) else name
        specs = [replace(first, dims=tuple(dims), labels=()), *others]
        seconds = max(min(self.problem.deadline - time.monotonic(), 2.0), 0.1)
        with suppress(UndecidedError):
            engine = Engine.of(solution.outline, specs, budget=Budget(seconds=seconds))
            found = engine.prove(Question())
            if isinstance(found, Decision) and not (valid := SizeSet(found.selection.sizes)).finite:
                sizes = f"{valid.names[0]} = {valid}" if len(valid.names) == 1 else valid
                solution.notes.append(f"then {specs[0]} works for {sizes}")
                return True
        return False


def _fewest(
    search: Search, limit: int, *, silly: bool = False, most_edits: int = MOST_EDITS
) -> list[Solution]:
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
    steps = [(most, sort) for most in range(2, most_edits + 1) for sort in (*sorts, True)]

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
                low = -(-min(now) // 2) if kind == "stride" else unknown.values[0]
                if (is_conv and kind == "kernel_size") == conv_kernels:
                    unknowns.append(replace(unknown, values=range(low, top + 1)))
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
    if kernel == stride > 2:  # it cuts patches, which have to lie side by side
        return tops | {"output_padding": stride - 1}
    if layer.padding != "same":  # or the padding would follow these
        tops |= {"kernel_size": kernel + 4, "stride": 2 * stride, "output_padding": 2 * stride - 1}
        tops |= {"dilation": dilation + 2} if kernel > 1 else {}
    return tops


def _neighbour(target: Target, step: int) -> Target | None:
    """Each size `step` further on. Inputs in a whole ratio, as frames and samples, stay in it."""
    inputs = [spec for spec in target.specs if spec.spatial]

    def moved(spec: InputSpec, axis: int) -> int:
        size, from_end = int(spec.dims[axis]), axis - len(spec.dims)
        alike = [int(s.dims[from_end]) for s in inputs if len(s.dims) + from_end in s.spatial]
        unit = min(each for each in alike if each > 1 or each == size)
        return size + step * (size // unit if size % unit == 0 else 1)

    def beside(spec: InputSpec) -> InputSpec:
        dims = [moved(spec, a) if a in spec.spatial else dim for a, dim in enumerate(spec.dims)]
        return replace(spec, dims=tuple(dims))

    specs = tuple(map(beside, target.specs))
    exists = all(int(spec.dims[axis]) > 0 for spec in specs for axis in spec.spatial)
    return Target(specs) if inputs and exists else None


def _is_usual(solution: Solution) -> bool:
    """Whether no convolution now pads by more than keeps its size."""
    for name in solution:
        layer = solution.outline.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, _ConvNd) and not layer.transposed:
            paddings = layers.read(layer, "padding") or ()
            windows = zip(paddings, layer.kernel_size, layer.dilation, strict=False)
            if any(2 * padding > gap * (kernel - 1) + 1 for padding, kernel, gap in windows):
                return False
    return True
