"""A call of a model: its inputs, each with its axes and their roles, and its other arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Dim, Expr, Symbol
from sizesolver.errors import InputError
from sizesolver.ir.structures import Place, mapped
from sizesolver.spelling import quoted

BATCH_LABEL = re.compile(r"n|b|bs|batch\w*", re.IGNORECASE)
_TIME_LABEL = re.compile(
    r"[lts](?:_\w+|\d*)|\w*(?:seq|len|time|step|frame|token)\w*", re.IGNORECASE
)
_IMAGE_LABEL = re.compile(r"[cdhw]|channels|depth|height|width", re.IGNORECASE)


@dataclass(frozen=True)
class Value:
    """An argument that is passed as it is: a string, a list of ints, a config."""

    __module__ = "sizesolver"  # the name that pickles use

    value: Any


@dataclass(frozen=True)
class Unknown:
    """A plain int to solve for, from 1 up. Axes with the same name have that size."""

    __module__ = "sizesolver"

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise InputError(f'Unknown takes a name, as in Unknown("T"), not {quoted(self.name)}')


class Formula(str):
    """An axis such as `200*T`."""

    value: Expr

    def __new__(cls, text: str, value: Expr) -> Formula:
        made = super().__new__(cls, text)
        made.value = value
        return made

    def __getnewargs__(self) -> tuple[Any, ...]:
        return str(self), self.value


@dataclass(frozen=True)
class Slot:
    """Where the input or the plain value with this index goes."""

    index: int
    is_input: bool


class Arguments(NamedTuple):
    """The structure of a call: by position or keyword, each argument with slots for its leaves."""

    slots: dict[int | str, Any]
    values: tuple[Any, ...]

    def filled(
        self, inputs: Sequence[Any], values: Sequence[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments."""
        made = mapped(
            lambda slot, _: (inputs if slot.is_input else values)[slot.index],
            self.slots,
            is_leaf=lambda part: isinstance(part, Slot),
        )
        keywords = {key: part for key, part in made.items() if isinstance(key, str)}
        return [part for key, part in made.items() if isinstance(key, int)], keywords


@dataclass(frozen=True)
class InputSpec:
    """One input of a model.

    In `dims` a number is fixed and a name is solved for. `labels` has an entry per axis: `H=100`
    is the dim 100 with the label "H". `dtype` is the name of an attribute of torch.
    An input that `is_number` is a plain int, whose one dim is its value.
    """

    dims: tuple[int | str, ...]
    dtype: str | None = None
    keyword: str | None = None
    labels: tuple[str | None, ...] = ()
    is_number: bool = False
    place: Place = field(default=(), compare=False)  # its position or keyword, then within that
    parameter: str = field(default="", compare=False, repr=False)  # `forward`'s name, for reports
    assumed: bool = field(default=False, compare=False, repr=False)  # its value is our guess
    declared: bool = field(default=False, compare=False, repr=False)  # a file gives its dtype
    data: Any = field(default=None, compare=False, repr=False)  # the tensor that was given
    arguments: Arguments | None = field(default=None, compare=False, repr=False)  # of its call

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "labels", (None,) * len(self.dims))

    @cached_property
    def spatial(self) -> tuple[int, ...]:
        """The axes after the channels, unless names or labels show another order."""
        rank = len(self.dims)
        if self._is_listed_image:
            return 1, 2
        if self._is_time_major:  # steps of features, or of whole images
            return (0,) if rank <= 3 else tuple(range(3, rank))
        named = [i for i in range(1, rank) if isinstance(self.dims[i], str) or self.labels[i]]
        if named[:1] == [1] and "C" not in (self.dims[1], self.labels[1]):
            return tuple(axis for axis in named if "C" not in (self.dims[axis], self.labels[axis]))
        return tuple(range(1 if rank == 2 else 2, rank))

    @cached_property
    def batch(self) -> int | None:
        """The axis that counts samples: the first, unless names or labels show otherwise."""
        words = self._words
        if self._is_time_major:
            is_features = len(words) == 2 and self.dims[1] != 1 and not words[1]
            return None if is_features else 1
        if words and BATCH_LABEL.fullmatch(words[0]):
            return 0
        if len(words) < 2 or self._is_listed_image or _IMAGE_LABEL.fullmatch(words[0]):
            return None
        return None if words[0] and words[0] in words[1:] else 0

    @property
    def _words(self) -> list[str]:
        """Each axis's label or name; empty for a bare number."""
        pairs = zip(self.dims, self.labels, strict=True)
        return [label or (dim if isinstance(dim, str) else "") for dim, label in pairs]

    @property
    def _is_listed_image(self) -> bool:
        """As a detector takes them: the list is the batch."""
        is_listed = len(self.place) > 1 and isinstance(self.place[-1], int)
        return is_listed and len(self.dims) == 3 and self.dims[0] == 3

    @property
    def _is_time_major(self) -> bool:
        if len(self.dims) < 2:
            return False
        first, second, *rest = self._words
        if BATCH_LABEL.fullmatch(first) or _IMAGE_LABEL.fullmatch(first):
            return False
        is_time = bool(_TIME_LABEL.fullmatch(first))
        if BATCH_LABEL.fullmatch(second):  # a lone N may also count points, as in 4,N,3
            return is_time or (second.upper() != "N" and self.dims[0] != 1 and len(rest) <= 1)
        if second or len(rest) > 1 or any(_TIME_LABEL.fullmatch(word) for word in rest):
            return False
        return is_time or (first.isidentifier() and self.dims[1] == 1 and rest == [""])

    def at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(evaluate(size, sizes) for size in self.symbolic)

    def runs_empty(self, sizes: Mapping[str, int]) -> bool:
        """Whether a formula comes to no size there. An exported model may declare a 0."""
        return any(
            size < 1 and dim != 0 for dim, size in zip(self.dims, self.at(sizes), strict=True)
        )

    @cached_property
    def symbolic(self) -> tuple[Dim, ...]:
        return tuple(map(_expression, self.dims))

    @property
    def within(self) -> str:
        """Its place within its argument, as the command line spells it."""
        return "".join(f"[{key}]" for key in self.place[1:])

    def __str__(self) -> str:
        pairs = zip(self.dims, self.labels, strict=True)
        axes = ",".join(f"{label}={dim}" if label else str(dim) for dim, label in pairs)
        name = (self.keyword or self.parameter) + self.within
        if self.is_number:
            return f"{name or 'int'}={self.dims[0]}"
        # Without brackets, the lone name in `x:half` would read as a dtype.
        if not axes or (name and axes.isidentifier()):
            axes = f"({axes})"
        return ":".join(part for part in (name, axes, not self.declared and self.dtype) if part)


