"""Results as notebook cells: the words of their reports, with tables and typeset formulas."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sizesolver.algebra.printing import formula
from sizesolver.display import markup
from sizesolver.display.markup import Html, code, faint, labelled, line, math, table, tag
from sizesolver.sets.wording import describe_line
from sizesolver.solving import report

if TYPE_CHECKING:
    from sizesolver.checking.diagnosis import Diagnosis
    from sizesolver.sets.region import Region
    from sizesolver.sets.size_set import SizeSet
    from sizesolver.solving.answer import Answer

_MOST_ROWS = 30


def size_set(sizes: SizeSet) -> str:
    if sizes.limit is None:
        return markup.card(markup.NEUTRAL, _blocks(sizes.region))
    limit = line(faint(f"checked up to {sizes.limit}"))
    return markup.card(markup.UNSURE, _blocks(sizes.region), limit)


def _blocks(region: Region) -> Html:
    """One row for each alternative, and one column for each name."""
    if not region:
        return line("no size")
    rows: list[list[object]] = [
        [*map(describe_line, box)]
        + [markup.joined(map(math, sorted(map(formula, relations))), ", ")] * region.related
        for relations, box in region.boxes()
    ]
    header = [*map(math, region.names)] + [Html("where")] * region.related
    return markup.joined([table(header, rows[:_MOST_ROWS]), _more(len(rows))])


def _more(count: int) -> Html:
    return line(faint(f"... and {count - _MOST_ROWS} more")) if count > _MOST_ROWS else Html()


def _title(text: str) -> Html:
    """A report's first line, whose context stands in brackets after a wide gap."""
    claim, gap, context = text.partition("   (")
    return line(tag("strong", claim), faint(gap, context))


def answer(result: Answer) -> str:
    first, *blocks = report.headline(result)
    reasons = [
        [
            reason.text if isinstance(reason.condition, bool) else math(reason.text),
            reason.site,
            *[reason.words] * (reason.site.op == "raise" and reason.words != reason.text),
        ]
        for reason in result.reasons
    ]
    heading = "because" if result.sizes.region or len(reasons) < 2 else "in conflict"
    accent = markup.GOOD if result.sizes.region else markup.BAD
    return markup.card(
        accent if result.exact else markup.UNSURE,
        _title(first),
        _blocks(result.sizes.region) if blocks else "",
        table([heading, "at"], reasons[-_MOST_ROWS:]) if reasons else "",
        *(labelled("note:", note) for note in report.notes(result)),
        *(line(faint(text)) for text in report.standing(result)),
    )


def diagnosis(result: Diagnosis) -> str:
    first, *middle, last = str(result).split("\n")
    marks = {text: code(text) for each in result.suggestions for text in each.code}
    if result.condition:
        marks[result.condition] = math(result.condition)
    parts = []
    for label, texts in _sections(middle):
        if not label:
            parts.append(markup.preformatted(texts))
        elif label == "why":
            parts.append(_chain(result, texts))
        else:
            parts += [labelled(f"{label}:", markup.with_marks(text, marks)) for text in texts]
    accent = markup.GOOD if result.ok else markup.BAD
    return markup.card(accent, _title(first), *parts, line(faint(last)))


def _sections(lines: list[str]) -> Iterator[tuple[str, list[str]]]:
    """The lines under each `label:`, without it. Those before the first have the label ""."""
    label, texts = "", []
    for text in lines:
        if found := re.match(r"(\w+): +", text):
            label, text = found[1], text[found.end() :]  # noqa: PLW2901
        texts.append((label, text.strip() if label else text))
    for label, group in itertools.groupby(texts, key=lambda pair: pair[0]):
        yield label, [text for _, text in group]


def _chain(result: Diagnosis, shortened: list[str]) -> Html:
    if len(result.chain) > _MOST_ROWS:
        return markup.preformatted(shortened)
    rows = [
        [
            link.site.module or link.site.source or "",
            link.site.op,
            *("×".join(map(str, sizes)) for sizes in (link.before, link.after)),
            tag("strong", link.remark) if link.cause else link.remark,
        ]
        for link in result.chain
    ]
    return table(["layer", "op", "from", "to", ""], rows, right={2, 3})
