"""Tensors that have a shape, a dtype and a memory layout, but no data."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.rounded import Rounded
from sizesolver.ir import context
from sizesolver.ir.moves import Passage
from sizesolver.ir.records import Step

CPU = torch.device("cpu")
_SCALARS = {int, float, bool, str, type(None)}


class Layout(NamedTuple):
    """How a tensor that may not be contiguous lies in memory. Contiguous is `None` instead."""

    order: tuple[int, ...]  # the axes, outermost first
    strides: tuple[Dim, ...] | None = None  # per axis; None when packed densely in that order


UNKNOWN_LAYOUT = Layout(())


class Span(NamedTuple):
    """Bounds on the elements of a tensor of whole numbers, such as an index built by `arange`."""

    low: Dim
    high: Dim
    attained: bool = True  # a non-empty tensor really holds both bounds
    steps: tuple[int, ...] | None = None  # per axis, where neighbours always differ by that much
    cells: Cells | None = None
    # Per axis: 1 if `low` lies at its start and `high` at its end; -1 the reverse; 0 all along.
    rises: tuple[int, ...] | None = None


class FloatSpan(NamedTuple):
    """Bounds on the elements of a tensor of floats that need not be whole, and are not NaN."""

    low: Rounded
    high: Rounded
    attained: bool = True
    cells: Cells | None = None


Values = Span | FloatSpan


class Cells(NamedTuple):
    """Bounds on each part of a tensor. In a small one, each element is a part."""

    cuts: tuple[tuple[Dim, ...], ...]  # per axis, the lengths of its runs; () if it has only one
    parts: tuple[Values, ...]  # row by row


class Origin(NamedTuple):
    """What a tensor's elements depend on, and what they come to when the inputs are masks."""

    grows: bool  # a size may decide them: they are more than data moved about or shifted
    at_zeros: Span | None = None  # bounds when the inputs are all zeros
    at_ones: Span | None = None
    full: int | None = None  # which of the two leaves nothing masked out, so that counts grow
    from_floats: bool = False  # an input of floats is involved, which is seldom a mask
    supposed: int = 0  # 1 if `at_zeros` takes a threshold as passed; 2 once other data has met that
    at_extremes: tuple[Span | None, ...] = (None, None)  # the inputs all very low; all very high
    tested: bool = False  # they are made of a comparison's outcomes, which may never vary

    def bounds_at(self, fill: int | None) -> Span | None:
        """`fill` is 0, 1 or one of `EXTREMES`."""
        return None if fill is None else (self.at_zeros, self.at_ones, *self.at_extremes)[fill]


EXTREMES = (2, 3)
DATA, UNKNOWN_ORIGIN = Origin(grows=False), Origin(grows=True)


class ShapeTensor(torch.Tensor):
    """What the model's `forward` gets in place of a tensor."""

    dims: tuple[Dim, ...]
    kind: torch.dtype
    memory: Layout | None = None
    exact_layout: Callable[[], Layout | None] | None = None  # where `memory` is for large sizes
    _known: Values | None = None
    frozen: ShapeTensor | None = None  # a copy that no write reaches, for formulas to refer to
    formula: Any = None  # how such a copy was computed
    window_on: tuple[ShapeTensor, Callable[..., Values | None]] | None = None  # see `overwrite`
    cut_from: tuple[torch.Tensor, Any, Any] | None = None  # the arguments of its `window`
    elements_of: torch.Tensor | None = None  # it shows just those, unless they had to be copied
    real_base: torch.Tensor | None = None  # the real tensor in whose memory it lies
    aliases: list[ShapeTensor] | None = None  # the tensors that share its memory
    expanded: bool = False  # some of its elements may share their memory
    reinterprets: bool = False  # it reads the same bits as another dtype
    conjugated: bool = False  # it is a view that only a flag makes the conjugate
    from_data: bool = True  # its elements depend on the input or the weights, not on sizes alone
    origin: Origin | None = None  # None for an input that no op has read yet
    draw: Callable[[], Any] | None = None  # gives its one element, if that is random
    selected: Dim | None = None  # how many of its elements are not 0, once an op has asked
    is_python_number: bool = False  # it stands for what `item` gives, or a result of that
    writes: int = 0  # to it, or to the tensors that share its memory
    step: Step | None = None  # what made it, when steps are recorded
    passages: Sequence[Passage] = ()  # as its rule has stated them, until the step takes them

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            # What Variable(x) and torch.Tensor(x) come to.
            copy = shape_only(args[0])
            copy.known, copy.from_data, copy.step = args[0].known, args[0].from_data, args[0].step
            copy.origin = args[0].origin
            return share_memory(copy, args[0])
        # TorchScript and C++ extensions get here without passing the tracing mode.
        raise context.current().in_compiled_code()

    @property
    def known(self) -> Values | None:
        """What is known of its elements."""
        return self._known

    @known.setter
    def known(self, values: Values | None) -> None:
        self._known, self.frozen = values, None

    @property
    def span(self) -> Span | None:
        """The same, if they are whole numbers."""
        return None if type(self._known) is FloatSpan else self._known  # type: ignore[return-value]

    @span.setter
    def span(self, values: Span | None) -> None:
        self.known = values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Tensor

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        is_plain = {*map(type, self.dims)} <= {int, bool}
        return torch.Size(self.dims) if is_plain else context.current().shown(self.dims)  # type: ignore[arg-type]

    def size(self, dim: int | None = None) -> Any:  # type: ignore[override]
        if dim is None:
            return self.shape
        if type(dim) is not int and not _is_axis(dim):
            raise TypeError(f"size(): argument 'dim' must be int, not {type(dim).__name__}")
        return _shown(self.dims[dim])

    def dim(self) -> int:
        return len(self.dims)

    def numel(self) -> Any:
        return _shown(product(self.dims))

    @property
    def nbytes(self) -> Any:  # type: ignore[override]
        return self.numel() * self.kind.itemsize

    ndimension, nelement = dim, numel
    ndim = property(dim)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.kind

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return CPU

    def is_floating_point(self) -> bool:
        return self.kind.is_floating_point

    def is_complex(self) -> bool:
        return self.kind.is_complex

    def __len__(self) -> Any:
        if not self.dims:
            raise TypeError("len() of a 0-d tensor")
        return self.size(0)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return context.current().rows_of(self)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        run, outline = context.active.get(), f"tensor(size={list(self.dims)})"
        return outline if run is None else run.printed(outline)  # type: ignore[no-any-return]

    def __format__(self, format_spec: str) -> str:
        if format_spec and self.dims:
            raise TypeError("unsupported format string passed to Tensor.__format__")
        format(0j if self.is_complex() else 0.0 if self.is_floating_point() else 0, format_spec)
        return repr(self)

    def __round__(self, digits: int | None = None) -> torch.Tensor:
        if digits is None or not self.is_python_number:
            raise TypeError("type Tensor doesn't define __round__ method")
        return self * 1

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    __hash__ = object.__hash__


