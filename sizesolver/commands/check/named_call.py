"""Which axes of concrete shapes are sizes that may change, and what they are called."""

import copy
import itertools
from dataclasses import dataclass, replace
from enum import Enum

import torch

from sizesolver.engine.engine import Engine
from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec, size_names
from sizesolver.sets.region import Point

_USUAL_NAMES = {1: "L", 2: "HW", 3: "DHW"}
_WORDS = {"L": "length", "H": "height", "W": "width", "D": "depth", "N": "leading axis"}


class Order(Enum):
    """Where the sizes lie in a shape that has no labels to say so."""

    CHANNELS_FIRST = "channels first"
    CHANNELS_LAST = "channels last"
    NO_CHANNELS = "a batch of pictures with no channel axis"
    LEADING = "the leading axis: a batch, or the steps of a time-major sequence"


@dataclass(eq=False)
class NamedCall:
    """The inputs `given`, as a `subject` with named sizes and the `point` that the names are at.

    Inputs whose sizes are all equal, such as an image and its mask, share their names. With
    `square`, so do the equal sizes within one input. With `verify`, torch confirms each verdict.
    """

    model: Subject
    given: tuple[InputSpec, ...]
    verify: bool
    order: Order = Order.CHANNELS_FIRST
    square: bool = False

    def __post_init__(self) -> None:
        self.values: dict[str, int] = {}
        self.words: dict[str, str] = {}
        self._shared: dict[tuple[int, ...], list[str]] = {}
        self.subject = copy.copy(self.model)
        self.subject.specs = tuple(map(self._named, itertools.count(), self.given))
        self.names = self.subject.names = size_names(self.subject.specs)
        self.engine = Engine(self.subject)
        self.point: Point = tuple(self.values[name] for name in self.names)

    @property
    def labelled(self) -> bool:
        return any(any(spec.labels[1:]) for spec in self.given)

    @property
    def rests_on_values(self) -> bool:
        """Whether the tensors that were given may decide what their shapes do not."""
        given = [torch.as_tensor(spec.data) for spec in self.given if spec.data is not None]
        return any(
            self.subject.data_checks
            or not tensor.is_floating_point()
            or tensor.layout is not torch.strided
            or not tensor.is_contiguous()
            for tensor in given
        )

    def specs_at(self, point: Point) -> tuple[InputSpec, ...]:
        values = dict(zip(self.names, point, strict=True))
        return tuple(
            replace(given, dims=tuple(values[d] if isinstance(d, str) else d for d in named.dims))
            for given, named in zip(self.given, self.subject.specs, strict=True)
        )

    def _named(self, index: int, spec: InputSpec) -> InputSpec:
        axes = self._open_axes(index, spec)
        sizes = tuple(int(spec.dims[axis]) for axis in axes)
        usual = "N" if self.order is Order.LEADING else _USUAL_NAMES.get(len(axes), "S" * len(axes))
        shared = self._shared.get(sizes)
        dims = list(spec.dims)
        names: list[str] = []
        for place, axis in enumerate(axes):
            label = spec.labels[axis]
            name = label or (shared[place] if shared else self._unused(usual[place]))
            if self.square and sizes[place] in sizes[:place]:
                name = names[sizes.index(sizes[place])]
            word = _WORDS.get(label, label) if label else _WORDS.get(usual[place], f"axis {axis}")
            self.values[name], dims[axis] = sizes[place], name
            self.words.setdefault(name, f"input {index + 1}'s {word}" if index else word)
            names.append(name)
        self._shared.setdefault(sizes, names)
        return replace(spec, dims=tuple(dims), labels=())

    def _open_axes(self, index: int, spec: InputSpec) -> tuple[int, ...]:
        """A file tells where its channels are, and which sizes are right as they are."""
        axes, model = self._axes(index, spec), self.model.model
        declared = model.declared_dims(spec) if isinstance(model, OnnxModel) else ()
        if len(declared) != len(spec.dims):
            return axes
        kinds = [type(dim) for dim in declared[1:]]
        is_channels_last = kinds[:1] + kinds[-1:] == [str, int] and (not index or len(kinds) > 2)
        if is_channels_last and self.order is Order.CHANNELS_FIRST and not any(spec.labels):
            axes = tuple(range(1, len(declared) - 1))
        open_axes = tuple(axis for axis in axes if declared[axis] != spec.dims[axis])
        return open_axes if index else open_axes or axes

    def _axes(self, index: int, spec: InputSpec) -> tuple[int, ...]:
        rank = len(spec.dims)
        if self._holds_ids(spec):
            return ()
        if self.order is Order.LEADING:
            return (0,)[:rank]
        if rank == 1 and index == 0:
            return (0,)
        if self.order is Order.CHANNELS_LAST and rank > 2 and not any(spec.labels[1:]):
            return tuple(range(1, rank - 1))
        if self.order is Order.NO_CHANNELS and rank == 3 and not any(spec.labels[1:]):
            return 1, 2
        return spec.spatial

    def _holds_ids(self, spec: InputSpec) -> bool:
        """Real ids beside an image, such as its tokens, are right at their own size alone."""
        given = [each.data for each in self.given if each.data is not None]
        has_image = any(data.is_floating_point() and data.dim() > 3 for data in given)
        return has_image and spec.data is not None and not spec.data.is_floating_point()

    def _unused(self, stem: str) -> str:
        taken = {*self.values, *(label for spec in self.given for label in spec.labels)}
        names = itertools.chain([stem], (f"{stem}{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in taken)
