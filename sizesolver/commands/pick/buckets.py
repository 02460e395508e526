"""For each aspect ratio, the valid size nearest to an area."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

from sizesolver.commands.pick.members import Members
from sizesolver.errors import InputError
from sizesolver.ir.call import InputSpec, names_in
from sizesolver.sets.region import Point

_CANDIDATES = 16
_AREA_WEIGHT = 4  # missing the area by 1% is as bad as missing the ratio by 4%
_SIZES = range(1, 2**50)


class Picture:
    """The last two spatial axes of the first input that has two, and a name on them."""

    def __init__(self, specs: Sequence[InputSpec], names: Sequence[str]) -> None:
        for spec in specs:
            self.spec, self.axes = spec, spec.spatial[-2:]
            self.height, self.width = [None, None, *(spec.dims[axis] for axis in self.axes)][-2:]
            self.names = names
            if self.height and any(names_in(spec.dims[axis]) for axis in self.axes):
                return
        raise InputError("area and aspect need a height and a width to choose, as in 1,3,H,W")

    @property
    def has_two_free_sides(self) -> bool:
        return isinstance(self.height, str) and isinstance(self.width, str)

    def sides(self, point: Point) -> tuple[int, ...]:
        dims = self.spec.at(dict(zip(self.names, point, strict=True)))
        return tuple(dims[axis] for axis in self.axes)

    def centre(self, area: int, ratio: float) -> dict[str, int]:
        """The names that would give that area and ratio, if every size were valid."""
        height = math.sqrt(area / ratio)
        if self.height == self.width:
            height = math.sqrt(area)
        elif isinstance(self.height, int) or isinstance(self.width, int):
            height = self.height if isinstance(self.height, int) else area / self.width  # type: ignore[operator]
        return self._reaching(0, height) | self._reaching(1, area / height)

    def _reaching(self, side: int, length: float) -> dict[str, int]:
        def length_at(size: int) -> int:
            return self.sides((size,) * len(self.names))[side]

        size = 1 + bisect.bisect_left(_SIZES, round(length), key=length_at)
        return dict.fromkeys(names_in(self.spec.dims[self.axes[side]]), size)


def buckets(members: Members, picture: Picture, area: int, ratios: list[float]) -> list[Point]:
    """From the tallest to the widest. Ratios that are close may share a size."""

    def best(ratio: float) -> Point:
        def miss(point: Point) -> float:
            height, width = picture.sides(point)
            by_area, by_ratio = math.log(height * width / area), math.log(width / height / ratio)
            return math.hypot(_AREA_WEIGHT * by_area, by_ratio)

        return min(members.nearest(picture.centre(area, ratio), _CANDIDATES), key=miss)

    def ratio_of(point: Point) -> float:
        height, width = picture.sides(point)
        return width / height

    return sorted(dict.fromkeys(map(best, ratios)), key=ratio_of)