# The attributes that a real tensor lacks.
BOOKKEEPING = frozenset({*vars(ShapeTensor), *ShapeTensor.__annotations__} - {*dir(torch.Tensor)})


def _is_axis(value: Any) -> bool:
    """Torch takes less as an axis than a tuple takes as an index."""
    if isinstance(value, torch.Tensor):
        return not value.dim() and value.dtype is not torch.bool
    return isinstance(value, Integral) and not isinstance(value, bool)


def _shown(size: Dim) -> Any:
    return size if isinstance(size, int) else context.current().shown(size)


def new_tensor(
    dims: Sequence[Dim],
    dtype: torch.dtype,
    layout: Layout | None = None,
    values: Values | None = None,
) -> ShapeTensor:
    # `isinstance(x, torch.LongTensor)` sees only this, as does torch's search for a number.
    tensor = torch.Tensor._make_wrapper_subclass(ShapeTensor, (0,) if dims else (), dtype=dtype)
    tensor.dims = tuple(dims)
    tensor.kind = dtype
    if layout is not None:
        tensor.memory = layout
    if values is not None:
        tensor.known = values
    return tensor


def refit(tensor: ShapeTensor) -> None:
    """Let torch's C code see a dtype or a rank that has changed since `new_tensor`."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if not tensor.requires_grad or tensor.kind.is_floating_point:
            tensor.data = new_tensor(tensor.dims, tensor.kind)


def shape(tensor: torch.Tensor) -> tuple[Dim, ...]:
    """The sizes of a shape-only or a real tensor."""
    return tensor.dims if type(tensor) is ShapeTensor else tuple(tensor.shape)


def layout(tensor: torch.Tensor) -> Layout | None:
    """The layout of a shape-only or a real tensor."""
    if type(tensor) is ShapeTensor:
        return tensor.memory
    if tensor.is_contiguous():
        return None
    strides = tensor.stride()
    return Layout(tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis])), strides)


def span(tensor: torch.Tensor) -> Span | None:
    """Bounds on an integer tensor's elements, where they are known."""
    if type(tensor) is ShapeTensor:
        return tensor.span
    if tensor.is_floating_point() or tensor.is_complex() or tensor.is_meta or not tensor.numel():
        return None
    if context.current().is_stale(tensor):
        return None
    return Span(int(tensor.min()), int(tensor.max()))


def storage_key(tensor: torch.Tensor) -> int:
    """The same for real tensors that share their memory."""
    return torch._C._storage_id(tensor) if torch._C._has_storage(tensor) else id(tensor)  # type: ignore[attr-defined]


def share_memory(view: ShapeTensor, base: torch.Tensor) -> ShapeTensor:
    """Note that writing to either tensor changes the other's elements."""
    if isinstance(base, ShapeTensor):
        view.aliases = base.aliases = base.aliases or [base]
        view.aliases.append(view)
    view.real_base = getattr(base, "real_base", base)
    return view


def possible_base(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor in whose memory it lies at the sizes where `contiguous` copies nothing."""
    if type(tensor) is not ShapeTensor:
        return tensor
    if tensor.real_base is not None:
        return tensor.real_base
    first = tensor.aliases[0] if tensor.aliases else tensor
    return first if first.elements_of is None else possible_base(first.elements_of)


def shape_only(tensor: torch.Tensor) -> ShapeTensor:
    made = new_tensor(shape(tensor), tensor.dtype, layout(tensor))
    made.origin = UNKNOWN_ORIGIN
    return made


def origin(tensor: torch.Tensor) -> Origin:
    return (tensor.origin or UNKNOWN_ORIGIN) if type(tensor) is ShapeTensor else DATA


def only_value(tensor: torch.Tensor) -> Dim | None:
    """What all elements equal, if sizes decide it. A count is taken over a mask of all ones."""
    values, source = span(tensor), origin(tensor)
    if (values is None or values.low != values.high) and source.full and not source.from_floats:
        values = source.at_ones
    return values.low if values is not None and values.low == values.high else None


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in a result, in order: within tuples, lists, dicts and dataclasses."""
    if isinstance(value, torch.Tensor):
        return [value]
    if type(value) in (tuple, list):
        pass  # the usual case, ahead of the slower tests
    elif type(value) is dict or isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif not isinstance(value, tuple | list):
        return []
    found = []
    for item in value:
        if type(item) not in _SCALARS:
            found += [item] if isinstance(item, torch.Tensor) else tensors_in(item)
    return found
