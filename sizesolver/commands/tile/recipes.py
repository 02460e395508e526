"""A plan in the terms of other tools: MONAI's sliding window, and a bioimage.io description."""

import math
from functools import reduce
from typing import Any

import torch

from sizesolver.commands.tile.plan import Axis, PlanFacts
from sizesolver.errors import InputError

# MONAI averages, and the input's own borders lie in halos too: so they weigh little, not nothing.
_HALO_WEIGHT = 1e-10


def why_not_monai(plan: PlanFacts) -> str | None:
    layouts = [axis.layout for axis in plan.axes if axis.layout]
    rank = len(plan.shapes[0])
    spatial = tuple(range(2, rank))
    if not plan.exact or not layouts:
        return "the plan is not exact" if layouts or not plan.exact else "one tile is enough"
    if (
        len(plan.shapes) > 1
        or plan.answer.inputs[0].spatial != spatial
        or len(plan.axes) != rank - 2
    ):
        return "it takes one input, and cuts all axes after the channels"
    if any(layout.shifts.wraps for layout in layouts):
        return "the model wraps around"
    for layout in layouts:
        own = layout.shifts.inputs[0]
        if not own or any(not o or o.extra or o.axis != own.axis for o in layout.shifts.outputs):
            return "an output is not a scaled copy of the input"
        if len({out.scale for out in layout.shifts.outputs if out}) > 1:
            return "the outputs differ in scale"
    if any(axis.step < max(axis.halo) for axis in plan.axes):
        return "the halo is wider than the step"
    if not all(map(_monai_step, plan.axes)):
        return "at this size its last two windows would overlap in their halos"
    if not all(map(_is_placed_exactly, plan.axes)):
        return "it scales positions in floats, and would misplace a window"
    return None


def _monai_step(axis: Axis) -> int | None:
    """The last window is moved back. Its far halo is right, and must not meet another's."""
    steps = range(axis.step, max(*axis.halo, 1) - 1, -axis.alignment)
    return next((n for n in steps if not 0 < (axis.length - axis.size) % n < axis.halo[1]), None)


def _is_placed_exactly(axis: Axis) -> bool:
    if axis.layout is None:
        return True
    own, out = axis.layout.shifts.inputs[0], axis.layout.shifts.outputs[0]
    assert own is not None
    assert out is not None
    scale, last = out.scale / own.scale, axis.length - axis.size
    if scale.denominator.bit_count() == 1:
        return True
    starts = [*range(0, last, _monai_step(axis) or axis.step), last]
    ends = (end for start in starts for end in (start, start + axis.size))
    return all(int(end * float(scale)) == end * scale for end in ends)


def monai_overlap(axis: Axis) -> float:
    """The shortest decimal from which MONAI gets its step."""
    step = _monai_step(axis) or axis.step
    share = 1 - (step + 0.5) / axis.size
    roundings = (round(share, digits) for digits in range(1, 17))
    return next((r for r in roundings if r >= 0 and int(axis.size * (1 - r)) == step), 0.0)


def monai(plan: PlanFacts) -> dict[str, Any]:
    """Keywords that make MONAI's `sliding_window_inference` exact, at the padded size only."""
    if why := why_not_monai(plan):
        raise InputError(f"MONAI's sliding window cannot follow this plan: {why}")

    def line(place: int, axis: Axis) -> torch.Tensor:
        weights = torch.full([axis.size], _HALO_WEIGHT)
        weights[axis.halo[0] : axis.size - axis.halo[1]] = 1
        return weights.view(-1, *[1] * (len(plan.axes) - place - 1))

    return {
        "roi_size": plan.size,
        "overlap": tuple(map(monai_overlap, plan.axes)),
        "roi_weight_map": reduce(torch.mul, map(line, range(len(plan.axes)), plan.axes)),
    }


def bioimageio(plan: PlanFacts) -> dict[str, dict[str, Any]]:
    """By axis: the input's `size` and the first output's `halo`. Empty where it cannot say."""
    found = {}
    for axis in plan.axes if plan.exact else ():
        shifts = axis.layout and axis.layout.shifts
        if not shifts or shifts.wraps or not axis.least or not (output := shifts.outputs[0]):
            continue
        # Its halo is the same at both ends, and its tiles advance by what is left.
        stride, length = int(shifts.period * output.scale), output.at(axis.layout.size)  # type: ignore[union-attr]
        needed = max(output.lead, output.trail)
        halos = (h for h in range(needed, needed + stride) if (length - 2 * h) % stride == 0)
        if (halo := next(halos, None)) is not None:
            lacking = 2 * halo + stride - length
            least = max(axis.least, axis.size + math.ceil(lacking / stride) * axis.alignment)
            found[axis.name] = {"size": {"min": least, "step": axis.alignment}, "halo": halo}
    return found
