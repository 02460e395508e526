"""An ONNX model as a module that onnxruntime runs. This file needs no ONNX package."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from sizesolver.errors import InputError
from sizesolver.ir.call import InputSpec
from sizesolver.ir.records import Site
from sizesolver.spelling import one_line


def is_proto(model: object) -> bool:
    return isinstance(model, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def _need(package: str) -> None:
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        raise InputError(f"ONNX models need {package}: pip install onnx onnxruntime")


class OnnxFile:
    """What was read. With its slots, a copy of the module shares it."""

    __slots__ = (
        "_sessions",
        "crashes",
        "graph",
        "inputs",
        "name",
        "source",
        "types",
        "weight_bytes",
    )

    def __init__(self, source: Any) -> None:
        """`source` is a path or an `onnx.ModelProto`."""
        _need("onnx")
        _need("onnxruntime")
        from sizesolver.frontends.loading.onnx import crashes, element_types, inputs, reading

        path = source.absolute() if isinstance(source, Path) else None
        self.source, self.name = path or source, one_line(path.name) if path else "the ONNX model"
        proto = reading.read_file(path) if path else source
        self.graph, self.weight_bytes = reading.graph_of(proto, path, self.name)
        self.weight_bytes += path.stat().st_size if path else 0
        self.inputs = inputs.declared_inputs(self.graph)
        crashes.refuse_crashes(self.graph, self.name)
        self.types = element_types.ElementTypes(self.graph, proto.ir_version)
        self._sessions: dict[int | None, Any] = {}
        # For the inputs' dims, where traces have found that onnxruntime would end the process.
        self.crashes: dict[Any, dict[Any, Site]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxFile, (self.source,)

    def feeds(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call, by the names of the inputs."""
        from sizesolver.frontends.loading.onnx.inputs import bound

        found = bound(self.inputs, {**dict(enumerate(args)), **kwargs})
        if missing := [each.keyword for each in self.inputs if each.name not in found]:
            raise InputError(f"{self.name} also needs {one_line(', '.join(missing))}")
        return found

    def places(self) -> list[str]:
        """The names of the recorded modules, of the nodes, and of their results."""
        names = ([*n.site.modules, n.site.node, *n.outputs] for n in self.graph.all_nodes())
        found = dict.fromkeys(chain.from_iterable(names))
        return [name for name in found if name and isinstance(name, str)]

    def parameter_count(self) -> int:
        from sizesolver.frontends.loading.onnx.weights import stored_in

        return sum(each.parameters for each in stored_in(self.graph).values())

    def session(self, most_bytes: int | None = None) -> Any:
        from sizesolver.frontends.loading.onnx import runtime

        if most_bytes not in self._sessions:
            source = self.source
            content = str(source) if isinstance(source, Path) else source.SerializeToString()
            self._sessions[most_bytes] = runtime.open_session(
                content, self.name, most_bytes, careful=runtime.may_crash(self.graph)
            )
        return self._sessions[most_bytes]

    def run(self, session: Any, feeds: dict[str, Any], deadline: float | None = None) -> list[Any]:
        from sizesolver.frontends.loading.onnx import inputs, runtime

        arrays = {each.name: inputs.as_array(feeds[each.name], each) for each in self.inputs}
        return runtime.run(session, arrays, deadline)


class OnnxModel(nn.Module):
    """Takes tensors, by position or by name, and returns one tensor or a tuple of them."""

    __module__ = "sizesolver"  # the name that pickles use

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.file, self.training = OnnxFile(source), False

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.file.source,)

    def train(self, mode: bool = True) -> OnnxModel:
        """A file has the one mode that it was exported in."""
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        file = self.file
        outputs = _as_tensors(file.run(file.session(), file.feeds(args, kwargs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(e.keyword, kind) for e in self.file.inputs])

    def completed(self, specs: Sequence[InputSpec]) -> tuple[InputSpec, ...]:
        from sizesolver.frontends.loading.onnx.inputs import completed

        return completed(self.file.graph, self.file.inputs, specs)

    def declared_dims(self, spec: InputSpec) -> tuple[int | str, ...]:
        """Of the input that `spec` is given for; empty if the file does not tell."""
        for place, each in enumerate(self.file.inputs):
            if spec.place[-1:] in ((place,), (each.name,), (each.keyword,)):
                return each.dims or ()
        return ()

    def extra_repr(self) -> str:
        return self.file.name


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_tensors, value))
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.from_numpy(value) if is_numbers else value
