"""How far sliding windows are from those that people write."""

from typing import NamedTuple

from torch import nn
from torch.nn.modules.conv import _ConvNd

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, eq, ne, negate
from sizesolver.commands.design import layers
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.ranking import count

_USUAL_KERNELS = (1, 3, 5, 7)


class _Window(NamedTuple):
    """Along one axis."""

    kernel: Dim
    stride: Dim
    padding: Dim
    dilation: Dim


def unusualness(family: Family) -> Dim:
    """Of the layers that have unknowns. The mirror image of an encoder's layer is never unusual."""
    windows = {
        path: _windows(layer, family.changes.get(path, {}))
        for path, layer in family.modules.items()
        if isinstance(layer, (_ConvNd, *layers.POOLS))
    }
    partners = _partners(family, windows)
    unmirrored: list[Truth] = []
    flawed: list[Truth] = []
    for path, own in windows.items():
        changed = family.changes.get(path, {}).keys() & set(layers.WINDOW)
        blamed = bool(changed) and family.is_to_blame(path)
        if partner := partners.get(path):
            pairs = zip(own, windows[partner], strict=False)
            mirrors = all_of(*[eq(*two) for pair in pairs for two in zip(*pair, strict=True)])
            unmirrored.append(all_of(any_of(blamed, family.is_to_blame(partner)), negate(mirrors)))
            blamed = all_of(blamed, negate(mirrors))
        flaws = [_flaws(window, "padding" in changed) for window in own] if changed else []
        flawed += [all_of(blamed, any_of(*by_axis)) for by_axis in zip(*flaws, strict=True)]
    return count(unmirrored) + 2 * count(flawed)


def _windows(layer: nn.Module, changes: layers.Settings) -> list[_Window]:
    settings = [layers.per_axis(layer, name, changes) for name in layers.WINDOW[:4]]
    return list(map(_Window, *settings))


def _flaws(window: _Window, chooses_padding: bool) -> list[Truth]:
    kernel, stride, padding, dilation = window
    extent = dilation * (kernel - 1) + 1
    tiles = any_of(eq(kernel, stride), all_of(eq(kernel, 2 * stride), at_least(stride, 2)))
    centred = any_of(eq(2 * padding, extent - 1), eq(2 * padding, extent - stride))
    return [
        negate(any_of(tiles, *[eq(kernel, usual) for usual in _USUAL_KERNELS])),
        all_of(negate(tiles), at_least(kernel, _USUAL_KERNELS[-1] + 1)),
        all_of(chooses_padding, negate(centred)),
        all_of(ne(padding, 0), negate(centred)),
        at_least(2 * padding, extent + 1),
    ]


def _partners(family: Family, windows: dict[str, list[_Window]]) -> dict[str, str]:
    """For each transposed convolution, the layer that it undoes, where they pair off."""
    ups = [path for path in windows if getattr(family.modules[path], "transposed", False)]
    before = list(windows)[: list(windows).index(ups[0])] if ups else []
    for is_paired in (_may_shrink, lambda _: True):
        downs = [path for path in before if is_paired(windows[path])]
        same_kind = [path for path in ups if is_paired(windows[path])]
        if downs and len(downs) == len(same_kind):
            return dict(zip(same_kind, reversed(downs), strict=True))
    return {}


def _may_shrink(windows: list[_Window]) -> bool:
    return any(window.stride != 1 for window in windows)
