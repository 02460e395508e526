"""A summary as a table with a few lines under it."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sizesolver.algebra.printing import formula
from sizesolver.sets.region import Region
from sizesolver.sets.wording import describe_region
from sizesolver.spelling import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from sizesolver.commands.summary.rows import Ends, Row
    from sizesolver.commands.summary.summary import Summary

COLUMNS = ("layer", "type", "output", "params", "share", "field", "stride", "drops")

_NUMERIC = ("params", "share")
_MOST_BLOCKS = 3
_MOST_SHAPES = 3
_UNWRAPPED = 100_000  # columns; a formula cut in two is no use
_AXIS_WORDS = {2: ("row", "column"), 3: ("slice", "row", "column")}


def cells(row: Row, total: int) -> tuple[str, ...]:
    """The row's text under each of COLUMNS."""
    shapes = [", ".join(map(formula, dims)) for dims in row.dims[:_MOST_SHAPES]]
    output = " ".join(f"[{shape}]" for shape in shapes) + " ..." * (len(row.dims) > _MOST_SHAPES)
    widths = [field.width for field in row.fields]
    strides = [field.stride for field in row.fields]
    drops = [pair and pair[0] + pair[1] for pair in row.ends]
    return (
        "  " * (row.depth - 1) + printable(row.path),
        "" if row.kind in ("input", "output", "function") else printable(row.kind),
        "fails" if row.failed else output,
        f"{row.params:,}" if row.params else "",
        "shared" if row.shared else _share(row.params, total),
        _per_axis(widths, "unknown"),
        _per_axis(strides, "-") if any(stride is not None for stride in strides) else "",
        _per_axis(drops, "?") if any(drop != 0 for drop in drops) else "",
    )


def _share(params: int, total: int) -> str:
    if not params or not total:
        return ""
    return f"{params / total:.0%}" if 100 * params >= total else "<1%"


def _per_axis(values: Sequence[Any], missing: str) -> str:
    texts = [missing if v is None else "global" if v == math.inf else formula(v) for v in values]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def footer(summary: Summary) -> Iterator[str]:
    inputs = " and ".join(map(str, summary.inputs)) + (", assumed" if summary.shape_assumed else "")
    plural = "s" * (summary.params != 1)
    yield f"{summary.params:,} parameter{plural}   (input {inputs}; {summary.mode} mode)"
    if summary.sizes is not None and summary.ok:
        yield f"the formulas hold for {_sizes(summary.sizes.region)}"
    if summary.lossless is not None:
        region = summary.lossless.region
        yield (
            f"no border is dropped for {_sizes(region)}"
            if region
            else "a border is dropped at each of them"
        )
    elif summary.ends:
        yield _border(summary.ends)
    deepest = max(row.depth for row in summary.all_rows)
    if deepest > summary.depth:
        yield f"note     {summary.depth} of {deepest} levels are shown; raise the depth for more"
    yield from (f"note     {note}" for note in summary.notes)
    if summary.failure is not None:
        subject = (
            "this size fails" if summary.sizes is None else "every size that gets this far fails"
        )
        site, message = summary.failure
        yield f"error: {subject}{f' at {site}' if str(site) else ''}: {message}"


def _sizes(region: Region) -> str:
    if region == Region.box(region.names, {}):
        return f"all {', '.join(region.names)}"
    blocks = describe_region(region)
    more = len(blocks) - _MOST_BLOCKS
    return ", or ".join(blocks[:_MOST_BLOCKS]) + (f", and {more} more blocks" if more > 0 else "")


def _border(ends: Sequence[Ends]) -> str:
    known = [pair for pair in ends if pair is not None]
    if len(known) < len(ends):
        return "whether the whole border reaches the output is unknown"
    words = _AXIS_WORDS.get(len(ends), ("position",) * len(ends))
    parts = [
        f"the {side} {word}" if pair[index] == 1 else f"the {side} {pair[index]} {word}s"
        for index, side in enumerate(("first", "last"))
        for pair, word in zip(known, words, strict=True)
        if pair[index] != 0
    ]
    if not parts:
        return "the whole border reaches the output"
    single = len(parts) == 1 and not parts[0].endswith("s")
    return f"{' and '.join(parts)} never {'reaches' if single else 'reach'} the output"


def renderable(summary: Summary, *, unwrapped: bool = False) -> RenderableType:
    """Every cell is a `Text`, so that no name is read as markup."""
    from rich import box
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    texts = [cells(row, summary.params) for row in summary.rows]
    used = [index for index in range(len(COLUMNS)) if any(row[index] for row in texts)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in (COLUMNS[index] for index in used):
        table.add_column(name, justify="right" if name in _NUMERIC else "left", overflow="fold")
    if unwrapped:  # rich's time goes by the cell, and lines that never wrap stay level in one
        table.add_row(*[Text("\n".join(line[index] for line in texts)) for index in used])
    else:
        for row, line in zip(summary.rows, texts, strict=True):
            style = "red" if row.failed else None
            table.add_row(*[Text(line[index]) for index in used], style=style)
    return Group(table, Text(), *[Text(printable(line)) for line in footer(summary)])


def text(summary: Summary) -> str:
    from rich.console import Console

    page = io.StringIO()
    console = Console(
        file=page, width=_UNWRAPPED, color_system=None, force_jupyter=False, legacy_windows=False
    )
    console.print(renderable(summary, unwrapped=True))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).replace("─", "-")
