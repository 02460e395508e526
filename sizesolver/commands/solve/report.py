"""An answer in words, and as plain data."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sizesolver.algebra.printing import GAP, formula, shortened
from sizesolver.commands.solve.reasons import Reason
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Site
from sizesolver.report.pieces import Labelled, Phrase, Piece, Report, Style, Table, headline
from sizesolver.report.text import as_text
from sizesolver.sets.tried import describe_tried, unlimited_names
from sizesolver.sets.wording import describe_points
from sizesolver.solver import listing, search
from sizesolver.solver.outline import outline
from sizesolver.solver.size_set import SizeSet, block_table

_MOST_BLOCKS = 20
_MOST_REASONS = 8
_SCREEN = 160
_BESIDE_LABEL = _SCREEN - Report([]).margin


def report(answer: Verdict) -> Report:
    sets_and_reasons = [*_sizes(answer), *_reasons(answer)]
    remarks = list(notes(answer))
    if GAP in as_text(Report(sets_and_reasons)):
        remarks.append(f"{GAP.strip()} shortens a formula or a message; --json has the whole")
    noted = [Labelled("note", wrapped(note, _BESIDE_LABEL)) for note in remarks]
    standing = [line for sentence in _standing(answer) for line in wrapped(sentence)]
    tone: Style = "unsure" if not answer.exact else "good" if answer.sizes.region else "bad"
    return Report([*sets_and_reasons, *noted, *standing], tone)


def wrapped(text: str, width: int = _SCREEN) -> list[str]:
    """A line that fits keeps its styles and formulas."""
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)


def _sizes(answer: Verdict) -> Iterator[Piece]:
    count = count_of(answer.sizes)
    context = f"{count:,} size{'s' * (count > 1)}; " if count else ""
    context += answer.subject.context
    region, tried = answer.sizes.region, answer.runs.tried
    if not region:
        yield from _headline(f"no size{' tried' * (not answer.exact)} works", context, "bad")
        return
    if not answer.exact and not search.pruned(
        (tried & answer.question.open_sizes(answer.names)) - region
    ):
        yield from _headline("every size tried works", context)
        return
    drawn = outline(region, None if answer.exact else tried)
    blocks = drawn.alternatives()
    if len(blocks) > 1:
        claim = f"{drawn.scope}{', '.join(answer.names)} in one of {len(blocks)} blocks"
        yield from _headline(claim, context)
        yield block_table(drawn, listed(blocks))
    elif len(drawn.holes) > 1 and len(headline(drawn.text(), context)) > _SCREEN:
        yield from _headline(f"{drawn.scope}{blocks[0]}, except these", context)
        yield Table((), (), sentences=listed(drawn.exceptions()))
    else:
        yield from _headline(drawn.text(), context)


def _headline(claim: str, context: str, style: Style = "strong") -> list[str]:
    if len(whole := headline(claim, context, style)) <= _SCREEN:
        return [whole]
    below = [Phrase(line, style="faint") for line in wrapped(f"({context})")]
    return [*(Phrase(line, style=style) for line in wrapped(claim)), *below]


def listed(blocks: list[str]) -> list[str]:
    if (hidden := len(blocks) - _MOST_BLOCKS) > 0:
        blocks = [*blocks[:_MOST_BLOCKS], f"... and {hidden} more (--json lists all)"]
    return [line for block in blocks for line in wrapped(f"  {block}")]


def _reasons(answer: Verdict) -> Iterator[Labelled]:
    shown = answer.reasons[-_MOST_REASONS:]
    first = "because" if answer.sizes.region or len(shown) < 2 else "conflict"
    for index, reason in enumerate(shown):
        yield Labelled("and" if index else first, reason_lines(reason))
    if hidden := len(answer.reasons) - len(shown):
        yield Labelled("and", [f"{hidden} more (--json lists all)"])


def reason_lines(reason: Reason) -> list[str]:
    site, text = reason.site, shortened(reason.text, _BESIDE_LABEL)
    place = f"at {site}" if site.module or site.source else f"({site})"
    if reason.quoted and reason.words and reason.words != reason.text:
        place += f": {reason.words}"
    if len(line := Phrase(text, Phrase("   ", place, style="faint"))) <= _BESIDE_LABEL:
        return [line]
    return [text, Phrase("  ", shortened(place, _BESIDE_LABEL - 2), style="faint")]


def count_of(sizes: SizeSet) -> int | None:
    """The number of members, if it is finite, known and quick to find."""
    if sizes.limit is None and not sizes.region.related and sizes.region.finite:
        return sizes.__len__()  # len() refuses a count past 2**63
    return None


def notes(answer: Verdict) -> Iterator[str]:
    selection, wanted = answer.selection, answer.question.flatten
    if answer.spilled.region:
        with suppress(UndecidedError):
            first = list(islice(listing.members(answer.spilled.region, answer.spilled.seconds), 4))
            examples = describe_points(first[:3]) + (" and others" if first[3:] else "")
            verb = "run" if first[1:] else "runs"
            yield f"{examples} {verb} only by spilling the batch, at {selection.spill_site}"
    for width, sizes in answer.nearest_widths.items():
        yield f"width {width} can be had, with {outline(sizes.region).brief()}"
    yield from _nearest_values(answer)
    if selection.flattens and selection.sizes - selection.runs:
        flatten = selection.flattens[0]
        if flatten.head is not None and flatten.head_width not in (None, wanted):
            head, takes = flatten.head.module or flatten.head, flatten.head_width
            yield f"{head} would have to change: it takes {takes} features, not {wanted}"
        else:
            yield f"the model would have to change from {flatten.site} on"
    if site := next((cut.site for cut in selection.cuts if not cut.certain), None):
        yield f"sizes that run only with some data, draws or backends are left out, at {site}"
    if answer.data_assumed:
        yield "made-up data decided each size: with other data a valid one may fail, or another run"
    if answer.limit is not None:
        fewer = ", as do fewer names" if len(answer.names) > 1 else ""
        yield f"--up-to and --seconds (in Python, a Budget) extend the checked range{fewer}"


def _nearest_values(answer: Verdict) -> Iterator[str]:
    for where in answer.question.where:
        if where.equation and (values := answer.nearest_values.get(where.text)):
            subject, wanted = where.equation
            others = " and ".join(f"{value:,}" for value in values)
            yield f"{subject} cannot be {wanted:,}; {others} can be had"
            for value, sizes in values.items() if subject not in answer.names else ():
                yield f"{value:,} comes from {outline(sizes.region).brief()}"


def _standing(answer: Verdict) -> Iterator[str]:
    """How well the answer is known, and what torch ran."""
    names = ", ".join(answer.names)
    if answer.exact:
        yield Phrase(Phrase("proved for all", style="good"), f" {names}; {_validated(answer)}")
    else:
        yield Phrase(Phrase("not proved:", style="unsure"), f" {answer.obstacle}")
        tried, proved = answer.runs.tried, Phrase()
        if unlimited := ", ".join(unlimited_names(tried)):
            proved = Phrase(Phrase("proved for all", style="good"), f" {unlimited}; ")
        checked = Phrase("checked only", style="unsure")
        yield Phrase(proved, checked, f" {describe_tried(tried, named=True)}; {_validated(answer)}")


def _validated(answer: Verdict) -> str:
    judge = answer.subject.judge
    if (validation := answer.validation) is None:
        return f"not validated in {judge}"
    if validation.every_size:
        return f"{judge} was run at each of those sizes"
    wanted = answer.question.flatten
    beyond = wanted is not None and any(p not in answer.runs.region for p in validation.ran)
    verb = f"flattened to {wanted} at" if beyond else "ran"
    deeds = (verb, validation.ran), ("rejected", validation.rejected)
    done = [f"{deed} {describe_points(points)}" for deed, points in deeds if points]
    parts = [f"{judge} {' and '.join(done)}"] if done else []
    if validation.excluded:
        parts.append(f"outside the answer, {judge} ran {describe_points(validation.excluded)}")
    if validation.skipped:
        parts.append(f"not run, as over the budget: {describe_points(validation.skipped)}")
    return "; ".join(parts) or f"{judge} ran nothing"


def site_data(site: Site) -> dict[str, Any]:
    file, line = site.source or (None, None)
    node = {"node": site.node} if site.node else {}
    return {"op": site.op, "module": site.module, "file": file, "line": line, **node}


def reason_data(reason: Reason) -> dict[str, Any]:
    stated = {"condition": str(reason.text), "formula": formula(reason.condition)}
    return stated | {"words": reason.words, **site_data(reason.site)}


def as_data(answer: Verdict) -> dict[str, Any]:
    """What `--json` prints."""
    return {
        "names": list(answer.names),
        "inputs": [str(spec) for spec in answer.inputs],
        "shape_assumed": answer.shape_assumed,
        "mode": answer.mode,
        "judge": answer.subject.judge,
        "exact": answer.exact,
        "checked_up_to": answer.limit,
        "proved_for": unlimited_names(answer.runs.tried),
        "obstacle": answer.obstacle,
        "data_assumed": answer.data_assumed,
        "count": count_of(answer.sizes),
        "sizes": answer.sizes.to_dict(),
        "runs": answer.runs.to_dict(),
        "spilled": answer.spilled.to_dict(),
        "reasons": list(map(reason_data, answer.reasons)),
        "nearest_widths": [
            {"width": width, "sizes": sizes.to_dict()}
            for width, sizes in answer.nearest_widths.items()
        ],
        "nearest_values": [
            {"where": text, "value": value, "sizes": sizes.to_dict()}
            for text, values in answer.nearest_values.items()
            for value, sizes in values.items()
        ],
        "notes": list(notes(answer)),
        "validation": answer.validation and dict(vars(answer.validation)),
    }
