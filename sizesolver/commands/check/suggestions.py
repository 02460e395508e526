"""Inputs that work, each with the code that makes it from the input given."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from sizesolver.commands.check.advice import Suggestion
from sizesolver.commands.check.alternatives import Alternatives
from sizesolver.commands.check.attempt import attempt_at
from sizesolver.commands.check.mistakes import Mistake
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.errors import UndecidedError
from sizesolver.frontends.loading.signatures import parameter_names
from sizesolver.ir.call import InputSpec
from sizesolver.ir.call_syntax import spelt_call
from sizesolver.ir.structures import Place, parts_of
from sizesolver.sets.region import Point, Region

_FEW_PIXELS = 4
_SLIGHT, _MUCH = 0.05, 0.5  # as sums of logarithms of the factors by which the axes change
_LONGEST_RUN = 64
_PICTURE_CHANNELS = (1, 3, 4)


def resizings(alternatives: Alternatives) -> Iterator[Suggestion]:
    """A global head sees the whole picture at any scale; a dense output needs its pixels kept."""
    call, found = alternatives.call, alternatives.found
    scalable = [point for point in found if interpolations(call, point)]
    if scalable and not alternatives.is_dense:
        stretches = {point: _stretch(point, call.point) for point in scalable}
        for point in sorted(scalable, key=stretches.__getitem__):
            if stretches[point] <= min(stretches.values()) + _MUCH:
                yield _resizing(call, *_usual(alternatives, point))
        found = {p: ran for p, ran in found.items() if p not in scalable or _is_near(call, p)}
    for nearest, nearest_ran in found.items():
        is_near = _is_near(call, nearest) or _stretch(nearest, call.point) < _SLIGHT
        point, ran = (nearest, nearest_ran) if is_near else _usual(alternatives, nearest)
        changes = [new - old for new, old in zip(point, call.point, strict=True)]
        inputs = call.specs_at(point)
        action: Any = "crop" if max(changes) <= 0 else "pad and crop" if min(changes) < 0 else "pad"
        yield Suggestion(action, inputs, _code(call, _variables(call), inputs), ran)


def _is_near(call: NamedCall, point: Point) -> bool:
    return all(abs(new - old) <= _FEW_PIXELS for new, old in zip(point, call.point, strict=True))


def _stretch(point: Point, start: Point) -> float:
    return sum(abs(math.log(new / old)) for new, old in zip(point, start, strict=True))


def _usual(alternatives: Alternatives, nearest: Point) -> tuple[Point, bool]:
    """The size that the model was probably built for, and whether torch ran it."""
    call, proof = alternatives.call, alternatives.proof
    with suppress(UndecidedError):
        if proof and (point := roundest(proof.sizes, nearest, call.point)) != nearest:
            if not call.verify:
                return point, False
            if (attempt := attempt_at(call, point).confirmed()).ok:
                return point, attempt.run is not None
    return nearest, alternatives.found[nearest]


def roundest(sizes: Region, nearest: Point, start: Point) -> Point:
    """Of the short run of members that begins at `nearest`, such as 30..33, the roundest."""
    signs = [(new > old) - (new < old) for new, old in zip(nearest, start, strict=True)]
    moved = [axis for axis, sign in enumerate(signs) if sign]
    longest = min(_LONGEST_RUN, max(nearest) // 3 + 2)
    onward = (
        tuple(size + step * sign for size, sign in zip(nearest, signs, strict=True))
        for step in range(longest)
    )
    run = list(itertools.takewhile(lambda point: min(point) > 0 and point in sizes, onward))
    if len(run) == longest:
        return nearest
    return max(run, key=lambda p: min(p[axis] & -p[axis] for axis in moved), default=nearest)


def _resizing(call: NamedCall, point: Point, ran: bool) -> Suggestion:
    inputs, code = call.specs_at(point), interpolations(call, point)
    if call.subject.is_onnx:  # numpy has no such function
        return Suggestion("resize", inputs, (), ran)
    dims = inputs[0].dims
    is_picture = len(dims) == 4 and dims[1] in _PICTURE_CHANNELS and "permute" not in code[0]
    in_loader = f"transforms.Resize({dims[2:]})" if is_picture and len(code) == 1 else ""
    return Suggestion("resize", inputs, code, ran, in_loader)


def interpolations(call: NamedCall, point: Point) -> tuple[str, ...]:
    """Nothing unless each input that changes is a picture or a volume, in floats."""
    code = []
    inputs = zip(
        _variables(call), call.subject.specs, call.given, call.specs_at(point), strict=True
    )
    for variable, named, old, new in inputs:
        if new == old:
            continue
        axes = tuple(axis for axis, dim in enumerate(named.dims) if isinstance(dim, str))
        size = tuple(new.dims[axis] for axis in axes)
        is_float = call.subject.dtype_of(old).is_floating_point
        if not is_float or size[-2:] == tuple(old.dims[axis] for axis in axes[-2:]):
            return ()
        mode = "nearest" if "mask" in variable else "trilinear" if len(axes) == 3 else "bilinear"
        resize = f'F.interpolate({{}}, size={size}, mode="{mode}")'.format
        match len(old.dims), axes:
            case (4, (2, 3)) | (5, (2, 3, 4)):
                code.append(resize(variable))
            case 4, (1, 2):
                code.append(resize(f"{variable}.permute(0, 3, 1, 2)") + ".permute(0, 2, 3, 1)")
            case 3, (1, 2):
                code.append(resize(f"{variable}[None]") + "[0]")
            case _:
                return ()
    return tuple(code)


def corrections(mistake: Mistake) -> Iterator[Suggestion]:
    edit, mended, alternatives = mistake
    call = (alternatives or mended).call
    found = alternatives.found if alternatives else {call.point: bool(mended.run)}
    starts = _variables(call)
    starts[edit.input] = edit.code.format(starts[edit.input])
    for point, ran in found.items():
        inputs = call.specs_at(point)
        yield Suggestion(edit.kind, inputs, _code(call, starts, inputs) if edit.code else (), ran)


def _code(call: NamedCall, starts: list[str], inputs: tuple[InputSpec, ...]) -> tuple[str, ...]:
    made = map(partial(_resized, in_numpy=call.subject.is_onnx), starts, call.given, inputs)
    return tuple(code for code, name in zip(made, _variables(call), strict=True) if code != name)


def _resized(code: str, old: InputSpec, new: InputSpec, *, in_numpy: bool) -> str:
    """Only the end of each axis changes, so that coordinates keep their meaning."""
    changes = [int(after) - int(before) for before, after in zip(old.dims, new.dims, strict=True)]
    if cropped := [axis for axis, change in enumerate(changes) if change < 0]:
        slices = [f":{new.dims[a]}" if a in cropped else ":" for a in range(cropped[-1] + 1)]
        code += f"[{', '.join(slices)}]"
    if padded := [axis for axis, change in enumerate(changes) if change > 0]:
        if in_numpy:
            return f"np.pad({code}, {[(0, max(change, 0)) for change in changes]})"
        amounts = [n for change in reversed(changes[padded[0] :]) for n in (0, max(change, 0))]
        code = f"F.pad({code}, {tuple(amounts)})"
    return code


def _variables(call: NamedCall) -> list[str]:
    """What `forward` calls each input."""
    names, several = parameter_names(call.subject.model, call.given), len(call.given) > 1
    args, kwargs = spelt_call(call.given)
    arguments = dict(enumerate(args)) | kwargs
    return [
        ("x" if name == "input" else name or (f"x{index + 1}" if several else "x"))
        + "".join(_accessors(arguments, spec.place)[1:])
        for index, (name, spec) in enumerate(zip(names, call.given, strict=True))
    ]


def _accessors(whole: Any, place: Place) -> list[str]:
    found = []
    for key in place:
        is_field = isinstance(key, str) and whole is not None and not isinstance(whole, Mapping)
        found.append(f".{key}" if is_field else f"[{key!r}]")
        whole = (parts_of(whole) or {}).get(key)
    return found
