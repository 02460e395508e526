"""Reading what is wished for: a size, an area, an aspect ratio."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from sizesolver.engine.quantities import NUMBER
from sizesolver.errors import InputError, whole_number
from sizesolver.spelling import did_you_mean, quoted

_BETWEEN = r"\s*[x×*,]\s*|\s+"
_NAMED = re.compile(r"(\w+)\s*=\s*(\d{1,15})[\s,]*")
_AREA = re.compile(rf"({NUMBER})\s*(?:(m|mega)?\s*(?:p|px|pixels?)?|[x×*]\s*({NUMBER}))")
_RATIO = re.compile(rf"({NUMBER})(?:\s*[:/]\s*({NUMBER}))?")
_LARGEST = 10**15
_MOST_LOPSIDED = 10**6


class Aspect(NamedTuple):
    """Widths over heights: the two ends of a range, or else each one that is wanted."""

    ratios: tuple[Fraction, ...]
    is_range: bool

    def __str__(self) -> str:
        return (".." if self.is_range else ", ").join(f"{float(r):.3g}" for r in self.ratios)

    def targets(self, count: int) -> list[float]:
        """A range is divided by equal factors."""
        if not self.is_range:
            return [float(ratio) for ratio in self.ratios]
        low, high = map(float, self.ratios)
        steps = [step / (count - 1) for step in range(count)] if count > 1 else [0.5]
        return [low * (high / low) ** step for step in steps]

    def condition(self, height: object, width: object) -> str:
        """As a `where` on those two axes."""
        sides = [(f"{r.denominator}*({width})", f"{r.numerator}*({height})") for r in self.ratios]
        if self.is_range:
            return f"{' >= '.join(sides[0])} and {' <= '.join(sides[1])}"
        return " or ".join(map(" == ".join, sides))


def read_near(near: Any) -> list[int] | dict[str, int]:
    """`720x1280`, `H=720,W=1280`, or the same as an int, a sequence or a mapping."""
    if isinstance(near, str):
        text, parts = near.strip(), re.split(_BETWEEN, near.lower().strip(" ()[]"))
        if text and not _NAMED.sub("", text):
            near = {name: int(size) for name, size in _NAMED.findall(text)}
        elif all(re.fullmatch(r"\d{1,15}", part) for part in parts):
            near = list(map(int, parts))
        else:
            raise InputError(f"near is a size such as 720x1280 or H=720, not {quoted(near)}")
    if isinstance(near, Mapping):
        return {str(name): _size(size) for name, size in near.items()}
    return list(map(_size, near if isinstance(near, Sequence) else [near]))


def _size(value: Any) -> int:
    if (size := whole_number("each size in near", value)) is None or size > _LARGEST:
        raise InputError(f"each size in near is from 1 to 10^15, not {quoted(value)}")
    return size


def by_name(
    near: list[int] | dict[str, int], names: Sequence[str], batch: str | None
) -> dict[str, int]:
    """The batch may be left out, and one number stands for all the other names."""
    others = [name for name in names if name != batch] or names
    if isinstance(near, dict) and near:
        for name in near.keys() - set(names):
            raise InputError(f"the shape has no name {quoted(name)}{did_you_mean(name, names)}")
        return near
    for meant in (others, names):
        if len(near) == len(meant):
            return dict(zip(meant, near, strict=True))  # type: ignore[arg-type]
    if isinstance(near, list) and len(set(near)) == 1 and 1 in (len(near), len(others)):
        return dict.fromkeys(others, near[0])
    raise InputError(f"near needs a size for each of {', '.join(others)}, but has {len(near)}")


def read_area(area: Any) -> int:
    """A number of pixels, `1MP` (10^6) or `1024x1024`."""
    pixels: Any = area if isinstance(area, numbers.Real) and not isinstance(area, bool) else 0
    if isinstance(area, str) and (typed := _AREA.fullmatch(area.strip().lower())):
        number, mega, other = typed.groups()
        pixels = Fraction(number) * (10**6 if mega else Fraction(other or 1))
    if not 1 <= pixels <= _LARGEST:
        raise InputError(f"area is a number of pixels, 1MP or 1024x1024, not {quoted(area)}")
    return math.floor(pixels)


def read_aspect(aspect: Any) -> Aspect:
    """A range is `0.5..2` or a pair. Single ratios are `1.5`, `16:9` or `1:1,4:3,16:9`."""
    if isinstance(aspect, str):
        is_range = ".." in aspect
        parts = aspect.split("..", 1) if is_range else aspect.split(",")
    else:
        parts = list(aspect) if isinstance(aspect, Sequence) and aspect else [aspect]
        is_range = len(parts) == 2
    ratios = sorted(set(map(_ratio, parts)))
    return Aspect(tuple(ratios), is_range and len(ratios) == 2)


def _ratio(value: Any) -> Fraction:
    typed = _RATIO.fullmatch(str(value).strip())
    width, height = (Fraction(part or 1) for part in typed.groups()) if typed else (0, 0)
    if not (height and 1 / _MOST_LOPSIDED <= width / height <= _MOST_LOPSIDED):
        raise InputError(
            f"aspect is width over height, such as 16:9, 1.5 or 0.5..2, not {quoted(value)}"
        )
    ratio = Fraction(width, height)
    return ratio.limit_denominator(max(100, math.ceil(100 / ratio)))  # 16 / 9 in floats is 16:9
