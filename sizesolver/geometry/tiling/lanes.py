"""Where a tensor of a tile equals that of the whole input, and what each move does to that.

One axis is followed, at two sizes at once. A tile that starts at input position `o` holds, at each
of its clean positions `i`, what the whole holds at `o*scale + i`. Both of its ends count as cuts.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.moves import Axes, Broadcast, Link, Plain, Regroup, Resize, Slide, Whole
from sizesolver.ir.records import Dims

_RADII = {"linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2, "lanczos": 3}
_LARGEST_DENOMINATOR = 1024
_EXACT_IN_FLOAT32 = 2**24


class Unlike(Exception):
    """A tile does not compute what the whole does. The text completes a sentence about an op."""


class Misaligned(Exception):
    """The two sizes do not differ by a multiple of `period`."""

    def __init__(self, period: int) -> None:
        self.period = period


class Both(NamedTuple):
    tile: Any
    whole: Any

    @property
    def growth(self) -> Any:
        return self.whole - self.tile

    @property
    def varies(self) -> bool:
        return bool(self.whole != self.tile)


@dataclass(frozen=True)
class Lane:
    """Position i lies at the indices `(any*length + i)*inner + any` of the tensor's `axis`."""

    axis: int
    length: Both
    scale: Fraction  # positions to each of the input's
    low: int  # the first clean position
    high: int  # and the one after the last
    inner: int = 1

    def finer(self, factor: int) -> Lane:
        """Each position as `factor` of them, which are taken from `inner`."""
        length = Both(*(count * factor for count in self.length))
        low, high, scale = self.low * factor, self.high * factor, self.scale * factor
        return Lane(self.axis, length, scale, low, high, self.inner // factor)

    def within(self, low: int, high: int) -> Lane:
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def meeting(self, other: Lane) -> Lane:
        inner = math.gcd(self.inner, other.inner)
        one, two = self.finer(self.inner // inner), other.finer(other.inner // inner)
        if (one.axis, one.length) != (two.axis, two.length):
            raise Unlike("combines each position with all others")
        return one.within(two.low, two.high)


class Border(NamedTuple):
    """Values from one end of a lane, which only a tile at that end of the input has."""

    at_end: bool


class Mover:
    """Moves lanes, and collects what that asks of the tiles."""

    def __init__(self, name: str, tile: Mapping[str, int], whole: Mapping[str, int]) -> None:
        self.name, self.sizes = name, Both(tile[name], whole[name])
        self._points, self._seen = (tile, whole), ({}, {})  # type: ignore[var-annotated]
        self.period = 1  # tiles start at its multiples
        self.least = 1  # a tile at an end of the input needs so many of its positions
        self.wraps = False  # one end of the input reaches the other

    def at(self, value: Any) -> Both:
        value = value.recipe if isinstance(value, Ratio) else value
        if isinstance(value, Both):
            return value
        if not isinstance(value, Expr | tuple):
            return Both(value, value)
        return Both(*map(evaluate, (value, value), self._points, self._seen))

    def fixed(self, value: Any) -> Any:
        if (both := self.at(value)).varies:
            raise Unlike(f"moves positions by an amount that depends on {self.name}")
        return both.tile

    def varying_axes(self, dims: Dims) -> list[int]:
        return [axis for axis, dim in enumerate(dims) if self.at(dim).varies]

    def along(self, dims: Dims) -> Lane:
        """The lane of a tensor that is clean throughout."""
        axes = self.varying_axes(dims)
        if len(axes) != 1:
            raise Unlike("combines each position with all others")
        length = self.at(dims[axes[0]])
        if length.growth < 0:
            raise Unlike(f"has an axis that shrinks as {self.name} grows")
        return self.placed(axes[0], length, Fraction(length.growth, self.sizes.growth))

    def placed(self, axis: int, length: Both, scale: Fraction) -> Lane:
        """The lane must be longer in the whole by just what the last tile is shifted."""
        self.period = math.lcm(self.period, scale.denominator)
        if self.sizes.growth % self.period:
            raise Misaligned(self.period)
        if length.growth != self.sizes.growth * scale:
            raise Unlike(f"gives a length that is not in step with {self.name}")
        return Lane(axis, length, scale, 0, length.tile)

    def confirm(self, lane: Lane, dims: Dims) -> None:
        """That a tensor with these sizes can hold `lane`."""
        if self.varying_axes(dims) != [lane.axis]:
            raise Unlike("combines each position with all others")
        size = self.at(dims[lane.axis])
        if size.tile * lane.length.whole != size.whole * lane.length.tile:
            raise Unlike(f"gives a length that is not in step with {self.name}")

    def spanning(self, lane: Lane, size: Any) -> Lane:
        """`lane`, with a position for each index of its axis."""
        lane = lane.finer(lane.inner)
        if lane.length != self.at(size):
            raise Unlike(f"moves along an axis in which {self.name} is merged with another")
        return lane

    def reads_ends(self, lane: Lane, first: int, last: int) -> None:
        """A tile at an end of the input must get so many positions from that end right."""
        spare = min(lane.high - first, lane.length.tile - last - lane.low)
        self.least = max(self.least, self.sizes.tile - math.floor(spare / lane.scale))

    def across(self, lane: Lane, link: Link, dtype: torch.dtype) -> Lane | Border:
        if link is Whole.SAME:
            return lane
        if isinstance(link, Regroup):
            return self._regrouped(lane, link)
        if not isinstance(link, Axes):
            raise Unlike("moves positions in a way that is not known")
        target, move = link.moves[lane.axis]
        moved: Lane | Border = lane
        if isinstance(move, Slide):
            is_cut_off = not (self.at(move.outputs).varies or move.window.transposed)
            moved = self._border(lane, move) if is_cut_off else self.slid(lane, move)
        elif isinstance(move, Resize):
            moved = self._resized(self.spanning(lane, move.size), move, dtype)
        elif move in (Plain.MIX, Plain.BLEND):
            raise Unlike(f"reads the whole of {self.name}")
        elif move is Plain.CAUSAL:
            raise Unlike(f"reads all of {self.name} up to each position")
        elif move is not Plain.KEEP and not self.keeps(move):
            raise Unlike("moves positions in a way that is not known")
        if isinstance(moved, Border):
            return moved
        assert target is not None
        return replace(moved, axis=target)

    def keeps(self, move: Any) -> bool:
        return isinstance(move, Broadcast) and self.at(move.size) == self.at(move.outputs)

    def _regrouped(self, lane: Lane, link: Regroup) -> Lane:
        axes = self.varying_axes(link.after)
        if len(axes) != 1:
            raise Unlike(f"lays {self.name} out over several axes")
        before, after = ([self.at(dim).tile for dim in dims] for dims in link)
        stride = lane.inner * math.prod(before[lane.axis + 1 :])
        new_stride = math.prod(after[axes[0] + 1 :])
        if not stride * new_stride:
            raise Unlike("has an empty result")
        common = math.gcd(stride, new_stride)
        if common != new_stride:  # blocks of positions become one, as in a window partition
            fine = replace(lane, inner=stride).finer(stride // common)
            block = new_stride // common
            length = Both(*(count // block for count in fine.length))
            lane = self.placed(axes[0], length, fine.scale / block)
            lane, stride = lane.within(-(-fine.low // block), fine.high // block), new_stride
            if fine.length.tile % block:
                raise Unlike(f"cuts {self.name} into blocks that straddle its ends")
        lane = replace(lane, axis=axes[0], inner=stride // new_stride)
        if after[lane.axis] % max(lane.length.tile * lane.inner, 1):
            raise Unlike(f"cuts {self.name} into a fixed number of parts")
        return lane

    def slid(self, lane: Lane, slide: Slide) -> Lane:
        lane, window, outputs = (
            self.spanning(lane, slide.size),
            slide.window,
            self.at(slide.outputs),
        )
        extent, stride, before = map(self.fixed, (window.extent, window.stride, window.before))
        if window.transposed:
            moved = self.placed(lane.axis, outputs, lane.scale * stride)
            low = (lane.low - 1) * stride - before + extent
            return moved.within(low, lane.high * stride - before)
        moved = self.placed(lane.axis, outputs, lane.scale / stride)
        after = (outputs.tile - 1) * stride + extent - before - lane.length.tile
        if slide.border == "circular" and max(before, after) > 0:
            self.wraps = True
            self.reads_ends(lane, max(after, 0), max(before, 0))
        elif slide.border != "constant":
            copied = [n + 1 if slide.border == "reflect" else 1 for n in (before, after)]
            self.reads_ends(lane, copied[0] * (before > 0), copied[1] * (after > 0))
        high = (lane.high + before - extent) // stride + 1
        return moved.within(-(-(lane.low + before) // stride), high)

    def _border(self, lane: Lane, slide: Slide) -> Border:
        """A fixed number of positions, which keep their distance from one end."""
        lane, window = self.spanning(lane, slide.size), slide.window
        span = self.fixed((slide.outputs - 1) * window.stride + window.extent)
        start = self.at(-window.before)
        if slide.border != "constant" or start.growth not in (0, lane.length.growth):
            raise Unlike(f"reads at a place that depends on {self.name}")
        if start.varies:
            self.reads_ends(lane, 0, lane.length.tile - start.tile)
        else:
            self.reads_ends(lane, start.tile + span, 0)
        return Border(at_end=start.varies)

    def _resized(self, lane: Lane, how: Resize, dtype: torch.dtype) -> Lane:
        outputs = self.at(how.outputs)
        if not outputs.varies:
            if outputs.tile == 1 and how.mode == "area":
                raise Unlike(f"reads the whole of {self.name}")
            raise Unlike(f"resizes {self.name} to a fixed size")
        factor = self._factor(how, lane.length, outputs)
        if factor == 1 and outputs == lane.length:
            return lane
        if how.align_corners:
            raise Unlike(f"has align_corners=True, which makes each weight depend on {self.name}")
        moved, half = self.placed(lane.axis, outputs, lane.scale * factor), Fraction(1, 2)
        if how.mode == "area":
            return moved.within(math.ceil(lane.low * factor), math.floor(lane.high * factor))
        if how.mode not in _RADII:
            shift = half if how.mode == "nearest-exact" else Fraction(0)
            for size in lane.length:
                _confirm_nearest(size, how._replace(scale=self.fixed(how.scale)), factor, dtype)
            low, high = (math.ceil(end * factor - shift) for end in (lane.low, lane.high))
            return moved.within(low, high)
        # Output j lies at (j + 1/2)/factor - 1/2, and reads what is less than `radius` away.
        radius = _RADII[how.mode] / (min(factor, Fraction(1)) if how.antialias else Fraction(1))
        low = math.ceil((lane.low - half + radius) * factor - half)
        return moved.within(low, math.floor((lane.high + half - radius) * factor - half) + 1)

    def _factor(self, how: Resize, size: Both, outputs: Both) -> Fraction:
        if how.scale is None:
            factor = Fraction(outputs.tile, size.tile)
            if factor != Fraction(outputs.whole, size.whole):
                raise Unlike(f"resizes by a factor that depends on {self.name}")
            return factor
        scale = self.fixed(how.scale)
        factor = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
        if float(factor) != scale:
            raise Unlike(f"resizes by {scale}, which gives no pattern that repeats")
        return factor


def _confirm_nearest(size: int, how: Resize, factor: Fraction, dtype: torch.dtype) -> None:
    """Torch finds the nearest position in floats, so it may pick a neighbour here and there."""
    count = math.floor(size * factor)
    if how.divides:  # exactly, if float32 holds the factor
        if factor.denominator.bit_count() == 1 and size * factor.numerator <= _EXACT_IN_FLOAT32:
            return
    elif max(size, count) <= _EXACT_IN_FLOAT32:
        if (factor.numerator * factor.denominator).bit_count() == 1:
            return
        dtype = torch.float64 if dtype is torch.float64 else torch.float32
        positions = torch.arange(size, dtype=dtype, device="cpu")[None, None]
        length, scale = (count, None) if how.scale is None else (None, float(how.scale))
        picked = F.interpolate(positions, length, scale, how.mode)[0, 0].long()
        doubled = 2 * torch.arange(len(picked), device="cpu") + (how.mode == "nearest-exact")
        if picked.equal(doubled * factor.denominator // (2 * factor.numerator)):
            return
    raise Unlike("finds the nearest position in floats, whose rounding does not repeat")
