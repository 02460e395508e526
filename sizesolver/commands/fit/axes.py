"""Which axes of the inputs may be padded, and reading their sizes off real tensors."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sizesolver.errors import InputError
from sizesolver.ir.call import Formula, InputSpec, size_names, spatial_names
from sizesolver.spelling import did_you_mean, quoted

Specs = tuple[InputSpec, ...]
Shapes = tuple[tuple[int, ...], ...]

_AGAIN = "'"  # no name that a user can write has it


def names_to_pad(specs: Specs, chosen: str | Iterable[str] | None) -> tuple[str, ...]:
    known = size_names(specs)
    names = re.findall(r"[^\s,]+", chosen) if isinstance(chosen, str) else chosen
    if not isinstance(names, Iterable | None):
        raise InputError(f"pad takes size names, such as 'H,W', not {chosen!r}")
    names = spatial_names(specs) if names is None else tuple(names)
    for name in names:
        if name not in known:
            hint = did_you_mean(str(name), known)
            raise InputError(f"pad: no axis is named {quoted(name)}{hint}")
    if not names:
        raise InputError(
            f"the shape {specs[0]} names no spatial axis to pad; "
            "write names as in N,3,H,W, or choose among them with pad="
        )
    return names


def with_axes_apart(specs: Specs, names: Sequence[str]) -> Specs:
    """`1,3,H,H` as `1,3,H,H'`: the sides are padded to one size, but cropped back to their own."""

    def apart(spec: InputSpec) -> Iterable[int | str]:
        for axis, dim in enumerate(spec.dims):
            again = _AGAIN * spec.dims[:axis].count(dim)
            yield f"{dim}{again}" if dim in names or isinstance(dim, Formula) else dim

    return tuple(replace(spec, dims=tuple(apart(spec))) for spec in specs)


def shared_name(name: str) -> str:
    """The name that an axis had before `with_axes_apart`."""
    return name.rstrip(_AGAIN)


def with_any_batch(specs: Specs) -> Specs:
    """`1,3,H,W` with a name in place of its leading number."""
    if len(specs[0].dims) < 2 or isinstance(batch := specs[0].dims[0], str):
        return specs
    name = "batch"
    while name in size_names(specs):
        name += "_"
    return tuple(
        replace(spec, dims=(name, *spec.dims[1:]), labels=(None, *spec.labels[1:]))
        if spec.dims[:1] == (batch,) and not spec.is_number
        else spec
        for spec in specs
    )


def shapes_of(inputs: Iterable[Any]) -> Shapes:
    return tuple([(n,) if isinstance(n, int) else tuple(map(int, n.shape)) for n in inputs])


def read_sizes(specs: Specs, shapes: Shapes) -> dict[str, int]:
    """The size that `shapes` give each name."""
    sizes: dict[str, int] = {}
    for spec, shape in zip(specs, shapes, strict=True):
        problem = None
        if len(shape) != len(spec.dims):
            problem = f"it has {len(shape)} axes, not {len(spec.dims)}"
        for axis, (dim, size) in enumerate(zip(spec.dims, shape, strict=False)):
            if size == 0:
                problem = problem or f"axis {axis} is empty"
            elif isinstance(dim, int):
                problem = problem or (f"axis {axis} is {size}, not {dim}" if size != dim else None)
            elif sizes.setdefault(dim, size) != size:
                problem = problem or f"{shared_name(dim)} is both {sizes[dim]} and {size}"
        if problem:
            shown = str(spec).replace(_AGAIN, "")
            raise InputError(f"an input of shape {list(shape)} does not match {shown}: {problem}")
    return sizes
