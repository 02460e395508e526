"""A comparison in words, and as plain data."""

from collections.abc import Iterator
from typing import Any

from sizesolver.commands.solve.against.differences import Differences, Outcome
from sizesolver.commands.solve.reasons import Reason
from sizesolver.commands.solve.report import listed, reason_data, reason_lines, site_data, wrapped
from sizesolver.report.pieces import Labelled, Phrase, Piece, Report, Style, headline
from sizesolver.sets.wording import describe_points
from sizesolver.solver.outline import outline
from sizesolver.solver.size_set import SizeSet

_MOST_REASONS = 4
_WIDTH = 150


def report(found: Differences) -> Report:
    tone: Style = "bad" if found.differ else "good" if found.exact else "unsure"
    pieces: list[Piece] = [headline(_claim(found), _context(found))]
    pieces += [Labelled(letter, [label]) for letter, label in zip("AB", found.labels, strict=True)]
    sides = zip("AB", "BA", (found.only_first, found.only_second), found.reasons, strict=True)
    for own, other, sizes, reasons in sides:
        if found.differ:
            pieces += [Labelled(f"only {own}", _sizes(sizes)), *_reasons(other, reasons)]
    pieces.append(Labelled("both", _sizes(found.both)))
    if found.unsure.region:
        pieces.append(Labelled("unsure", _sizes(found.unsure)))
    if found.outcomes:
        pieces.append(Labelled("outputs", list(_outputs(found))))
    pieces += [Labelled("note", wrapped(note, _WIDTH)) for note in notes(found)]
    return Report([*pieces, *(line for text in _standing(found) for line in wrapped(text))], tone)


def _claim(found: Differences) -> str:
    if found.examples[0] is not None or found.examples[1] is not None:
        return "A and B take different sizes"
    if found.differ:
        return "A and B give different output shapes"
    if not found.exact:
        return "no difference found, but that is not proved"
    if not found.both.region:
        return "neither A nor B takes any size"
    return "A and B take the same sizes, and give the same output shapes"


def _context(found: Differences) -> str:
    modes = found.first.mode, found.second.mode
    mode = f"{modes[0]} mode" if modes[0] == modes[1] else "A in {} mode, B in {}".format(*modes)
    return f"input {found.first.scope[0]}{', assumed' * found.shape_assumed}; {mode}"


def _sizes(sizes: SizeSet) -> list[str]:
    tried = None if sizes.limit is None else sizes.tried
    if not sizes.region:
        return ["no size" + " tried" * (tried is not None)]
    drawn = outline(sizes.region, tried)
    if len(text := drawn.text()) <= _WIDTH or len(blocks := drawn.alternatives()) < 2:
        return wrapped(text, _WIDTH)
    return [f"{drawn.scope}one of {len(blocks)} blocks", *listed(blocks)]


def _reasons(letter: str, reasons: list[Reason]) -> Iterator[Labelled]:
    for index, reason in enumerate(reasons[:_MOST_REASONS]):
        yield Labelled("and" if index else f"in {letter}", reason_lines(reason))
    if hidden := len(reasons[_MOST_REASONS:]):
        yield Labelled("and", [f"{hidden} more (--json lists all)"])


def _outputs(found: Differences) -> Iterator[str]:
    first, *rest = _sizes(found.other_outputs)
    yield from (f"differ for {first}", *rest)
    where = describe_points([found.examples[2] or ()])
    for letter, (shapes, site) in zip("AB", found.outcomes, strict=True):
        texts = [f"[{', '.join('?' if n is None else str(n) for n in dims)}]" for dims in shapes]
        place = Phrase(f"   parting at {site}", style="faint") if site else ""
        yield Phrase(f"at {where}, {letter} gives {' and '.join(texts) or 'no tensor'}", place)


def notes(found: Differences) -> Iterator[str]:
    if found.declared_by is not None:
        yield f"the shapes are as {'AB'[found.declared_by]} declares them; -i can free other axes"
    for letter, site in found.passed_over_at.items():
        yield (
            f"sizes that neither is sure to take are not compared; {letter} may run some of them,"
            f" with some data, draws or backends, at {site}"
        )
    if found.has_counts:
        yield "an output's length that the data decides is not compared"
    if found.first.data_assumed or found.second.data_assumed:
        yield "made-up data decided each size: with other data the outcome may be another"
    if not (found.first.exact and found.second.exact):
        yield "--up-to and --seconds (in Python, a Budget) extend the checked range"


def _standing(found: Differences) -> Iterator[str]:
    validations = found.first.validation, found.second.validation
    runs = "not validated" if None in validations else "each was validated by real runs"
    runs += f", both at {describe_points(found.confirmed)}" if found.confirmed else ""
    if found.exact:
        yield Phrase(Phrase("proved for all", style="good"), f" {', '.join(found.names)}; {runs}")
        return
    for obstacle in found.obstacles:
        yield Phrase(Phrase("not proved:", style="unsure"), f" {obstacle}")
    yield Phrase(Phrase("compared only", style="unsure"), f" {found.checked}; {runs}")


def _outcome_data(outcome: Outcome) -> dict[str, Any]:
    site = outcome.site and site_data(outcome.site)
    return {"shapes": list(map(list, outcome.shapes)), "site": site}


def as_data(found: Differences) -> dict[str, Any]:
    """What `--json` prints."""
    examples = [point and list(point) for point in found.examples]
    only = [
        {"sizes": sizes.to_dict(), "example": example, "reasons": list(map(reason_data, reasons))}
        for sizes, example, reasons in zip(
            (found.only_first, found.only_second), examples, found.reasons, strict=False
        )
    ]
    return {
        "names": list(found.names),
        "models": list(found.labels),
        "same": not found.differ if found.differ or found.exact else None,
        "exact": found.exact,
        "checked_up_to": found.both.limit,
        "obstacles": found.obstacles,
        "only_first": only[0],
        "only_second": only[1],
        "both": found.both.to_dict(),
        "unsure": found.unsure.to_dict(),
        "other_outputs": {
            "sizes": found.other_outputs.to_dict(),
            "example": examples[2],
            "outcomes": list(map(_outcome_data, found.outcomes)),
        },
        "confirmed": list(map(list, found.confirmed)),
        "notes": list(notes(found)),
        "first": found.first.to_dict(),
        "second": found.second.to_dict(),
    }
