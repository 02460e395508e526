"""What the failing op and the whole model need, each short enough for one line."""

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import summands
from sizesolver.algebra.logic import AnyOf, Compare, Truth, compare
from sizesolver.commands.check.alternatives import Alternatives
from sizesolver.commands.check.attempt import Attempt
from sizesolver.ir.ops import Concern
from sizesolver.report.pieces import Phrase
from sizesolver.sets.line import EVERYTHING, Line
from sizesolver.sets.region import Point, Region
from sizesolver.sets.wording import describe_axis, describe_region
from sizesolver.solver import search

_LONGEST_CONDITION = 70
_LONGEST_RULE = 110


def condition_text(attempt: Attempt, alternatives: Alternatives) -> str | None:
    if not (cut := attempt.cut) or not attempt.involved:
        return None
    proof = alternatives.proof if alternatives.call is attempt.call else None
    if proof and not all(evaluate(cut.condition, size) for size in search.samples(proof.sizes)):
        return None  # valid sizes get round it by another path, so it would only mislead
    text = Phrase(cut.condition if cut.step else _gathered(cut.condition))
    if isinstance(cut.condition, AnyOf) and cut.concern is Concern.BROADCAST:
        text = Phrase(cut.condition.members[0], " (or a size of 1)")
    return text if len(text) <= _LONGEST_CONDITION else None


def _gathered(condition: Truth) -> Truth:
    """With its numbers on one side: negating the model's own test leaves stray ones."""
    if not isinstance(condition, Compare):
        return condition
    stray = summands(condition.right if isinstance(condition.left, int) else condition.left)[0]
    return compare(condition.operator, condition.left - stray, condition.right - stray)


def rule_text(sizes: Region, nearest: Point) -> str:
    """All of `sizes`, or else the block that holds its member `nearest`."""
    blocks = sizes.split()
    text = ", or ".join(map(_block_text, blocks))
    if len(text) <= _LONGEST_RULE or len(blocks) == 1:
        return text
    near = next(block for block in blocks if nearest in block)
    return f"{_block_text(near)}, and other combinations that `solve` lists"


def _block_text(block: Region) -> str:
    """Axes with the same rule are named together."""
    ((relations, box),) = block.boxes()
    if relations:
        return describe_region(block)[0]
    alike: dict[Line, list[str]] = {}
    for name, line in zip(block.names, box, strict=True):
        alike.setdefault(line, []).append(name)
    lines = sorted(alike, key=lambda line: line == EVERYTHING)
    return " with ".join(describe_axis(", ".join(alike[line]), line) for line in lines)
