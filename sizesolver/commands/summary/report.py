"""The rows of a summary as a table, and its sizes and border in words."""

import math
from collections.abc import Sequence
from typing import Any

from sizesolver.commands.summary.rows import Ends, Row
from sizesolver.engine.cost import left_out
from sizesolver.engine.quantities import bytes_text, flops_text
from sizesolver.ir.records import Cost
from sizesolver.report.pieces import Phrase, Table, joined
from sizesolver.sets.region import Region
from sizesolver.sets.wording import describe_region

_COLUMNS = (
    "layer",
    "type",
    "output",
    "params",
    "share",
    "field",
    "stride",
    "drops",
    "memory",
    "FLOPs",
)
_NUMERIC = ("params", "share", "memory", "FLOPs")
_MOST_BLOCKS = 3
_MOST_SHAPES = 3
_AXIS_WORDS = {2: ("row", "column"), 3: ("slice", "row", "column")}


def table(rows: Sequence[Row], total: int, cost: Cost | None) -> Table:
    """Without the columns that are empty."""
    texts = [(*_cells(row, total), *_shares(row, cost)) for row in rows]
    used = [index for index in range(len(_COLUMNS)) if any(text[index] for text in texts)]
    header = [_COLUMNS[index] for index in used]
    body = [
        [Phrase(text[index], style="bad") if row.failed else text[index] for index in used]
        for row, text in zip(rows, texts, strict=True)
    ]
    return Table(header, body, [index for index, name in enumerate(header) if name in _NUMERIC])


def _cells(row: Row, total: int) -> tuple[str, ...]:
    shapes = [Phrase("[", joined(", ", dims), "]") for dims in row.dims[:_MOST_SHAPES]]
    output = joined(" ", [*shapes, *["..."] * (len(row.dims) > _MOST_SHAPES)])
    widths = [field.width for field in row.fields]
    strides = [field.stride for field in row.fields]
    drops = [pair and pair[0] + pair[1] for pair in row.ends]
    return (
        "  " * (row.depth - 1) + row.path,
        "" if row.kind in ("input", "output", "function", "module") else row.kind,
        "fails" if row.failed else output,
        f"{row.params:,}" if row.params else "",
        "shared" if row.shared else _share(row.params, total),
        _per_axis(widths, "unknown"),
        _per_axis(strides, "-") if any(stride is not None for stride in strides) else "",
        _per_axis(drops, "?") if any(drop != 0 for drop in drops) else "",
    )


def _shares(row: Row, cost: Cost | None) -> tuple[str, str]:
    return (_share(row.memory, cost.memory), _share(row.flops, cost.flops)) if cost else ("", "")


def _share(part: int | None, total: int) -> str:
    if not part or not total:
        return ""
    return f"{part / total:.0%}" if 100 * part >= total else "<1%"


def cost_lines(cost: Cost, mode: str, optimizer: str | None) -> list[str]:
    parts = ", ".join(f"{kind} {bytes_text(size)}" for kind, size in cost.parts.items() if size)
    passes = "forward and backward" if mode == "train" else "forward"
    return [
        f"{bytes_text(cost.memory)} at the peak, {left_out(mode, optimizer)}: {parts}",
        f"{flops_text(cost.flops)} {passes}",
    ]


def _per_axis(values: Sequence[Any], missing: str) -> str:
    texts = [missing if v is None else "global" if v == math.inf else Phrase(v) for v in values]
    return texts[0] if len(set(texts)) == 1 else joined(", ", texts)


def sizes_text(region: Region) -> str:
    if region == Region.box(region.names, {}):
        return f"all {', '.join(region.names)}"
    blocks = describe_region(region)
    more = len(blocks) - _MOST_BLOCKS
    return ", or ".join(blocks[:_MOST_BLOCKS]) + (f", and {more} more blocks" if more > 0 else "")


def border_text(ends: Sequence[Ends]) -> str:
    if len(known := [pair for pair in ends if pair is not None]) < len(ends):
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
