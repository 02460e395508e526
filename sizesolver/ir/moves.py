"""What one op does to the positions along one axis, and how it links an operand to its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from sizesolver.algebra.expr import Dim, memoised
from sizesolver.algebra.logic import Truth, ne
from sizesolver.ir.context import choose, require, smaller


class Window(NamedTuple):
    """How a convolution, a pool, `unfold` or `fold` moves along one axis.

    A transposed window runs the other way: each input position spreads over `extent` outputs, and
    the padding is cut off the output.
    """

    kernel: Dim
    stride: Dim = 1
    dilation: Dim = 1
    before: Dim = 0
    after: Dim = 0
    ceil_mode: Dim = False  # 0 or 1 where it is an unknown
    transposed: bool = False
    output_padding: Dim = 0

    @property
    def extent(self) -> Dim:
        """The distance from the kernel's first tap to its last, both included."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> Dim:
        """How far the last window may reach past the padding."""
        if self.ceil_mode == 0:
            return 0
        # Rounding up adds stride - 1, but no window may start in the padding after the input.
        return choose(ne(self.ceil_mode, 0), smaller(self.stride, self.extent - self.after) - 1, 0)

    def output(self, size: Dim) -> Dim:
        """The output size for an input of `size`."""
        margin = self.before + self.after - self.extent
        if self.transposed:
            return (size - 1) * self.stride + (self.output_padding - margin)
        return _stepped(size, margin + self.overhang + self.stride, self.stride)

    def require_valid(self) -> None:
        require(self.kernel >= 1, "the kernel size must be at least 1, got {}", self.kernel)
        require(self.stride >= 1, "the stride must be at least 1, got {}", self.stride)
        require(self.dilation >= 1, "the dilation must be at least 1, got {}", self.dilation)
        require(self.before >= 0, "the padding must not be negative, got {}", self.before)

    def require_fits(self, size: Dim, axis: int | None = None) -> None:
        """Require that a forward window has at least one position on an input of `size`."""
        extent, padding = self.extent, self.before + self.after
        padded, fits = _padded(size, padding, extent - self.overhang)
        if padding == 0:
            reason = "the kernel spans {}, but the input has only {}"
        else:
            reason = "the kernel spans {}, but the padded input has only {}"
        require(fits, reason, extent, padded, axis=axis)


@memoised
def _stepped(size: Dim, added: Dim, stride: Dim) -> Dim:
    return (size + added) // stride


@memoised
def _padded(size: Dim, padding: Dim, needed: Dim) -> tuple[Dim, Truth]:
    return size + padding, size + padding >= needed


class Plain(Enum):
    KEEP = "each position stays where it is"
    MIX = "every output position reads every input position"
    BLEND = "the same, but each position stays where it is, as in a norm"
    CAUSAL = "every output position reads the input positions up to its own"
    SPREAD = "the axis has one position, which every output position reads"
    SHUFFLE = "every position reaches the output, at places that are not followed"
    PICK = "some positions reach the output, at places that are not followed"


class Slide(NamedTuple):
    """A window. Slices and padding are windows of one tap; `border` is a mode of `F.pad`."""

    window: Window
    size: Dim
    outputs: Dim  # how many positions it gives
    border: str = "constant"

    @property
    def rolls(self) -> bool:
        """Whether what leaves at one end comes in at the other, as in `roll`."""
        return self.border == "circular" and self.window.before + self.window.after == 0


class Taps(NamedTuple):
    """For each output position, the input positions that it reads."""

    taps: tuple[tuple[int, ...], ...]
    size: int


class Broadcast(NamedTuple):
    """KEEP where `size` is `outputs`, and SPREAD at the sizes where it is 1 instead."""

    size: Dim
    outputs: Dim


class Resize(NamedTuple):
    """The arguments of `F.interpolate` for one axis. Adaptive pooling is the mode "area"."""

    size: Dim
    outputs: Dim
    mode: str = "area"
    scale: Any = None  # where torch takes its coordinates from the factor, not from the sizes
    align_corners: bool | None = None
    antialias: bool = False
    divides: bool = False  # the nearest position comes of a division, which rounds unlike torch


class Spectrum(NamedTuple):
    """A Fourier transform of `length` positions, or the way back."""

    length: Dim
    inverse: bool


Move: TypeAlias = Plain | Slide | Taps | Broadcast | Resize | Spectrum


class TapList(NamedTuple):
    """The window on the input's `axis` gives each tap an index of its own, as in `unfold`.

    Tap i lies at `(any*kernel + i)*inner + any` on the axis `holder`: of the result or, if the
    window is transposed, of the input.
    """

    axis: int
    holder: int
    inner: Dim = 1


class Axes(NamedTuple):
    """For each input axis, the output axis that it becomes (None if it ends) and how.

    Along the output axes in `uneven`, only some positions read a given input element.
    """

    moves: tuple[tuple[int | None, Move], ...]
    uneven: frozenset[int] = frozenset()
    taps: tuple[TapList, ...] = ()


class Regroup(NamedTuple):
    """A reshape."""

    before: tuple[Dim, ...]
    after: tuple[Dim, ...]


class Whole(Enum):
    SAME = "each element stays where it is"
    OPAQUE = "nothing is known"


Link: TypeAlias = Axes | Regroup | Whole


class Passage(NamedTuple):
    """The way of one operand's positions into a result, as a rule states it."""

    operand: Tensor
    chain: tuple[Link, ...]  # applied in turn; empty where only the shape or the dtype is read
    exact: bool = True  # False: it tells the order of positions, but not all that each one reads
    windows: Mapping[int, Window] | None = None


def broadcast_link(dims: Sequence[Dim], result: Sequence[Dim]) -> Link:
    axes = enumerate(dims, len(result) - len(dims))
    return (
        Whole.SAME if dims == result else Axes(tuple((a, Broadcast(n, result[a])) for a, n in axes))
    )
