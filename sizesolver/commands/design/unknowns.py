"""The things solved for: their ranges, and the settings that `free` names."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from types import FunctionType
from typing import Any, TypeAlias

from torch import nn

from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Dim, Symbol, summands
from sizesolver.algebra.logic import All, Compare, Condition, Truth, all_of, divides
from sizesolver.commands.design import layers
from sizesolver.errors import InputError
from sizesolver.limits import MAX_UNKNOWN_VALUE
from sizesolver.spelling import did_you_mean, quoted

Value: TypeAlias = "int | tuple[int, ...]"

_USUAL: dict[str, tuple[int, int]] = {
    "kernel_size": (1, 16),
    "stride": (1, 4),
    "padding": (0, 16),
    "dilation": (1, 4),
    "output_padding": (0, 3),
    "ceil_mode": (0, 1),
    **dict.fromkeys(("scale_factor", "upscale_factor", "downscale_factor"), (1, 16)),
    **dict.fromkeys(layers.WIDTHS, (1, 2**16)),
    **dict.fromkeys(("size", "output_size", "unflattened_size"), (1, 2**12)),
    **dict.fromkeys(("in_features", "num_features", "normalized_shape"), (1, 2**26)),
}
_OTHER = (1, 64)  # also for groups
_FREE = re.compile(r"\s*([^=\s]+)\s*(?:=\s*(-?\d{1,19})\s*(?:(?:\.\.|:)\s*(-?\d{1,19})\s*)?)?")


@dataclass(frozen=True)
class Unknown:
    """A name with a range. `now` is its present value; a name in layer text has none."""

    name: str
    kind: str  # the attribute or argument that it fills
    values: range
    now: tuple[int, ...] | None = None
    axes: int = 1  # how many separate numbers it stands for
    default_range: bool = True

    @cached_property
    def symbols(self) -> list[str]:
        return [self.name] if self.axes == 1 else [f"{self.name}[{i}]" for i in range(self.axes)]

    @property
    def path(self) -> str:
        """Of the module that holds a setting."""
        return self.name.rpartition(".")[0]

    @property
    def shift(self) -> int:
        """The algebra takes every symbol to be 1 or more."""
        return min(self.values.start - 1, 0)

    @cached_property
    def dims(self) -> list[Dim]:
        return [Symbol(name) + self.shift for name in self.symbols]

    @property
    def setting(self) -> layers.Setting:
        return self.dims[0] if self.axes == 1 else tuple(self.dims)

    @property
    def hull(self) -> dict[str, tuple[int, int]]:
        ends = self.values[0] - self.shift, self.values[-1] - self.shift
        return dict.fromkeys(self.symbols, ends)

    @property
    def on_step(self) -> Truth:
        return all_of(*[divides(self.values.step, dim - self.values.start) for dim in self.dims])

    @property
    def preferred(self) -> tuple[int, ...]:
        """Per symbol, the value from which distances are measured."""
        usual = 3 if self.kind == "kernel_size" else self.values[0]
        return (self.now or (usual,))[: self.axes]

    def value_at(self, point: Mapping[str, int]) -> Value:
        return self.shown(tuple(point[name] + self.shift for name in self.symbols))

    def shown(self, numbers: tuple[int, ...]) -> Value:
        if self.kind == "ceil_mode":
            return bool(numbers[0])
        return numbers[0] if len(set(numbers)) == 1 else numbers

    def is_now(self, value: Value) -> bool:
        count = len(self.now or ())
        return self.now == (value if isinstance(value, tuple) else (value,) * count)

    def per_axis(self) -> Unknown:
        return replace(self, axes=len(self.now)) if self.now else self

    def within(self, conditions: Iterable[Truth]) -> Unknown:
        """With the bounds that conditions put on it; these replace a default upper end."""
        if not self.default_range:
            return self
        low, high = self.values[0], self.values[-1]
        lows, highs, mentioned = [low], [], []
        for condition in conditions:
            stated = condition.members if isinstance(condition, All) else [condition]
            for node in subexpressions(condition) if isinstance(condition, Condition) else ():
                if not isinstance(node, Compare):
                    continue
                constant, terms = summands(node.left - node.right)
                if [term for term, _ in terms] == [Symbol(self.name)]:
                    slope = terms[0][1]
                    mentioned.append(-(constant // slope) if slope > 0 else constant // -slope)
                    if node in stated and node.operator != "!=":
                        lows += mentioned[-1:] * (slope > 0 or node.operator == "==")
                        highs += mentioned[-1:] * (slope < 0 or node.operator == "==")
        widened = max(high + max(lows) - low, *mentioned, high)
        ends = max(lows), min(*highs or [widened], MAX_UNKNOWN_VALUE)
        # Bounds that contradict each other are left for the search, which names them.
        return replace(self, values=range(ends[0], ends[1] + 1) or self.values)


def make_unknown(
    name: str, kind: str, given: range | None, now: tuple[int, ...] | None = None
) -> Unknown:
    axes = len(now) if now and len(set(now)) > 1 else 1
    if given is not None:
        return Unknown(name, kind, given, now, axes, default_range=False)
    low, high = _USUAL.get(kind, _OTHER)
    if now and kind != "ceil_mode":
        low, high = min(low, *now), max(high, 2 * max(now))
    return Unknown(name, kind, range(low, high + 1), now, axes)


def usual_high(kind: str) -> int:
    return _USUAL.get(kind, _OTHER)[1]


def parse_free(free: Any) -> dict[str, range | None]:
    """Each name or pattern, with its range if one is given."""
    if free is None:
        return {}
    if isinstance(free, Mapping):
        return {_name(name): _as_range(name, given) for name, given in free.items()}
    found: dict[str, range | None] = {}
    for item in [free] if isinstance(free, str) or not isinstance(free, Iterable) else free:
        for text in item.split(",") if isinstance(item, str) else [item]:
            parts = _FREE.fullmatch(_name(text))
            if parts is None:
                raise InputError(
                    f"cannot read {quoted(text)}; write conv1.padding, depth=1..5, "
                    "or seq_len=L with L in the input's shape"
                )
            ends = parts[2] and (int(parts[2]), int(parts[3] or parts[2]))
            found[parts[1]] = _as_range(parts[1], ends or None)
    return found


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f"free takes names such as 'conv1.padding', not {quoted(name)}")
    return re.sub(r"\[(\d+)\]\.", r".\1.", name.strip()).removeprefix("self.")


def _as_range(name: str, given: Any) -> range | None:
    if given is None:
        return None
    if not isinstance(given, range):
        try:
            low, high = map(operator.index, given)
        except (TypeError, ValueError):
            raise InputError(
                f"the range of {name} is range(1, 6) or its two ends (1, 5), not {quoted(given)}"
            ) from None
        given = range(low, high + 1)
    if not given:
        raise InputError(f"the range of {name} is empty")
    if max(abs(given[0]), abs(given[-1])) > MAX_UNKNOWN_VALUE:
        raise InputError(f"the range of {name} passes the limit of {MAX_UNKNOWN_VALUE:,}")
    return given if given.step > 0 else given[::-1]  # type: ignore[no-any-return]


def plain_attributes(layer: nn.Module) -> list[str]:
    """The whole numbers that a module keeps, other than the settings of torch's layers."""
    if layers.is_torch_layer(layer):
        return []
    inherited = layers.WINDOW if layers.spatial_rank(layer) else ()
    return [
        name
        for name, value in vars(layer).items()
        if name not in inherited and name not in layers.sized_by(layer)
        if not name.startswith("_") and not isinstance(value, bool) and layers.read(layer, name)
    ]


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def matching(model: nn.Module, free: Mapping[str, range | None]) -> list[Unknown]:
    """The settings that the names and patterns in `free` stand for."""
    known = {
        joined(path, name): (layer, name)
        for path, layer in model.named_modules()
        for name in (*layers.settings_of(layer), *plain_attributes(layer))
        if name in vars(layer)
    }
    found: dict[str, Unknown] = {}
    for pattern, given in free.items():
        names = [n for n in known if fnmatchcase(n, pattern) or pattern == f"*.{n}"]
        if pattern not in known:
            names = [name for name in names if _is_used(*known[name])]
        usable = {n: now for n in names if (now := layers.read(*known[n]))}
        if not usable:
            raise InputError(_why_not(model, pattern, list(known), ranged=given is not None))
        for name, now in usable.items():
            if given is not None or name not in found:
                found[name] = make_unknown(name, known[name][1], given, now)
    return list(found.values())


