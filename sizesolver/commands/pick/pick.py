"""Which size should I use?"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from sizesolver.budget import Budget
from sizesolver.commands.pick import affording
from sizesolver.commands.pick.buckets import Picture, buckets
from sizesolver.commands.pick.costs import Costs
from sizesolver.commands.pick.members import MOST_UNEVEN, Members
from sizesolver.commands.pick.picks import Choice, Pick, Picks
from sizesolver.commands.pick.wishes import Aspect, by_name, read_area, read_aspect, read_near
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.engine.cost import mode_for
from sizesolver.engine.engine import Engine
from sizesolver.engine.quantities import budget_for, read_bytes
from sizesolver.engine.question import Question
from sizesolver.engine.where import parse_where
from sizesolver.errors import InputError, UndecidedError, whole_number
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.ir.call import InputSpec, batch_name, names_in
from sizesolver.sets.region import Point
from sizesolver.solver import search

_USUAL_COUNT = 5
_USUAL_BUCKETS = 9
_MOST_PICKS = 1000
_USUAL_ASPECT = Aspect((Fraction(1, 2), Fraction(2)), is_range=True)


@confirming_printouts(list)
def pick(
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    near: object = None,
    memory: float | str | None = None,
    area: float | str | None = None,
    aspect: object = None,
    where: str | Iterable[str] | None = None,
    limit: int | None = None,
    optimizer: str | None = None,
    verify: bool = False,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Picks:
    """Concrete valid sizes, each with its peak memory and FLOPs. By default, the smallest.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per argument, with names for the sizes to choose, such as `"N,3,H,W"`.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        near: List the sizes nearest to this one: `(720, 1280)`, `"720x1280"` or `{"H": 720}`.
        memory: A budget in bytes, or as `"16GB"`. On its own, list the largest sizes that fit.
        area: List a size of about so many pixels (`"1MP"`) for each aspect ratio.
        aspect: Width over height: a range such as `(0.5, 2)`, or ratios such as `"1:1,16:9"`.
        where: Further conditions, such as `"H <= 1024"` or `"layer4.shape[2] >= 7"`.
        limit: The most sizes to list: by default 5, or 9 for an area.
        optimizer: Count the state of "adam", "adamw" or "momentum" too. It implies `train`.
        verify: Also run the real model at the edges of the valid sizes, as `solve` does.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on validation, and on checking size by size where there is no proof.
    """
    if near is not None and area is not None:
        raise InputError("near and area ask for different lists; give one of them")
    wished = None if near is None else read_near(near)
    pixels = None if area is None else read_area(area)
    ratios = (pixels and _USUAL_ASPECT) if aspect is None else read_aspect(aspect)
    choice = Choice("smallest first", None if memory is None else read_bytes(memory), optimizer)
    count = whole_number("limit", limit) or (_USUAL_BUCKETS if pixels else _USUAL_COUNT)
    if count > _MOST_PICKS:
        raise InputError(f"limit is at most {_MOST_PICKS}; solve describes all the valid sizes")
    conditions = list(parse_where(where))

    train = mode_for(optimizer, train)
    engine = Engine.of(model, shapes, kwargs=kwargs, train=train, budget=budget)
    specs, names = engine.subject.specs, engine.names
    picture = Picture(specs, names) if ratios and names else None
    centre = by_name(wished, names, batch_name(specs)) if wished is not None and names else {}
    is_binding = aspect is not None or (picture and picture.has_two_free_sides)
    if picture and ratios and is_binding and (ratios.is_range or not pixels):
        conditions += parse_where(ratios.condition(picture.height, picture.width))
    if picture and pixels:
        centre = picture.centre(pixels, 1)
    answer = _valid_sizes(engine, Question(where=conditions), centre, verify)
    if not answer.sizes:
        return Picks([], answer, choice)

    chooser = _Chooser(engine, answer, choice, count, picture)
    if picture and pixels and ratios:
        points = chooser.of_area(pixels, ratios, limit is not None)
    elif centre:
        points = chooser.near(centre)
    else:
        points = chooser.members.smallest(count) if memory is None else chooser.largest()
    return Picks(chooser.priced(points), answer, choice)


def _valid_sizes(
    engine: Engine, question: Question, centre: dict[str, int], verify: bool
) -> Verdict:
    """Without a proof, the sizes from `centre` up are decided too."""
    decision = engine.decide(question, verify=verify)
    if centre:
        point = tuple(centre.get(name, 1) for name in engine.names)
        decision = engine.decide_from(question, decision, point, centre)
    return Verdict(engine, question, decision)


def _powers(specs: Sequence[InputSpec], names: Sequence[str]) -> dict[str, int]:
    """On how many axes of one input each name stands."""
    return {
        name: max(sum(name in names_in(dim) for dim in spec.dims) for spec in specs)
        for name in names
    }


class _Chooser:
    def __init__(
        self, engine: Engine, answer: Verdict, choice: Choice, count: int, picture: Picture | None
    ) -> None:
        self.engine, self.choice, self.count, self.picture = engine, choice, count, picture
        self.specs, self.batch = engine.subject.specs, batch_name(engine.subject.specs)
        region, powers = search.pruned(answer.sizes.region), _powers(self.specs, engine.names)
        self.members = Members(region, powers, engine.budget.seconds)
        self.costs = Costs(engine.subject, choice.optimizer, choice.memory)
        self.endless = self.members.endless

    def of_area(self, area: int, aspect: Aspect, is_limited: bool) -> list[Point]:
        assert self.picture is not None
        self.choice.order = f"nearest to {area:,} pixels, by aspect ratio"
        ratios = aspect.targets(self.count)[: self.count if is_limited else None]
        points = buckets(self.members, self.picture, area, ratios)
        if self.choice.memory is None:
            return points
        fitting = list(filter(self.costs.fits, points))
        if 0 < len(fitting) < len(points):
            self.choice.notes.append(f"only {len(fitting)} of {len(points)} aspect ratios fit")
        return self._grown(fitting, self.picture.centre(area, 1))

    def near(self, centre: dict[str, int]) -> list[Point]:
        wished = ", ".join(f"{name} = {size}" for name, size in centre.items())
        self.choice.order = f"nearest to {wished}"
        points = self.members.nearest(centre, self.count)
        if self.choice.memory is None:
            return points
        if not all(map(self.costs.fits, points)):
            paths, even = self._paths(), self._even()
            points = affording.nearest_fitting(paths, self.costs, centre, self.count, even)
        return self._grown(points, centre)

    def largest(self) -> list[Point]:
        self.choice.order = "largest first"
        paths, even = self._paths(), self._even()
        points = self._largest(paths, even)
        if not points:
            points = self._largest(paths, []) if even else []
            return points or list(filter(self.costs.fits, self.members.smallest(1)))
        if even:
            self.choice.notes.append(
                f"{', '.join(even)} are kept within a factor of {MOST_UNEVEN} of each other; "
                "a where that bounds a name frees it"
            )
        return points

    def _largest(self, paths: list[Members], even: list[str]) -> list[Point]:
        if self.batch in self.endless and self.endless[1:]:
            self.choice.order = "the largest for each batch"
            return affording.largest_by_batch(paths, self.costs, str(self.batch), self.count, even)
        return affording.largest_fitting(paths, self.costs, self.count, even)

    def _even(self) -> list[str]:
        """The names to keep in proportion; else the largest size might be one pixel wide."""
        width = names_in(self.picture.width) if self.picture and self.picture.width else ()
        even = [name for name in self.endless if name != self.batch and name not in width]
        least = self.members.volume(self.members.smallest(1)[0])
        return even if even[1:] and self.members.largest(least * 2**12, 1, even) else []

    def _paths(self) -> list[Members]:
        paths, is_mixed = affording.paths_of(self.engine, self.members)
        if is_mixed:
            self.choice.notes.append(
                "not every path through the model was searched on its own; "
                "on a cheaper one, other sizes may fit"
            )
        return paths

    def _grown(self, points: list[Point], chosen: Collection[str]) -> list[Point]:
        """The rest of the budget goes to a name that was not chosen: the batch, if it is one."""
        others = [name for name in self.engine.names if name not in chosen]
        if not others:
            return points
        name = self.batch if self.batch in others else others[0]
        self.choice.order += f", each with its largest {name}"
        return [affording.with_largest(self.members, self.costs, p, name) for p in points]

    def priced(self, points: list[Point]) -> list[Pick]:
        """Also notes in the choice what the figures leave open."""
        choice, costs, picks = self.choice, self.costs, list(map(self._pick, points))
        if not points:
            if costs.least is None or costs.least <= costs.room:
                raise UndecidedError(f"there is no figure for memory: {costs.obstacle}")
            choice.needs = budget_for(costs.least)
        if costs.obstacle:
            fate = "have no figure" if choice.memory is None else "may fit but have no figure"
            choice.notes.append(f"some sizes {fate}: {costs.obstacle}")
        choice.notes += dict.fromkeys(c.caveat for p in points if (c := costs.of(p)) and c.caveat)
        choice.sides = list(map(self.picture.sides, points)) if self.picture else []
        return picks

    def _pick(self, point: Point) -> Pick:
        sizes, cost = dict(zip(self.engine.names, point, strict=True)), self.costs.of(point)
        shapes = tuple(tuple(spec.at(sizes)) for spec in self.specs)
        size = point if point[1:] else point[0]
        return Pick(size, shapes, *((cost.memory, cost.flops) if cost else (None, None)))
