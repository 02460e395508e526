"""Which layer parameters make a model work at the sizes that you have?"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

from sizesolver.algebra.expr import Symbol
from sizesolver.budget import Budget
from sizesolver.commands.design.conflicts import Clash
from sizesolver.commands.design.encoding import OUT_OF_TIME
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.repair import MOST_EDITS, Repair
from sizesolver.commands.design.search import PARAMETERS, Problem, Search
from sizesolver.commands.design.solutions import Designs, Solution
from sizesolver.commands.design.sources import Families, families_of
from sizesolver.commands.design.targets import Shapes, Target, is_square, spelt, with_sizes
from sizesolver.engine.question import Question
from sizesolver.engine.where import parse_where
from sizesolver.errors import InputError, UndecidedError, whole_number
from sizesolver.frontends.loading.models import is_onnx
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec, size_names
from sizesolver.ir.call_syntax import is_shape, parse_call
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.size_set import SizeSet
from sizesolver.solver.solver import Solver

USUAL_LIMIT = 20
USUAL_REPAIRS = 5
USUAL_TIED = 5


@confirming_printouts(lambda designs: list(map(dict, designs)))
def design(
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    free: str | Iterable[str] | Mapping[str, Any] | None = None,
    where: str | Iterable[str] | None = None,
    also: Iterable[object] = (),
    flatten: int | None = None,
    same_size: bool = False,
    lossless: bool = False,
    receptive_field: int | tuple[int | None, int | None] | None = None,
    per_axis: bool = False,
    limit: int | None = None,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Designs:
    """The values of the unknowns at which `model` works, best first. With none, its repairs.

    Args:
        model: A module, MODEL text, or a class or factory whose arguments are among `free`.
            Layer text may hold unknowns: `"Conv2d(1,6,k), Flatten(), Linear(n,10)"`.
        shapes: One per argument. A name stands for every size: `"1,3,H,H"`.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        free: Settings such as `"conv1.padding"` or `"*.stride"`. Give a range as `"depth=1..5"`,
            or pass a mapping such as `{"depth": range(1, 6)}`. `"seq_len=L"` builds the model
            for each size `L` of the input.
        where: Conditions on unknowns, shapes and `params`, the number of parameters. One on size
            names alone picks the sizes to serve.
        also: More sizes that must work: each a shape, or a list with one shape per input.
        flatten: The width that the flatten before the head must have.
        same_size: The output's spatial sizes must equal the input's.
        lossless: No border row or column may be dropped before the output.
        receptive_field: The least that an output must see, or `(least, most)` with None for open.
        per_axis: Give each axis its own value even where one value for all would do.
        limit: The most solutions to return: by default 20, or 5 repairs or tied sizes.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: The search may take three times its `seconds`; a real run, its `megabytes`.

    Raises:
        UndecidedError: If no solution was found, and yet none was proved not to exist.
    """
    if is_onnx(model):
        raise InputError(
            "design changes layers, and those of an ONNX model are fixed; give the PyTorch model, "
            "or use check to find an input that works"
        )
    limit, conditions = whole_number("limit", limit), parse_where(where)
    goal = Question(flatten, same_size, lossless, _span(receptive_field), where=conditions)
    specs = parse_call(shapes, kwargs)
    families = families_of(model, free, conditions, train, size_names(specs))
    first = families.first
    subject = Subject(first.model, specs, budget=budget)
    calls = [subject.specs, *_more_shapes(also, subject.specs)]
    problem = _problem(calls, goal, first, subject)

    def problem_of(family: Family) -> Problem:
        own = _problem(calls, goal, family, subject) if families.tied else problem
        return replace(own, deadline=problem.deadline)

    designs = Designs(
        solutions=[],
        targets=list(map(spelt, calls)),
        conditions=goal.words(),
        mode=subject.mode,
        ranges={u.name: u.values for u in (*families.tried, *first.unknowns)},
        complete=False,
        every_size=bool(problem.everywhere),
        shape_assumed=subject.shape_assumed,
    )
    if not designs.ranges:
        _repair(designs, Repair(first.model, problem), limit or USUAL_REPAIRS)
    else:
        limit = limit or (USUAL_TIED if families.tied else USUAL_LIMIT)
        _search(designs, families, problem_of, limit, per_axis)
        wanting = (not designs or designs[0].oddities) and not all(map(is_square, calls))
        if wanting and not per_axis and first.per_axis().hull != first.hull:
            _search(designs, families, problem_of, limit, per_axis=True)
    if not designs and designs.obstacle:
        raise UndecidedError(f"can neither confirm a solution nor rule one out: {designs.obstacle}")
    return designs


def _repair(designs: Designs, repair: Repair, limit: int) -> None:
    designs.solutions, designs.repair = repair.solutions(limit), True
    if not designs or designs[0]:
        designs.ranges, designs.most_edits = repair.ranges, MOST_EDITS
        designs.obstacle = repair.obstacle
    if not designs:
        designs.conflict, designs.complete = repair.unchanged.rejections[:1], True


def _search(
    designs: Designs,
    families: Families,
    problem_of: Callable[[Family], Problem],
    limit: int,
    per_axis: bool,
) -> None:
    found: list[Solution] = []
    conflict: list[Clash] = []
    working, undecided, limits = set(), set(), []
    designs.obstacle, more = None, False
    deadline = problem_of(families.first).deadline
    for chosen in families.choices:
        if more and not families.tied and not families.first.unknowns:
            break  # the rest are further from the defaults
        if time.monotonic() > deadline:
            designs.obstacle = OUT_OF_TIME
            undecided.add(families.size(chosen))
        elif (family := families.at(chosen)) is not None:
            one = Search(family.per_axis() if per_axis else family, problem_of(family))
            own = list(islice(one.solutions(), limit))
            more = more or len(found + own) > limit or (len(own) == limit and one.has_more())
            found = sorted(found + own, key=_rank)[:limit]
            working |= {families.size(chosen)} if own else set()
            undecided |= {families.size(chosen)} if one.gap else set()
            limits += [solution.limit for solution in own if solution.limit is not None]
            designs.obstacle = designs.obstacle or one.gap
            if not found and len(conflict) < 3 and not one.gap:
                conflict += one.conflict()
    conflict += [Clash("", str(error), values) for values, error in families.refusals[:1]]
    designs.solutions, designs.conflict = found, [] if found else conflict
    designs.complete = not more and not designs.obstacle
    if names := families.tied:
        tried = set(product(*[designs.ranges[name] for name in names])) - (undecided - working)
        designs.sizes = SizeSet(_region(names, working), _region(names, tried))
        for solution in found:  # they stand for those sizes too that are not listed
            solution.limit = min(limits, default=None)


def _rank(solution: Solution) -> tuple[Any, ...]:
    return solution.cost, [v if isinstance(v, tuple) else (v,) for v in solution.values()]


def _region(names: tuple[str, ...], points: Iterable[tuple[int, ...]]) -> Region:
    return Region.union(names, [Region.at(names, point) for point in sorted(points)])


def _problem(calls: Sequence[Shapes], goal: Question, family: Family, subject: Subject) -> Problem:
    """Check the names in the conditions, and set apart those that say which sizes to serve."""
    unknowns = [*family.chosen, *(unknown.name for unknown in family.unknowns)]
    calls = [with_sizes(specs, family.chosen) for specs in calls]  # type: ignore[arg-type]
    sizes = {name for specs in calls for name in size_names(specs)}
    for name in sorted(sizes & set(unknowns)):
        raise InputError(f"{name} names both an input size and an unknown; rename one")
    where: Any = goal.where
    picking = [w for w in where if w.names and w.names <= sizes and not w.axes]
    goal = replace(goal, where=[w for w in where if w not in picking])
    targets, everywhere, taken = [], [], set(unknowns)
    for specs in calls:
        names = size_names(specs)
        labels = Target.at(specs, dict.fromkeys(names, 1)).labels
        taken |= labels.keys()
        for condition in goal.where:
            condition.check(dict.fromkeys([*unknowns, *labels, PARAMETERS]), subject.module_paths)
        if not names:
            targets.append(Target(specs))
            continue
        region = Region.box(names, {})
        for condition in (w for w in picking if w.names <= set(names)):
            region = Solver().restrict(region, condition.truth(Symbol, lambda _: 0))
        if search.member(region) is None:
            raise InputError(f"the conditions leave no size of {spelt(specs)} to design for")
        everywhere.append((specs, region))
    deadline = time.monotonic() + 3 * subject.budget.seconds
    counts = PARAMETERS not in taken and any(PARAMETERS in w.names for w in goal.where)
    return Problem(goal, targets, everywhere, subject.budget, deadline, counts)


def _more_shapes(also: Any, first: Shapes) -> list[Shapes]:
    """The call `first` again, with other shapes for its inputs."""

    def resized(spec: InputSpec, other: InputSpec) -> InputSpec:
        return replace(spec, dims=other.dims, labels=other.labels, dtype=other.dtype or spec.dtype)

    single = isinstance(also, str | InputSpec) or not isinstance(also, Iterable)
    calls = []
    for item in [also] if single else also:
        is_several = isinstance(item, list | tuple) and not is_shape(item)
        others = parse_call(item if is_several else [item])
        if len(others) != len(first):
            raise InputError(f"each further size needs {len(first)} shapes, one per input")
        calls.append(tuple(map(resized, first, others)))
    return calls


def _span(given: Any) -> tuple[int | None, int | None] | None:
    ends = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    low, high = (whole_number("receptive_field", end) for end in ends)
    if low and high and low > high:
        raise InputError(f"no receptive field is at least {low} and at most {high}")
    return (low, high) if low or high else None
