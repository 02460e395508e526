"""The inputs that an ONNX file declares, and a user's call completed from them."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from sizesolver.errors import InputError
from sizesolver.frontends.loading.onnx.graph import Graph, declared_dims
from sizesolver.ir.call import Arguments, Formula, InputSpec, Slot, arguments_of, size_names
from sizesolver.ir.call_syntax import check_names
from sizesolver.ir.shape_text import parse_shape
from sizesolver.spelling import did_you_mean, one_line, quoted

_SPATIAL = {1: "L", 2: "HW", 3: "DHW"}
NO_NAMES = ("", "?", "-1", "None", "*")
# Torch can make these; onnxruntime is given the declared type.
_NEAREST_DTYPES = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


class Declared(NamedTuple):
    name: str
    keyword: str  # the same as a Python name
    dims: tuple[int | str, ...] | None  # None if it does not even give the rank
    dtype: np.dtype[Any]

    @property
    def torch_dtype(self) -> str:
        return _NEAREST_DTYPES.get(self.dtype.name, self.dtype.name)


def declared_inputs(graph: Graph) -> list[Declared]:
    found: list[Declared] = []
    for info in graph.inputs:
        if not isinstance(info.name, str):
            raise InputError("the name of an input of the ONNX model is not UTF-8")
        kind, word = info.type.tensor_type, _as_name(info.name)
        dtype = None
        with suppress(KeyError):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        if dtype is None or dtype.kind not in "biuf" or dtype.name.startswith("float8"):
            raise InputError(f"the input {quoted(info.name)} is no tensor of plain numbers")
        while word in (each.keyword for each in found):
            word += "_"
        found.append(Declared(info.name, word, declared_dims([info]).get(info.name), dtype))
    if not found:
        raise InputError("the ONNX model has no inputs")
    return found


def _as_name(text: str) -> str:
    word = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"input_{word}"


def bound(inputs: Sequence[Declared], arguments: Mapping[Any, Any]) -> dict[str, Any]:
    """Arguments by position or keyword, as the file names them. One dict or list may hold all."""
    if list(arguments) == [0] and isinstance(arguments[0], Mapping):
        arguments = arguments[0]
    keys: dict[Any, str] = {}
    for place, each in enumerate(inputs):
        keys |= {place: each.name, each.keyword: each.name, each.name: each.name}
    found = {}
    for key, value in arguments.items():
        if key not in keys:
            names = [each.keyword for each in inputs]
            problem = f"no input {quoted(key)}" if isinstance(key, str) else "fewer inputs"
            hint = did_you_mean(str(key), names) or f"; it takes {one_line(', '.join(names))}"
            raise InputError(f"the ONNX model has {problem}{hint}")
        if keys[key] in found:
            raise InputError(f"the input {quoted(keys[key])} is given twice")
        found[keys[key]] = value
    return found


def completed(
    graph: Graph, inputs: Sequence[Declared], specs: Sequence[InputSpec]
) -> tuple[InputSpec, ...]:
    """`specs` with the file's dtypes, and with the inputs that they leave out."""
    arguments = arguments_of(specs) if specs else Arguments({}, ())
    given, slots = bound(inputs, arguments.slots), dict(arguments.slots)
    made, meanings = list(specs), dict[str, int | str]()
    for each in inputs:
        slot = given.get(each.name)
        if each.name in given and not isinstance(slot, Slot):
            raise InputError(f"the input {quoted(each.name)} is one tensor, not several")
        if slot and slot.is_input and not (spec := made[slot.index]).is_number:
            made[slot.index] = replace(
                spec, dtype=each.torch_dtype, declared=True, parameter=_shown(each, inputs)
            )
            if each.dims is not None and len(each.dims) == len(spec.dims):
                pairs = zip(each.dims, spec.dims, strict=True)
                meanings |= {a: b for a, b in pairs if isinstance(a, str) and a not in NO_NAMES}
    if len(given) == len(inputs):
        return tuple(made)
    if list(slots) == [0] and isinstance(slots[0], Mapping):
        raise InputError(
            f"the dict lacks {one_line(', '.join({i.name for i in inputs} - {*given}))}"
        )
    for place, each in enumerate(inputs):
        if each.name not in given:
            key = place if list(slots) == list(range(place)) else each.keyword
            spec = _from_file(graph, each, meanings, size_names(made), is_first=not place)
            if place and _is_state(graph, each) and (batch := _batch_of(inputs[0], made)):
                spec = replace(spec, dims=(spec.dims[0], batch, spec.dims[2]))
            slots[key] = Slot(len(made), is_input=True)
            shown = _shown(each, inputs)
            is_keyword = isinstance(key, str)
            made.append(
                replace(spec, place=(key,), parameter=shown, keyword=shown if is_keyword else None)
            )
    check_names(made)
    return tuple(replace(spec, arguments=Arguments(slots, arguments.values)) for spec in made)