def _is_used(layer: nn.Module, name: str) -> bool:
    """False for what a module only keeps on record, as many blocks do with their stride."""
    methods = (m for kind in type(layer).__mro__ for m in vars(kind).values())
    return name in layers.settings_of(layer) or any(
        name in method.__code__.co_names
        for method in methods
        if isinstance(method, FunctionType) and method.__name__ not in ("__init__", "extra_repr")
    )


def _why_not(model: nn.Module, pattern: str, known: Sequence[str], *, ranged: bool) -> str:
    path, _, name = pattern.rpartition(".")
    modules = dict(model.named_modules())
    if pattern in known:
        return f"{pattern} is {quoted(vars(modules[path])[name])}, not a whole number"
    if "*" in pattern or "?" in pattern:
        return f"no setting matches {quoted(pattern)}{did_you_mean(pattern, known)}"
    path = pattern if pattern in modules else path
    if path not in modules:
        return f"the model has no module {quoted(path)}{did_you_mean(path, modules)}"
    own = [n.rpartition(".")[2] for n in known if n.rpartition(".")[0] == path]
    if not path:
        hint = "" if ranged else f"; for a constructor's argument give a range, as in {name}=1..5"
        return f"the model has no setting {quoted(name)}{did_you_mean(name, known) or hint}"
    owner = f"{path} ({type(modules[path]).__name__})"
    return f"cannot solve for {quoted(pattern)}: {owner} offers {', '.join(own) or 'no setting'}"
