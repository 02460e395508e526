"""Holding a proof against torch: a small input, run whole and in tiles."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sizesolver.commands.fit.fit import call_with
from sizesolver.commands.tile.exact import NoExactTiles, Proof
from sizesolver.commands.tile.layout import AxisLayout, Tiling
from sizesolver.commands.tile.reading import read_tile
from sizesolver.commands.tile.sizes import ByName, Candidates
from sizesolver.commands.tile.stitching import stitched
from sizesolver.engine.engine import Engine
from sizesolver.frontends.python.real_run import run_model
from sizesolver.ir.call import InputSpec
from sizesolver.ir.structures import value_at
from sizesolver.ir.tensor import CPU, tensors_in

_MOST_FLIPS = 0.01  # the share of values that rounding may tip over, as in an argmax


class _Seam(Exception):
    pass


def confirmed(
    proof: Proof, layouts: Sequence[AxisLayout], tile: ByName, names: Sequence[str]
) -> bool:
    """False if the budget did not allow it. Raises NoExactTiles if torch disagrees."""
    subject = proof.engine.subject
    deadline = time.monotonic() + subject.budget.seconds
    for layout in layouts:
        sizes = proof.smallest(tile, [name for name in names if name != layout.name])
        candidates = Candidates(proof.path.region, layout.name, sizes, layout.shifts.period)
        small = replace(layout, size=proof.least(layout, sizes))
        length = next(candidates.up_from(small.size + 1), None)
        if length is None or length > small.size + 4 * small.step:
            return False
        sizes[layout.name] = length
        padded = tuple(spec.at(sizes) for spec in subject.specs)
        outputs, of_a_tile = (
            tuple(proof.shapes_at({**sizes, layout.name: n})) for n in (length, small.size)
        )
        tiling = Tiling((replace(small, length=length),), padded, outputs, of_a_tile)
        trial = Engine.of(
            _BothWays(subject.model, subject.specs, tiling), subject.specs, budget=subject.budget
        )
        run = run_model(trial.subject, [sizes[name] for name in trial.names], deadline=deadline)
        if isinstance(run.error, _Seam):
            raise NoExactTiles(f"in {subject.judge}, tiles differ from the whole")
        if run.skipped or run.error:
            return False
    return True


def confirm_stateless(proof: Proof, tile: ByName, names: Sequence[str]) -> None:
    """A trace sees one call, so it takes two real ones to show that the first leaves no mark."""
    subject, sizes = proof.engine.subject, proof.smallest(tile, names)
    trial = Engine.of(_Twice(subject.model, subject.specs), subject.specs, budget=subject.budget)
    deadline = time.monotonic() + subject.budget.seconds
    run = run_model(trial.subject, [sizes[name] for name in trial.names], deadline=deadline)
    if isinstance(run.error, _Seam):
        cause = "draws random numbers" if run.drew else "may keep state between calls"
        raise NoExactTiles(f"two calls with one input differ; the model {cause}")


class _Twice(nn.Module):
    def __init__(self, model: Any, specs: Sequence[InputSpec]) -> None:
        super().__init__()
        self.model, self.specs, self.training = model, specs, False

    def forward(self, *args: Any, **kwargs: Any) -> None:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        places = [spec.place for spec in self.specs]
        inputs = [value_at(place, arguments) for place in places]

        def outputs() -> list[Tensor]:
            copies = [each.clone() if isinstance(each, Tensor) else each for each in inputs]
            result = call_with(self.model, arguments, places, copies)
            return [tensor.clone() for tensor in tensors_in(result)]

        for first, second in zip(outputs(), outputs(), strict=False):
            if first.shape != second.shape or _differ(first, second, digits=0.75):
                raise _Seam


class _BothWays(nn.Module):
    def __init__(self, model: Any, specs: Sequence[InputSpec], tiling: Tiling) -> None:
        super().__init__()
        self.model, self.specs, self.tiling, self.training = model, specs, tiling, False

    def forward(self, *args: Any, **kwargs: Any) -> None:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        inputs = [value_at(spec.place, arguments) for spec in self.specs]

        def read(number: int, ranges: list[list[range]]) -> Any:
            return read_tile(inputs[number], ranges, "constant", 0)

        call = partial(call_with, self.model, arguments, [spec.place for spec in self.specs])
        uncut = replace(self.tiling, axes=(), tile_outputs=self.tiling.outputs)
        whole = stitched(uncut, read, call, device=CPU)
        tiled = stitched(self.tiling, read, call, device=CPU)
        if any(map(_differ, tensors_in(whole), tensors_in(tiled))):
            raise _Seam


def _differ(whole: Tensor, tiled: Tensor, digits: float = 0.5) -> bool:
    """By more than the last `1 - digits` of the dtype's digits."""
    tolerance = 0.0
    if whole.numel() and (whole.is_floating_point() or whole.is_complex()):
        largest = float(whole.detach().abs().nan_to_num(0, 0).max())
        tolerance = largest * torch.finfo(whole.dtype).eps ** digits
    close = torch.isclose(tiled, whole, 0, tolerance, equal_nan=True)
    return bool((~close).sum() > _MOST_FLIPS * close.numel())