def _is_state(graph: Graph, declared: Declared) -> bool:
    """Whether it has the layout of a recurrent layer's state, with no name for its batch."""
    dims = declared.dims or ()
    if [type(dim) for dim in dims] != [int, str, int] or dims[1] not in NO_NAMES:
        return False
    # A 1 in front may also be a batch that is broadcast.
    return dims[0] != 1 or any(node.op in ("LSTM", "GRU", "RNN") for node in graph.all_nodes())


def _batch_of(first: Declared, made: Sequence[InputSpec]) -> int | str | None:
    """The first input's size on its first axis, if the file leaves that free."""
    places = ((0,), (first.name,), (first.keyword,))
    spec = next((each for each in made if each.place[-1:] in places and not each.is_number), None)
    is_free = bool(first.dims and isinstance(first.dims[0], str))
    return spec.dims[0] if is_free and spec and spec.dims else None


def _shown(declared: Declared, inputs: Sequence[Declared]) -> str:
    return declared.keyword if len(inputs) > 1 else ""


def _from_file(
    graph: Graph,
    declared: Declared,
    meanings: dict[str, int | str],
    taken: Sequence[str],
    *,
    is_first: bool,
) -> InputSpec:
    if declared.dims is None:
        raise InputError(
            f"the file gives no shape for {quoted(declared.name)}; give one, as in -i 1,3,H,W"
        )
    is_one_integer = declared.dtype.kind in "iu" and set(declared.dims) <= {1}
    if is_one_integer and (usual := _value_tested_for(graph, declared.name)):
        return InputSpec((usual,), is_number=True, assumed=True)
    dims: list[int | str] = []
    for axis, dim in enumerate(declared.dims):
        size = dim if isinstance(dim, int) else meanings.get(dim) or _as_written(dim)
        if size is None:
            size = _by_role(declared.dims, axis) if is_first else f"{declared.keyword}_{axis}"
            while size in (*taken, *dims, *declared.dims):
                size += "_"
        if isinstance(dim, str) and dim not in NO_NAMES:
            meanings[dim] = size
        dims.append(size)
    return InputSpec(tuple(dims), declared.torch_dtype, declared=True)


def _as_written(text: str) -> str | None:
    """A name, or a formula such as `8*s0`."""
    if text not in NO_NAMES and re.fullmatch(r"[\w*+\- ]+", text):
        with suppress(InputError):
            dims = parse_shape([text]).dims
            if len(dims) == 1 and (isinstance(dims[0], Formula) or dims[0] == text):
                return str(dims[0]) if dims[0] == text and text.isidentifier() else dims[0]  # type: ignore[return-value]
    return None


def _by_role(dims: Sequence[int | str], axis: int) -> str:
    rank = len(dims)
    channels = rank - 1 if isinstance(dims[-1], int) and isinstance(dims[:2][-1], str) else 1
    spatial = [a for a in range(1, rank) if a != channels] if rank > 2 else [rank - 1]
    if axis not in spatial:
        return "C" if axis else "N"
    return _SPATIAL[len(spatial)][spatial.index(axis)] if len(spatial) in _SPATIAL else f"X{axis}"


def _value_tested_for(graph: Graph, name: str) -> int | None:
    """Such as a sampling rate. Made-up data would only ever take the other branch."""
    constants = {
        node.outputs[0]: node for node in graph.nodes if node.op == "Constant" and node.outputs
    }
    for node in graph.nodes:
        for other in node.inputs if node.op == "Equal" and name in node.inputs else ():
            value = constants[other].get("value") if other in constants else None
            value = graph.constant(other) if other in graph.initializers else value
            if isinstance(value, np.ndarray) and value.size == 1 and value.item() > 0:
                return int(value.item())
    return None


def as_array(value: Any, declared: Declared) -> np.ndarray:
    """A plain number fills an input of one element."""
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
    try:
        array = np.asarray(value, declared.dtype)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"the input {quoted(declared.name)} cannot be {quoted(value)}") from None
    is_number = isinstance(value, int | float) and declared.dims is not None
    return array.reshape([1] * len(declared.dims or ())) if is_number else array
