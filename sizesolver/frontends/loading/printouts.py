"""`print()` hides some settings of a layer. An answer about a printout must not rest on them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from itertools import combinations
from typing import Any, NamedTuple, TypeVar, cast

from sizesolver.errors import InputError, SizeSolverError
from sizesolver.frontends.loading.layer_spec import LayerSpec, walk
from sizesolver.frontends.loading.models import layers_in
from sizesolver.frontends.loading.pasted import PASS_THE_CLASS
from sizesolver.limits import MAX_HIDDEN_SETTINGS
from sizesolver.spelling import one_line

Verb = TypeVar("Verb", bound=Callable[..., Any])

_CHANGES_SIZES = "ceil_mode"
_INTERPOLATING = ("linear", "bilinear", "bicubic", "trilinear")


class _Hidden(NamedTuple):
    """A flag that the layer at `path` may have had on."""

    path: tuple[str, ...]
    layer: LayerSpec
    name: str

    def __str__(self) -> str:
        path = one_line(".".join(self.path), 60)
        return f"{self.name} of layer {path} ({self.layer.kind}, line {self.layer.line})"


def confirming_printouts(gist: Callable[[Any], object]) -> Callable[[Verb], Verb]:
    """Make a function of a model `confirm_printout`. `gist` is the part of a result to compare."""

    def decorate(verb: Verb) -> Verb:
        @wraps(verb)
        def confirmed(model: Any, *shapes: Any, **options: Any) -> Any:
            if (layers := layers_in(model)) is None:
                return verb(model, *shapes, **options)
            options = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
            confirm_printout(layers, lambda variant: gist(verb(variant, *shapes, **options)))
            return verb(layers, *shapes, **options)

        return cast(Verb, confirmed)

    return decorate


def confirm_printout(model: object, answer_for: Callable[[LayerSpec], object]) -> None:
    """Raise InputError if `model` is parsed layer text whose answer rests on a hidden setting."""
    if not isinstance(model, LayerSpec) or not (hidden := list(_hidden(model))):
        return
    usual = answer_for(_with(model, hidden, ()))
    for switched_on in _choices(hidden):
        with suppress(SizeSolverError):  # no answer is not the same answer
            if answer_for(_with(model, hidden, switched_on)) == usual:
                continue
        raise _ask_for(switched_on, "the answer depends on it")


def _choices(hidden: list[_Hidden]) -> Iterator[tuple[_Hidden, ...]]:
    """Each flag alone, then each mixture of those that change sizes."""
    yield from combinations(hidden, 1)
    sizing = [flag for flag in hidden if flag.name == _CHANGES_SIZES]
    if len(sizing) > MAX_HIDDEN_SETTINGS:
        raise _ask_for(sizing, "there are too many mixtures to try")
    for count in range(2, len(sizing) + 1):
        yield from combinations(sizing, count)


def _ask_for(flags: Collection[_Hidden], why: str) -> InputError:
    name = next(iter(flags)).name
    return InputError(
        f"print() hides {one_line(' and '.join(map(str, flags)), 400)}, and {why}; "
        f"add {name}=False (torch's default) or {name}=True to "
        f"{'each' if len(flags) > 1 else 'that layer'}, or {PASS_THE_CLASS}"
    )


def _hidden(root: LayerSpec) -> Iterator[_Hidden]:
    for path, layer in walk(root):
        names = _unprinted(layer) if layer.printed else ()
        yield from (_Hidden(path, layer, name) for name in names if name not in layer.arguments)


def _unprinted(layer: LayerSpec) -> Iterator[str]:
    """Upsample's flags leave sizes alone, but change which positions an output sees."""

    def per_axis(name: str) -> tuple[Any, ...]:
        value = layer.arguments.get(name)
        return value if isinstance(value, tuple) else (value,)

    if layer.kind.startswith("AvgPool") and set(per_axis("stride")) != {1}:
        yield _CHANGES_SIZES
    if layer.kind == "Upsample":
        if layer.arguments.get("mode") in _INTERPOLATING:
            yield "align_corners"
        if any(isinstance(scale, float) and scale % 1 for scale in per_axis("scale_factor")):
            yield "recompute_scale_factor"


def _with(root: LayerSpec, hidden: list[_Hidden], switched_on: Collection[_Hidden]) -> LayerSpec:
    """The layers with every hidden flag spelt out."""

    def spelt(layer: LayerSpec, path: tuple[str, ...]) -> LayerSpec:
        flags = {flag.name: flag in switched_on for flag in hidden if flag.path == path}
        children = tuple((name, spelt(child, (*path, name))) for name, child in layer.children)
        return replace(layer, arguments={**layer.arguments, **flags}, children=children)

    return spelt(root, ())
