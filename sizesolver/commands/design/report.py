"""A design in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from sizesolver.spelling import printable

if TYPE_CHECKING:
    from sizesolver.commands.design.solutions import Designs, Solution
    from sizesolver.commands.design.unknowns import Value

_MOST_NAMED = 6


def lines(designs: Designs) -> Iterator[str]:
    return map(printable, _lines(designs))


def _lines(designs: Designs) -> Iterator[str]:
    yield _headline(designs)
    for number, solution in enumerate(designs, 1):
        if solution:
            yield f"{number:>3}. {solution_line(solution, output=not designs.every_size)}"
            yield from (f"       {note}" for note in solution.notes)
    for clash in designs.conflict:
        place = f"at {clash.target}, " if clash.target and _several(designs) else ""
        example = f" (with {assignments(clash.values, _MOST_NAMED)})" if clash.values else ""
        yield f"conflict: {place}{clash.words}{example}"
    if designs.ranges:
        edits = f"up to {designs.most_edits} small edits, with " if designs.most_edits else ""
        yield f"searched: {edits}{_ranges(designs.ranges)}"
    if designs:
        yield f"checked:  {_checked(designs)}, in {designs.mode} mode"
    if designs.obstacle:
        yield f"note:     a better solution may have been missed: {designs.obstacle}"
    if designs.shape_assumed:
        yield f"note:     the input was assumed to be {designs.targets[0]}"


def _several(designs: Designs) -> bool:
    return designs.every_size or len(designs.targets) > 1


def _headline(designs: Designs) -> str:
    subject = " and ".join(designs.targets)
    subject = f"every {subject}" if designs.every_size else subject
    subject += f" ({', '.join(designs.conditions)})" if designs.conditions else ""
    noun, count = "repair" if designs.repair else "solution", len(designs)
    if not designs:
        return f"No {noun} for {subject}: proved within the ranges searched"
    if designs.repair and not designs[0]:
        return f"Nothing to repair: the model already works for {subject}"
    if count == 1:
        return f"{'The only' if designs.complete else 'The best'} {noun} for {subject}"
    if designs.complete:
        return f"All {count} {noun}s for {subject}, best first"
    more = "" if designs.repair or designs.obstacle else "; there are more"
    return f"{count} {noun}s for {subject}, best first{more}"


def assignments(values: Mapping[str, Value], most: int | None = None) -> str:
    parts = [f"{name} = {value}" for name, value in values.items()]
    return ", ".join(parts if most is None or len(parts) <= most else [*parts[:most], "..."])


def solution_line(solution: Solution, *, output: bool = False) -> str:
    left_out = solution.unchanged if len(solution.unchanged) > 2 else []
    parts = [
        f"{name} = {value}" + (f" (was {solution.before[name]})" if name in solution.before else "")
        for name, value in solution.items()
        if name not in left_out
    ]
    parts += [f"{len(left_out)} settings as they are"] if left_out else []
    remarks = [_weights(solution)]
    shapes = next(iter(solution.outputs.values()), [])
    if output and shapes and len(solution.outputs) == 1:
        remarks.append(f"output {','.join(map(str, shapes[0]))}")
    remarks += [f"but {words}" for words in solution.oddities[:2]]
    return printable(f"{', '.join(parts) or 'no change'}: {'; '.join(remarks)}")


def _weights(solution: Solution) -> str:
    added = solution.added_parameters
    if added is None:
        return f"{solution.parameters:,} parameters"
    if solution.keeps_weights:
        return "keeps all weights"
    if added == 0:
        return "reshapes some weights"
    return f"{'adds' if added > 0 else 'drops'} {abs(added):,} parameters"


def _ranges(ranges: Mapping[str, range]) -> str:
    names: dict[range, list[str]] = {}
    for name, values in ranges.items():
        names.setdefault(values, []).append(name)
    parts = []
    for values, group in names.items():
        shown = ", ".join(group[:_MOST_NAMED])
        more = f" and {len(group) - _MOST_NAMED} more" if len(group) > _MOST_NAMED else ""
        step = f" in steps of {values.step}" if values.step > 1 else ""
        parts.append(f"{shown}{more} in {values[0]}..{values[-1]}{step}")
    return "; ".join(parts)


def _checked(designs: Designs) -> str:
    ran = "built and run in torch"
    if not designs.every_size:
        return ran
    limit = min((solution.limit for solution in designs if solution.limit), default=None)
    return f"{'proved for all sizes' if limit is None else f'for sizes up to {limit} only'}; {ran}"
