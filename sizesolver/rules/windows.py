"""The arithmetic of a sliding window along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sizesolver.rules.api import Dim, annotate, choose, ne, require, smaller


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
        return (size + (margin + self.overhang + self.stride)) // self.stride

    def require_valid(self) -> None:
        require(self.kernel >= 1, "the kernel size must be at least 1, got {}", self.kernel)
        require(self.stride >= 1, "the stride must be at least 1, got {}", self.stride)
        require(self.dilation >= 1, "the dilation must be at least 1, got {}", self.dilation)
        require(self.before >= 0, "the padding must not be negative, got {}", self.before)

    def require_fits(self, size: Dim, axis: int | None = None) -> None:
        """Require that a forward window has at least one position on an input of `size`."""
        extent, padding = self.extent, self.before + self.after
        padded = size + padding
        if padding == 0:
            reason = "the kernel spans {}, but the input has only {}"
        else:
            reason = "the kernel spans {}, but the padded input has only {}"
        require(padded >= extent - self.overhang, reason, extent, padded, axis=axis)


def slide(dims: Sequence[Dim], windows: Sequence[Window]) -> list[Dim]:
    """Move `windows` over the last axes of `dims`, and return the sizes that those axes get."""
    placed = dict(enumerate(windows, len(dims) - len(windows)))
    annotate(windows=placed)
    sizes = []
    for axis, window in placed.items():
        window.require_valid()
        if not window.transposed:
            window.require_fits(dims[axis], axis)
        sizes.append(window.output(dims[axis]))
    return sizes
