"""Amounts of memory and of work, as people type and read them."""

import math
import numbers
import re
from collections.abc import Sequence
from fractions import Fraction

from sizesolver.errors import InputError
from sizesolver.spelling import quoted

HEADROOM = 0.15  # the share of a memory budget that is left for workspaces and the allocator

NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e\d{1,2})?"
_BYTES = re.compile(rf"({NUMBER})\s*(?:([kmgt])(i?))?(?:b|bytes?)?")


def read_bytes(amount: object) -> int:
    """From a number of bytes, or text such as `16GB`, `16g` (10^9 each) or `16 GiB` (2^30)."""
    count = 0
    if isinstance(amount, str) and (typed := _BYTES.fullmatch(amount.strip().lower())):
        number, prefix, binary = typed.groups()
        count = int(Fraction(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    elif isinstance(amount, numbers.Real) and not isinstance(amount, bool):
        count = math.floor(float(amount)) if math.isfinite(amount) else 0
    if count < 1:
        raise InputError(
            f"memory is a number of bytes above 0, or text such as 16GB or 512MiB, "
            f"not {quoted(amount)}"
        )
    return count


def usable(budget: int) -> int:
    """The bytes of a budget that tensors may take."""
    return budget * (100 - round(100 * HEADROOM)) // 100


def budget_for(peak: int) -> int:
    """The least budget of which `peak` bytes are usable."""
    return -(-peak * 100 // (100 - round(100 * HEADROOM)))


def bytes_text(count: int, *, round_up: bool = False) -> str:
    """Three digits and a unit, as in `1.25 GB`. Rounded up, it reads back as `count` or more."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"), round_up)


def flops_text(count: int) -> str:
    """As in `8.18 GFLOPs`."""
    return _scaled(count, [f"{prefix}FLOPs" for prefix in ("", *"kMGTP")], round_up=False)


def _scaled(count: int, units: Sequence[str], round_up: bool) -> str:
    last_digit = 10 ** max(len(str(count)) - 3, 0)
    count = (math.ceil if round_up else round)(Fraction(count, last_digit)) * last_digit
    power = min((len(str(count)) - 1) // 3, len(units) - 1)
    return f"{count / 1000**power:,g} {units[power]}"
