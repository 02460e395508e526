"""The input sizes that a design has to serve."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sizesolver.algebra.evaluate import evaluate
from sizesolver.errors import InputError
from sizesolver.ir.call import InputSpec, names_in, size_names

Shapes = tuple[InputSpec, ...]  # one per input


@dataclass(frozen=True)
class Target:
    """One call of the model, with a number on every axis. Labels keep the user's names."""

    specs: Shapes

    @staticmethod
    def at(specs: Shapes, sizes: Mapping[str, int]) -> Target:
        return Target(with_sizes(specs, sizes))

    @cached_property
    def labels(self) -> dict[str, int]:
        pairs = (pair for spec in self.specs for pair in zip(spec.labels, spec.dims, strict=True))
        return {label: int(dim) for label, dim in pairs if label}

    @cached_property
    def named(self) -> Shapes:
        """With a name on each spatial axis, so that a trace shows which sizes follow the input."""

        def with_names(spec: InputSpec) -> InputSpec:
            axes = spec.spatial or (len(spec.dims) - 1,)
            dims = [f"#{dim}" if i in axes and dim else dim for i, dim in enumerate(spec.dims)]
            return replace(spec, dims=tuple(dims))

        return tuple(map(with_names, self.specs))

    @cached_property
    def point(self) -> dict[str, int]:
        return {name: int(name[1:]) for name in size_names(self.named)}

    def __str__(self) -> str:
        return spelt(self.specs)


def with_sizes(specs: Shapes, sizes: Mapping[str, int]) -> Shapes:
    """With a number for each of these names; the others stay."""

    def fixed(spec: InputSpec) -> InputSpec:
        dims, labels = list(spec.dims), list(spec.labels)
        for axis, dim in enumerate(spec.dims):
            if not sizes.keys().isdisjoint(names := names_in(dim)):
                if others := [name for name in names if name not in sizes]:
                    raise InputError(f"the model is built for a part of {dim}, but not {others[0]}")
                dims[axis] = evaluate(spec.symbolic[axis], sizes)
                labels[axis] = dim if type(dim) is str else labels[axis]
        return replace(spec, dims=tuple(dims), labels=tuple(labels))

    return tuple(map(fixed, specs))


def plain_sizes(message: str) -> str:
    """A message of the model's own, with numbers for the names that `Target.named` made."""
    return re.sub(r"#(?=\d)", "", message)


def spelt(specs: Sequence[InputSpec]) -> str:
    return " with ".join(map(str, specs))


def is_square(specs: Sequence[InputSpec]) -> bool:
    return all(len({spec.dims[axis] for axis in spec.spatial}) <= 1 for spec in specs)