def inputs_text(specs: Iterable[InputSpec]) -> str:
    """A file's inputs that have one shape, such as token ids and their mask, share it."""
    texts = []
    for dims, group in groupby(specs, lambda spec: spec.declared and spec.dims):
        if len(alike := list(group)) > 1 and dims:
            others = [spec.keyword or spec.parameter for spec in alike[:-1]]
            texts.append(", ".join([*others, str(alike[-1])]))
        else:
            texts += map(str, alike)
    return " and ".join(texts)


def _expression(dim: int | str) -> Dim:
    return dim.value if isinstance(dim, Formula) else Symbol(dim) if isinstance(dim, str) else dim


def names_in(dim: int | str) -> list[str]:
    if isinstance(dim, Formula):
        return [word for word in re.findall(r"\w+", dim) if word in dim.value.names]
    return [dim] if isinstance(dim, str) else []


def arguments_of(specs: Sequence[InputSpec]) -> Arguments:
    """Inputs that were not parsed as one call are its arguments, in order."""
    if specs[0].arguments is not None:
        return specs[0].arguments
    keys = [spec.keyword or index for index, spec in enumerate(specs)]
    return Arguments({key: Slot(index, is_input=True) for index, key in enumerate(keys)}, ())


def size_names(specs: Iterable[InputSpec]) -> tuple[str, ...]:
    """The names to solve for, in order of first appearance."""
    return tuple(dict.fromkeys(n for spec in specs for dim in spec.dims for n in names_in(dim)))


def batch_name(specs: Sequence[InputSpec]) -> str | None:
    """The name on the first input's batch axis, if that has one."""
    first = specs[0]
    size = None if first.batch is None else first.dims[first.batch]
    return size if isinstance(size, str) else None


def spatial_names(specs: Sequence[InputSpec]) -> tuple[str, ...]:
    """The names that stand on spatial axes only, so never the batch."""
    axes = [(s, axis, dim) for s in specs if not s.is_number for axis, dim in enumerate(s.dims)]
    along = {name for s, axis, dim in axes if axis in s.spatial for name in names_in(dim)}
    along -= {name for s, axis, dim in axes if axis not in s.spatial for name in names_in(dim)}
    return tuple(name for name in size_names(specs) if name in along)
