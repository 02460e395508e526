"""Giving each row its share of the memory and the FLOPs."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import replace
from itertools import islice, takewhile

from sizesolver.commands.summary.rows import Row
from sizesolver.ir.records import Charge, Cost


def with_shares(rows: list[Row], cost: Cost) -> list[Row]:
    """Rows and charges come from different passes, so calls are paired by place and by order."""
    waiting: dict[Hashable, deque[Charge]] = defaultdict(deque)
    for charge in cost.charges:
        waiting[_key_of(charge)].append(charge)

    def shared(row: Row) -> Row:
        key = (row.path, row.dims) if row.kind == "function" else row.node or row.path
        charges = waiting["input()" if row.kind == "input" else key]
        if not charges or row.kind in ("output", "module"):
            return row
        charge = charges.popleft()
        return replace(row, memory=charge.memory, flops=charge.flops)

    rows = list(map(shared, rows))
    return [_summed(rows, at) if row.kind == "module" else row for at, row in enumerate(rows)]


def _summed(rows: list[Row], at: int) -> Row:
    """A module of a graph has no call of its own, only its nodes."""
    inner = takewhile(lambda row: row.depth > rows[at].depth, islice(rows, at + 1, None))
    shares = [(row.memory or 0, row.flops or 0) for row in inner]
    memory, flops = map(sum, zip(*shares, strict=True))
    return replace(rows[at], memory=memory, flops=flops)


def _key_of(charge: Charge) -> Hashable:
    if charge.op is None:
        return charge.path
    path = f"{charge.path}.{charge.op.strip('_')}()".removeprefix(".")
    return path if charge.op == "input" else (path, tuple(charge.shapes))
