"""ATen ops that are spelt otherwise than the torch function whose rule covers them.

Each function here takes the op's arguments in the order of its schema. It raises NoRule for a form
that it does not cover, which leaves that to the real kernel.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sizesolver.ir.claims import claiming, uphold
from sizesolver.ir.context import NoRule, assume


class Difference(NamedTuple):
    spelling: Callable[..., Any]
    reaches: Any  # the function that reports name it after; None for its own name
    gives: Collection[int] | None  # if not all of its results, then these


DIFFERENCES: dict[str, Difference] = {}  # by `name.overload`, or by name for all overloads

_REDUCTIONS = ("none", "mean", "sum")
_NORMALISATIONS = ("backward", "ortho", "forward")


def spelt(names: str, reaches: Any = None, gives: Collection[int] | None = None) -> Any:
    def register(spelling: Callable[..., Any]) -> Callable[..., Any]:
        DIFFERENCES.update(dict.fromkeys(names.split(), Difference(spelling, reaches, gives)))
        return spelling

    return register


def same_as(function: Callable[..., Any], names: str) -> None:
    """For ops that take what `function` takes, in its order."""
    spelt(names, function)(function)


same_as(Tensor.view, "_unsafe_view")
same_as(Tensor.item, "item _local_scalar_dense")
same_as(Tensor.clone, "lift_fresh_copy")
same_as(Tensor.detach, "lift_fresh")
same_as(Tensor.split, "split unsafe_split")
same_as(torch.grid_sampler, "grid_sampler_2d grid_sampler_3d")
same_as(torch.meshgrid, "meshgrid")
same_as(torch.istft, "istft")
same_as(F.pad, "pad")
same_as(torch.conj, "_conj")
same_as(F.glu, "glu")
same_as(F.unfold, "im2col")
same_as(F.fold, "col2im")
same_as(F.affine_grid, "affine_grid_generator")
same_as(F.adaptive_avg_pool2d, "adaptive_avg_pool2d _adaptive_avg_pool2d")
same_as(F.adaptive_avg_pool3d, "adaptive_avg_pool3d _adaptive_avg_pool3d")
same_as(F.adaptive_max_pool2d_with_indices, "adaptive_max_pool2d")
same_as(F.adaptive_max_pool3d_with_indices, "adaptive_max_pool3d")
same_as(F.max_pool2d_with_indices, "max_pool2d_with_indices")
same_as(F.max_pool3d_with_indices, "max_pool3d_with_indices")
same_as(Tensor.stride, "sym_stride")

spelt("sym_size size")(lambda x, dim=None: x.size(dim) if dim is not None else list(x.shape))
spelt("sym_numel")(lambda x: x.numel())
spelt("view_copy.default", Tensor.reshape)(
    lambda x, size: x.clone(memory_format=torch.contiguous_format).reshape(size)
)
spelt("alias", Tensor.__getitem__)(lambda x: x[...])
spelt("copy", Tensor.copy_)(lambda x, source, non_blocking: x.clone().copy_(source))
spelt("elu", F.elu)(lambda x, alpha, *scales: F.elu(x, alpha))
spelt("elu_", F.elu_)(lambda x, alpha, *scales: F.elu_(x, alpha))
spelt("norm.ScalarOpt_dim", torch.norm)(
    lambda x, p, *rest: torch.norm(x, 2 if p is None else p, *rest)
)
spelt("_softmax _safe_softmax", torch.softmax)(lambda x, dim, _: torch.softmax(x, dim))
spelt("_log_softmax", torch.log_softmax)(lambda x, dim, _: torch.log_softmax(x, dim))
spelt("einsum", torch.einsum)(lambda equation, tensors, path=None: torch.einsum(equation, *tensors))
spelt("tensordot", torch.tensordot)(lambda a, b, *dims: torch.tensordot(a, b, dims))
spelt("cdist _cdist_forward", torch.cdist)(lambda a, b, p, _: torch.cdist(a, b, p))
spelt("native_dropout", torch.dropout, {0})(
    lambda x, p, on: (torch.dropout(x, p, on is not False),)
)
spelt("broadcast_tensors", torch.broadcast_tensors)(lambda given: torch.broadcast_tensors(*given))
spelt("cartesian_prod", torch.cartesian_prod)(lambda given: torch.cartesian_prod(*given))
spelt("block_diag", torch.block_diag)(lambda given: torch.block_diag(*given))
for _name, _property in {"numpy_T": "T", "mT": "mT", "mH": "mH", "matrix_H": "H"}.items():
    same_as(getattr(Tensor, _property).__get__, _name)
for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    same_as(getattr(torch, _name), f"{_name}.default")


@spelt("_pdist_forward", torch.pdist)
def _pdist(x: Tensor, p: float) -> Tensor:
    uphold(x.is_contiguous(), "pdist", "the input must be contiguous")
    return torch.pdist(x, p)


# Casts and indexing


@spelt("_to_copy", Tensor.to)
def _to_copy(x: Tensor, **options: Any) -> Tensor:
    return _to_layout(x, **options | {"copy": True})


@spelt("to.dtype_layout", Tensor.to)
def _to_layout(x: Tensor, *, copy: bool = False, **options: Any) -> Tensor:
    if options.get("layout") not in (None, torch.strided):
        raise NoRule
    dtype, memory_format = options.get("dtype") or x.dtype, options.get("memory_format")
    return x.to(dtype, copy=copy, memory_format=memory_format or torch.preserve_format)


@spelt("to.dtype", Tensor.to)
def _to_dtype(x: Tensor, dtype: Any, non_blocking: bool, copy: bool, memory_format: Any) -> Tensor:
    return _to_layout(x, dtype=dtype, copy=copy, memory_format=memory_format)


spelt("to.device", Tensor.to)(lambda x, device, *rest: _to_dtype(x, *rest))
spelt("to.other", Tensor.to)(lambda x, other, *rest: _to_dtype(x, other.dtype, *rest))


@spelt("slice.Tensor", Tensor.__getitem__)
def _slice(x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    return x[(*[slice(None)] * range(x.dim())[dim], slice(start, end, step))]


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@spelt("index.Tensor _unsafe_index.Tensor", Tensor.__getitem__)
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    picked = x[_subscript(indices)]
    # Python takes an index without axes for an integer, and so makes a view.
    is_view = all(i is None or (not i.dim() and i.dtype is not torch.bool) for i in indices)
    return picked.clone() if is_view else picked


@spelt("index_put_", Tensor.index_put_)
def _index_put_(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool) -> Tensor:
    if all(index is not None for index in indices):
        return x.index_put_(tuple(indices), values, accumulate)
    if accumulate:
        raise NoRule
    x[_subscript(indices)] = values
    return x


@spelt("index_put _unsafe_index_put", Tensor.index_put_)
def _index_put(x: Tensor, *rest: Any) -> Tensor:
    return _index_put_(x.clone(), *rest)


@spelt("empty_permuted", torch.empty)
def _empty_permuted(size: Sequence[Any], order: Sequence[int], **options: Any) -> Tensor:
    stored = torch.empty([size[axis] for axis in order], **options)
    return stored.permute([order.index(axis) for axis in range(len(order))])


# Distinct values. A result that was not asked for is empty, except along an axis.


def _distinct(function: Any, x: Tensor, inverse: bool, counts: bool, dim: Any = None) -> Any:
    found = function(x, return_inverse=True, return_counts=True, dim=dim)
    pairs = zip(found, (True, inverse, counts), strict=True)
    return tuple(each if asked or dim is not None else each.new_empty(0) for each, asked in pairs)


spelt("_unique2", torch.unique)(lambda x, _, *asked: _distinct(torch.unique, x, *asked))
spelt("unique_dim", torch.unique)(lambda x, dim, *_: _distinct(torch.unique, x, True, True, dim))
spelt("unique_consecutive", torch.unique_consecutive)(partial(_distinct, torch.unique_consecutive))


# Norms, whose statistics few graphs use


@spelt("native_layer_norm", torch.layer_norm, {0})
def _layer_norm(*args: Any) -> tuple[Tensor]:
    return (torch.layer_norm(*args),)


@spelt("native_group_norm", torch.group_norm, {0})
def _group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> tuple[Tensor]:
    batch, channels, positions, groups, eps = settings
    for given, actual in ((batch, x.size(0)), (channels, x.size(1))):
        if given != actual:
            raise NoRule
    with claiming():
        fits = positions == math.prod(x.shape[2:])
    uphold(fits, "group_norm", "the input must have the number of positions that is stated")
    return (torch.group_norm(x, groups, weight, bias, eps),)


@spelt("native_batch_norm _native_batch_norm_legit.default", torch.batch_norm, {0})
def _batch_norm(x: Tensor, *args: Any) -> tuple[Tensor]:
    weight, bias, mean, variance, training, momentum, eps = args
    for size in x.shape if training else ():  # `torch.batch_norm` passes over an empty input
        with claiming():
            uphold(size >= 1, "batch_norm", "statistics need at least one element")
    return (torch.batch_norm(x, weight, bias, mean, variance, training, momentum, eps, False),)


@spelt("_native_batch_norm_legit_no_training _batch_norm_no_update", torch.batch_norm, {0})
def _batch_norm_in_eval(*args: Any) -> tuple[Tensor]:
    return _batch_norm(*args[:5], False, *args[5:])


@spelt("_native_batch_norm_legit.no_stats", torch.batch_norm, {0})
def _batch_norm_without_statistics(*args: Any) -> tuple[Tensor]:
    return _batch_norm(*args[:3], None, None, *args[3:])


@spelt("_native_batch_norm_legit_functional", torch.batch_norm, {0, 3, 4})
def _batch_norm_with_statistics(*args: Any) -> tuple[Any, ...]:
    return *_batch_norm(*args), None, None, args[3].clone(), args[4].clone()


# Padding and resizing


def _pad(mode: str, axes: int, x: Tensor, padding: Sequence[Any]) -> Tensor:
    if len(padding) != 2 * axes:
        raise NoRule
    return F.pad(x, padding, mode)


def _resize(options: dict[str, Any], has_factors: bool, x: Tensor, size: Any, *rest: Any) -> Tensor:
    """The overloads without `has_factors` take scales too, which change no size."""
    if "nearest" not in options["mode"]:
        options = options | {"align_corners": rest[0]}
    if not has_factors and any(scale is not None for scale in rest["align_corners" in options :]):
        return _resize_by_scales(x, size, rest["align_corners" in options :], options)
    return F.interpolate(x, size, rest[-1] if has_factors else None, **options)


def _resize_by_scales(x: Tensor, size: Any, scales: Any, options: dict[str, Any]) -> Tensor:
    """Scales do say which positions are read, so they have to be those that the sizes imply."""
    for old, new, scale in zip(x.shape[2:], size, scales, strict=True):
        if scale is not None and (scale % 1 or new != old * int(scale)):
            raise NoRule
    return F.interpolate(x, size, **options)


def _resizing(name: str, **options: Any) -> None:
    spelt(f"{name}.vec", F.interpolate)(partial(_resize, options, True))
    spelt(f"{name}.default", F.interpolate)(partial(_resize, options, False))


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    spelt(f"reflection_pad{_axes}d", F.pad)(partial(_pad, "reflect", _axes))
    spelt(f"replication_pad{_axes}d", F.pad)(partial(_pad, "replicate", _axes))
    _resizing(f"upsample_nearest{_axes}d", mode="nearest")
    _resizing(f"_upsample_nearest_exact{_axes}d", mode="nearest-exact")
    _resizing(f"upsample_{_linear}{_axes}d", mode=_linear)
_resizing("upsample_bicubic2d", mode="bicubic")
_resizing("_upsample_bilinear2d_aa", mode="bilinear", antialias=True)
_resizing("_upsample_bicubic2d_aa", mode="bicubic", antialias=True)


# Transforms


@spelt("stft.default", torch.stft)
def _stft(x: Tensor, *args: Any) -> Tensor:
    """Python has padded the signal already."""
    settings: Any = *args[:4], False, "reflect", *args[4:]
    return torch.stft(x, *settings)


same_as(torch.stft, "stft.center")


def _require_points(x: Tensor, axes: Sequence[int]) -> None:
    """Python refuses an empty axis, and the kernels of some releases do not."""
    for axis in axes:
        with claiming():
            uphold(x.size(axis) >= 1, "fft", "needs a point to transform", certain=False)


@spelt("_fft_r2c", torch.fft.rfftn)
def _real_fft(x: Tensor, dim: Any, normalisation: int, onesided: bool) -> Tensor:
    _require_points(x, dim)
    transform = torch.fft.rfftn if onesided else torch.fft.fftn
    return transform(x, dim=dim, norm=_NORMALISATIONS[normalisation])


@spelt("_fft_c2c", torch.fft.fftn)
def _complex_fft(x: Tensor, dim: Any, normalisation: int, forward: bool) -> Tensor:
    _require_points(x, dim)
    return torch.fft.fftn(x, dim=dim, norm=_NORMALISATIONS[normalisation])


@spelt("_fft_c2r", torch.fft.irfftn)
def _inverse_real_fft(x: Tensor, dim: Any, normalisation: int, last: Any) -> Tensor:
    _require_points(x, dim)
    if x.size(dim[-1]) != last // 2 + 1:
        raise NoRule
    return torch.fft.irfftn(x, [*map(x.size, dim[:-1]), last], dim)


# Losses, which take their reduction as a number


def _loss(function: Any, x: Tensor, target: Tensor, reduction: int, *_: Any) -> Tensor:
    return function(x, target, reduction=_REDUCTIONS[reduction])


def _class_loss(function: Any, x: Tensor, target: Tensor, *args: Any) -> Tensor:
    weight, reduction, ignored, *smoothing = args
    options = {"label_smoothing": smoothing[0]} if smoothing else {}
    how = _REDUCTIONS[reduction]
    return function(x, target, weight, reduction=how, ignore_index=ignored, **options)


@spelt("binary_cross_entropy_with_logits", F.binary_cross_entropy_with_logits)
def _logit_loss(x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int) -> Tensor:
    if x.shape != target.shape:  # Python refuses what the kernel may broadcast
        raise NoRule
    how = _REDUCTIONS[reduction]
    return F.binary_cross_entropy_with_logits(x, target, weight, reduction=how, pos_weight=positive)


for _loss_function in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss):
    spelt(_loss_function.__name__, _loss_function)(partial(_loss, _loss_function))
spelt("cross_entropy_loss", F.cross_entropy)(partial(_class_loss, F.cross_entropy))
spelt("nll_loss_nd", F.nll_loss)(partial(_class_loss, F.nll_loss))


# Assertions


@spelt("_assert_scalar")
def _assert_scalar(claim: Any, message: str) -> None:
    uphold(claim, "assert_scalar", message)


@spelt("sym_constrain_range")
def _constrain(number: Any, *, min: int | None = None, max: int | None = None) -> None:
    with claiming():
        claims = [min is None or number >= min, max is None or number <= max]
    for claim in claims:
        uphold(claim, "sym_constrain_range", f"the number must lie between {min} and {max}")


@spelt("sym_constrain_range_for_size")
def _constrain_size(number: Any, *, min: int | None = None, max: int | None = None) -> None:
    _constrain(number, min=min or 0, max=max)


@spelt("_assert_tensor_metadata")
def _assert_metadata(x: Tensor, size: Any, stride: Any, dtype: Any, **_: Any) -> None:
    if dtype not in (None, x.dtype) and dtype.is_floating_point and x.is_floating_point():
        assume("autocast gives the dtype that it gave at export")
    elif dtype not in (None, x.dtype):
        raise RuntimeError(f"Tensor dtype mismatch! Expected: {dtype}, Got: {x.dtype}")
    for stated, read in ((size, x.size), (stride, x.stride)):
        if stated is not None:
            uphold(tuple(stated) == tuple(read()), "assert_tensor_metadata", "the tensor differs")
