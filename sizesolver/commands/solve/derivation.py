"""An answer worked out as by hand: the formulas forward, then the sizes backward."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr, Symbol
from sizesolver.algebra.printing import formula, shortened, to_sympy
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.engine.engine import Obstacle
from sizesolver.engine.layers import layers_of
from sizesolver.ir.call import batch_name
from sizesolver.ir.records import Result
from sizesolver.report.pieces import Labelled, Phrase, Piece, Report, Table, joined
from sizesolver.report.reported import Reported
from sizesolver.sets.line import NOTHING, Line
from sizesolver.sets.pattern import Pattern, join_runs
from sizesolver.sets.region import Region
from sizesolver.sets.wording import describe_line, describe_region

_MOST_BLOCKS = 3
_MOST_VALUES = 4096

Formulas = tuple[Expr, ...]  # the different formulas in a shape, the batch aside


class Stage(NamedTuple):
    """A layer that changes a size."""

    layer: str
    before: Formulas
    after: Formulas

    @property
    def formulas(self) -> tuple[Any, ...]:
        """The sizes after the layer, as sympy expressions."""
        return tuple(map(to_sympy, self.after))


class Bound(NamedTuple):
    """The values that a tensor's sizes take at the valid sizes, in words."""

    place: str
    values: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Derivation(Reported):
    """`backward` has a chain for each of the first few blocks of the answer, by description."""

    forward: list[Stage]
    needs: list[tuple[str, str]]  # each condition, and where it arises
    backward: dict[str, list[Bound]]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "forward": [
                {"layer": stage.layer, "sizes": list(map(formula, stage.after))}
                for stage in self.forward
            ],
            "needs": [{"condition": str(text), "at": site} for text, site in self.needs],
            "backward": [
                {"block": block, "bounds": [{"place": p, "values": list(v)} for p, v in chain]}
                for block, chain in self.backward.items()
            ],
            "notes": self.notes,
        }

    def _report(self) -> Report:
        sections: dict[str, list[tuple[str, str]]] = {
            "forward": [(stage.layer, joined(" by ", stage.after)) for stage in self.forward],
            "needs": [(site, condition) for condition, site in self.needs],
        }
        for block, chain in self.backward.items():
            title = "backward" if len(self.backward) == 1 else f"backward, for {block}"
            sections[title] = [(place, " by ".join(values)) for place, values in chain]
        pieces: list[Piece] = []
        for title, rows in sections.items():
            if short := [(place, shortened(text)) for place, text in rows]:
                pieces += [Phrase(title, style="label"), Table((), short, gaps=("  ", "   "))]
        return Report([*pieces, *(Labelled("note", [note]) for note in self.notes)])


def derive(answer: Verdict) -> Derivation:
    """The formulas forward, then the sizes backward. `str()` writes them out."""
    subject, valid = answer.subject, answer.sizes.region
    needs = [(reason.text, str(reason.site)) for reason in answer.reasons]
    point = answer.engine.typical(valid or answer.runs.region)
    if isinstance(path := answer.engine.follow(point), Obstacle):
        return Derivation([], needs, {}, [f"there are no formulas, since {path.words}"])
    batch = batch_name(subject.specs) if len(subject.names) > 1 else None

    def sizes(result: Result) -> Formulas:
        shapes = ([d for d in dims if isinstance(d, Expr)] for dims in result.shapes)
        found = next(filter(None, shapes), [])
        return tuple(dict.fromkeys(dim for dim in found if formula(dim) != batch))

    names = tuple(Symbol(name) for name in subject.names if name != batch)
    forward, seen, shared = [Stage("input", (), names)], set(), valid
    for layer in layers_of(subject, path.trace):
        if layer.is_leaf and layer.returned is not None:
            if valid and point not in layer.returned.region:
                break  # past a flatten whose head need not fit
            shared = valid & layer.returned.region
            before, after = sizes(layer.given), sizes(layer.returned)
            if before and after and {*after} != {*before} and (before, after) not in seen:
                seen.add((before, after))
                forward.append(Stage(layer.path, before, after))
    blocks, notes = shared.split(), []
    if valid and path.trace.forked and shared != valid:
        notes.append("these are the steps of typical sizes; other valid sizes take other paths")
    if len(blocks) > _MOST_BLOCKS:
        notes.append(f"the other {len(blocks) - _MOST_BLOCKS} blocks go the same way")
    if shared.related:
        notes.append("each axis is shown alone, without the relations between the names")
    backward = {
        describe_region(block)[0]: list(_backward(forward, block))
        for block in blocks[:_MOST_BLOCKS]
    }
    return Derivation(forward, needs, backward, notes)


def _backward(forward: list[Stage], block: Region) -> Iterator[Bound]:
    def bound(place: str, sizes: Formulas) -> Bound:
        lines = [_values(size, block) for size in sizes]
        return Bound(place, tuple("varies" if n is None else describe_line(n) for n in lines))

    # Once axes are multiplied together, as by a flatten, `needs` tells the story.
    stages = [s for s in forward[1:] if all(size.linear for size in s.before + s.after)]
    if stages:
        yield bound(f"after {stages[-1].layer}", stages[-1].after)
    for stage in reversed(stages):
        if stage.before != forward[0].after:
            yield bound(f"before {stage.layer}", stage.before)
    yield bound("at the input", forward[0].after)


def _values(size: Expr, block: Region) -> Line | None:
    """Those that a formula in one name takes on a block; None if they have no short form."""
    if len(size.names) > 1:
        return None
    (name,) = size.names
    line = block.axis(name)
    if isinstance(size, Symbol):
        return line
    if line.count() <= _MOST_VALUES:
        found = sorted({evaluate(size, {name: number}) for number in line})
        return Line.of_runs(join_runs((n, n + 1) for n in found)) if found[0] >= 1 else None
    scale, slopes, _, _ = trend(size)
    if list(slopes) != [Symbol(name)]:
        return None
    values = NOTHING
    for first, last, pattern in line.spans():
        # The formula grows by `rise` from each period to the next, so one period shows all.
        period = math.lcm(scale, pattern.period)
        rise = slopes[Symbol(name)] * period // scale
        if rise < 1 or len(pattern.runs) * period // pattern.period > _MOST_VALUES:
            return None
        runs = list(pattern.runs_in(first, min(last + 1, first + 2 * period)))
        if sum(high - low for low, high in runs) > 4 * _MOST_VALUES:
            return None
        found = [evaluate(size, {name: n}) for low, high in runs for n in range(low, int(high))]
        if found != sorted(found) or any(value < 1 for value in found):
            return None
        top = last if last == math.inf else evaluate(size, {name: int(last)})
        residues = join_runs((r, r + 1) for r in sorted({value % rise for value in found}))
        values |= Line.between(found[0], top, Pattern.of(rise, residues))
    return values
