"""What the failing op and the whole model need, each short enough for one line."""

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.logic import AnyOf, Truth
from sizesolver.algebra.printing import shortened
from sizesolver.commands.check.alternatives import Alternatives
from sizesolver.commands.check.attempt import Attempt
from sizesolver.engine.engine import Obstacle
from sizesolver.ir.ops import Concern
from sizesolver.report.pieces import Phrase
from sizesolver.sets.region import Point, Region
from sizesolver.solver.outline import outline
from sizesolver.solver.restating import always, simplest

_LONGEST_CONDITION = 70
_LONGEST_RULE = 100


def condition_text(attempt: Attempt, alternatives: Alternatives) -> str | None:
    """None where valid sizes get round it by another path, since it would only mislead."""
    if not (cut := attempt.cut) or not attempt.involved:
        return None
    condition, proof, proviso = cut.condition, alternatives.proof, ""
    if proof and alternatives.call is attempt.call:
        if not always(proof.sizes, condition):
            return None
    elif not (proof and _is_on_every_path(attempt, condition)):
        if not _is_met_nearby(attempt, alternatives, condition):
            return None
        proviso = ", where the code takes the same branches"
    text = Phrase(simplest(condition))
    if isinstance(condition, AnyOf) and cut.concern is Concern.BROADCAST:
        equal = Phrase(simplest(condition.members[0]), " (or a size of 1)")
        text = min(text, equal, key=len)
    return Phrase(text, proviso) if len(text) <= _LONGEST_CONDITION else None


def _is_on_every_path(attempt: Attempt, condition: Truth) -> bool:
    path = attempt.call.engine.follow(attempt.point)
    if isinstance(path, Obstacle) or path.trace.forked:
        return False
    return always(path.trace.runs, condition)


def _is_met_nearby(attempt: Attempt, alternatives: Alternatives, condition: Truth) -> bool:
    """Whether sizes were found that work, and all of those meet it."""
    points = []
    for found in alternatives.found:  # its names may be fewer, as for a square
        named = (dim for spec in attempt.call.subject.specs for dim in spec.dims)
        sizes = (dim for spec in alternatives.call.specs_at(found) for dim in spec.dims)
        points.append({str(name): int(size) for name, size in zip(named, sizes, strict=True)})
    return bool(points) and all(evaluate(condition, point) for point in points)


def rule_text(sizes: Region, nearest: Point) -> str:
    """All of `sizes`, or else the block that holds its member `nearest`."""
    drawn = outline(sizes)
    if len(text := drawn.text()) <= _LONGEST_RULE:
        return text
    if len(blocks := sizes.split()) == 1:
        return shortened(text, _LONGEST_RULE)
    near = outline(next(block for block in blocks if nearest in block)).text()
    return f"{shortened(near, _LONGEST_CONDITION)}, and other combinations that `solve` lists"
