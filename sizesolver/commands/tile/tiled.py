"""A wrapper that runs a model on an input of any size, one tile at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from sizesolver.commands.fit.axes import shapes_of
from sizesolver.commands.fit.fit import Fit, call_with, eagerly
from sizesolver.commands.fit.plans import Planner
from sizesolver.commands.tile.reading import is_read_only, read_tile, share_memory
from sizesolver.commands.tile.report import TilePlan
from sizesolver.commands.tile.stitching import stitched
from sizesolver.commands.tile.tiler import Limits, Tiler
from sizesolver.engine.progress import with_progress
from sizesolver.errors import InputError
from sizesolver.ir.structures import Place, parts_of
from sizesolver.ir.tensor import CPU


class Tiled(Fit):
    """Gives what `Fit` gives, while `model` sees only tiles.

    An input is a tensor or anything sliceable with a `shape`, such as a numpy memmap or a zarr
    array. Tiles go to the model's device, and outputs come back to the input's. The call takes
    `out=`: an array to write to, or one for each output. Gradients are kept only if an input asks.

    Args:
        model, shapes, kwargs: As for `Fit`. The names that it would pad are the ones cut.
        size: No call sees more than this along such an axis: one number, or one for each.
        memory: The peak of one call stays within this: bytes, or text such as `"2GB"`.
        batch: The tiles in one call, where samples are shown not to affect each other. By default
            small tiles are batched, unless `memory` is given.
        approximate: Where there is no exact plan, blend overlapping tiles rather than refuse.
        halo: The margin of a blended tile on each side. By default an eighth of it.
        verify: Hold each exact plan against torch on a small input.
        options: The other keywords of `Fit`, such as `mode`.
    """

    __module__ = "sizesolver"

    def __init__(
        self,
        model: Any,
        *shapes: object,
        kwargs: Mapping[str, object] | None = None,
        size: object = None,
        memory: object = None,
        batch: int | None = None,
        approximate: bool = False,
        halo: int | None = None,
        verify: bool = True,
        **options: Any,
    ) -> None:
        limits = Limits.read(size, memory, batch, halo)
        if halo is not None and not approximate:
            raise InputError("an exact plan derives its halo; halo= needs approximate=True")
        super().__init__(model, *shapes, kwargs=kwargs, **options)
        self.limits: tuple[Any, ...] = tuple(limits)  # plain, for pickles
        self.approximate, self.verify = approximate, verify
        self._tiler(self._stated_planner())

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._tilers: dict[tuple[Planner, torch.dtype | None], Tiler] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in super().__getstate__().items() if name != "_tilers"}

    @staticmethod
    def _is_tensor(value: Any) -> bool:
        return hasattr(value, "shape") and hasattr(value, "__getitem__")

    def _tiler(self, planner: Planner) -> Tiler:
        key = planner, next((w.dtype for w in self._weights() if w.is_floating_point()), None)
        if key not in self._tilers:
            limits, kept = Limits(*self.limits), self._planners.values()
            self._tilers = {old: tiler for old, tiler in self._tilers.items() if old[0] in kept}
            self._tilers[key] = Tiler(planner, limits, verify=self.verify, crops=self.crop)
        return self._tilers[key]

    def _weights(self) -> Iterator[Tensor]:
        return (t for part in self._parts for t in (*part.parameters(False), *part.buffers(False)))

    def plan(self, *args: Any, **kwargs: Any) -> TilePlan:
        """The plan for a call with these arguments. Only the inputs' shapes are read."""
        return self._tile_plan(*self._inputs(args, kwargs))[0]

    def _tile_plan(
        self, inputs: list[Any], arguments: dict[Any, Any], places: list[Place]
    ) -> tuple[TilePlan, Tiler]:
        shapes = shapes_of(inputs)
        tiler = self._tiler(self._planner_for(shapes, arguments, places))
        return tiler.plan(shapes), tiler

    def forward(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        inputs, arguments, places = self._inputs(args, kwargs)
        plan, tiler = eagerly(self._tile_plan, inputs, arguments, places)
        if not plan.exact and (plan.tiling is None or not self.approximate):
            way = "pass approximate=True to blend overlapping ones"
            way = way if plan.tiling else f"nor can tiles be blended: {plan.unblendable}"
            way = f'pass where="{plan.remedy}" to pad further' if plan.remedy else way
            raise InputError(f"there are no exact tiles: {plan.obstacle}; {way}")
        tensors = [given for given in inputs if isinstance(given, Tensor)]
        home = tensors[0].device if tensors else CPU
        device = next((weight.device for weight in self._weights()), home)

        def read(number: int, ranges: list[list[range]]) -> Any:
            source, dtype = inputs[number], tiler.dtypes[number]
            tile = read_tile(source, ranges, self.mode, self.values[number])
            if isinstance(tile, int):
                return tile
            return tile.to(device) if isinstance(source, Tensor) else tile.to(device, dtype)

        with torch.set_grad_enabled(
            torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        ):
            return stitched(
                plan.tiling,
                read,
                partial(call_with, self.model, arguments, places),
                device=home,
                targets=None if out is None else _targets(out, plan, inputs),
                watched=partial(with_progress, description="tiles"),
            )

    def extra_repr(self) -> str:
        size, memory = self.limits[:2]
        limits = [f"size={size}"] * bool(size) + [f"memory={memory}"] * bool(memory)
        return ", ".join([super().extra_repr(), *limits])


def _targets(out: Any, plan: TilePlan, inputs: list[Any]) -> dict[Any, Any]:
    """By position, or by the name of an output."""
    targets = {0: out} if hasattr(out, "shape") else parts_of(out) or {}
    shapes = tuple(tuple(getattr(target, "shape", ())) for target in targets.values())
    if sorted(shapes) != sorted(plan.outputs or ()):
        wanted, got = (
            " and ".join(str(list(s)) for s in each) for each in (plan.outputs or (), shapes)
        )
        raise InputError(
            f"out takes an array for each output, of shape {wanted}; got {got or out!r}"
        )
    if any(one is other for one, other in combinations(targets.values(), 2)):
        raise InputError("out needs an array of its own for each output")
    for target in targets.values():
        if any(share_memory(target, given) for given in inputs):
            raise InputError(
                "out shares memory with an input, which later tiles still have to read"
            )
        if is_read_only(target):
            raise InputError("out is read-only")
    return targets
