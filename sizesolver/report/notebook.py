"""Results as notebook cells: the words of their reports, with tables and typeset formulas."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sizesolver.algebra.printing import formula
from sizesolver.commands.design import report as design_report
from sizesolver.commands.solve import report
from sizesolver.commands.summary import report as summary_report
from sizesolver.report import markup
from sizesolver.report.markup import Html, code, faint, labelled, line, math, table, tag
from sizesolver.sets.wording import describe_line

if TYPE_CHECKING:
    from sizesolver.commands.check.diagnosis import Diagnosis
    from sizesolver.commands.design.solutions import Designs
    from sizesolver.commands.solve.answer import Answer
    from sizesolver.commands.solve.derivation import Derivation
    from sizesolver.commands.summary.summary import Summary
    from sizesolver.sets.region import Region
    from sizesolver.solver.size_set import SizeSet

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
    rows = [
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
            label = found[1]
        texts.append((label, text[found.end() if found else 0 :].strip() if label else text))
    for label, group in itertools.groupby(texts, key=lambda pair: pair[0]):
        yield label, [text for _, text in group]


def _chain(result: Diagnosis, shortened: list[str]) -> Html:
    if len(result.chain) > _MOST_ROWS:
        return markup.preformatted(shortened)
    rows = [
        [
            link.site.module or link.site.source or "",
            link.site.op.strip("_"),
            *("×".join(map(str, sizes)) for sizes in (link.before, link.after)),
            tag("strong", link.remark) if link.cause else link.remark,
        ]
        for link in result.chain
    ]
    return table(["layer", "op", "from", "to", ""], rows, right={2, 3})


def summary(result: Summary) -> str:
    columns = summary_report.COLUMNS
    texts = [summary_report.cells(row, result.params) for row in result.rows]
    used = [index for index in range(len(columns)) if any(row[index] for row in texts)]
    rows = [[_summary_cell(columns[index], row[index]) for index in used] for row in texts]
    header = [columns[index] for index in used]
    numbers = {index for index, name in enumerate(header) if name in ("params", "share")}
    total, *rest = summary_report.footer(result)
    return markup.card(
        markup.NEUTRAL if result.ok else markup.BAD,
        table(header, rows, right=numbers),
        _title(total),
        *(line(re.sub(r"^note +", "note: ", text)) for text in rest),
    )


def _summary_cell(column: str, text: str) -> object:
    if column == "layer":
        path = text.lstrip(" ")
        return tag("span", path, style=f"margin-left:{(len(text) - len(path)) / 2:g}em")
    if column == "output" and text.startswith("["):
        shapes = re.findall(r"\[.*?\]", text)
        return markup.with_marks(text, {s: math(s) for s in shapes if re.search(r"[^\W\d]", s)})
    if column in ("field", "stride", "drops") and re.search(r"[(%*]| [-+] ", text):
        return math(text)
    return tag("span", text, style="white-space:nowrap")


def derivation(result: Derivation) -> str:
    forward = [
        [stage.layer, markup.joined((math(formula(size)) for size in stage.after), " by ")]
        for stage in result.forward
    ]
    tables = {
        ("forward", "size"): forward,
        ("needs", "condition"): [[site, math(text)] for text, site in result.needs],
    }
    for block, chain in result.backward.items():
        title = "backward" if len(result.backward) == 1 else f"backward, for {block}"
        tables[title, "sizes"] = [[place, " by ".join(values)] for place, values in chain]
    return markup.card(
        markup.NEUTRAL,
        *(table(header, rows) for header, rows in tables.items() if rows),
        *(labelled("note:", note) for note in result.notes),
    )


def designs(result: Designs) -> str:
    first, *rest = str(result).split("\n")
    rows = []
    for number, solution in enumerate(result, 1):
        text = design_report.solution_line(solution, output=not result.every_size)
        values, _, effect = text.partition(": ")
        notes = [line(faint(note)) for note in solution.notes]
        rows.append([number, values, markup.joined([effect, *notes])])
    accent = markup.GOOD if result else markup.BAD
    return markup.card(
        markup.UNSURE if result.obstacle else accent,
        _title(first),
        table(["", "edits" if result.repair else "values", "result"], rows) if any(result) else "",
        *(labelled(f"{name}:", text) for name, texts in _sections(rest) if name for text in texts),
    )
