"""Running the real model on real tensors, at one size."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sizesolver.errors import InputError
from sizesolver.inputs.shapes import InputSpec
from sizesolver.trace import frames
from sizesolver.trace.context import MODEL_ERRORS
from sizesolver.trace.devices import on_cpu
from sizesolver.trace.fused import as_if_fused
from sizesolver.trace.records import Site
from sizesolver.trace.subject import Subject
from sizesolver.trace.tensor import tensors_in
from sizesolver.trace.writes import Journal, op_name, random_state_kept, written_by

Sizes = tuple[int, ...]

_RESHAPES = {"view", "reshape", "flatten"}
_LINEAR = {"linear", "addmm", "matmul", "mm"}


@dataclass
class RealReshape:
    site: Site
    before: Sizes
    target: Sizes  # as requested, with its -1
    feeds_linear: bool = False


@dataclass
class RealRun:
    """What torch did. `error` is None if `forward` returned."""

    error: BaseException | None = None
    site: Site | None = None  # of the error
    outputs: list[Sizes] = field(default_factory=list)
    results: dict[str, list[Sizes]] = field(default_factory=dict)  # of the watched modules
    reshapes: list[RealReshape] = field(default_factory=list)

    def refuse_unsuitable_inputs(self) -> None:
        """Raise InputError if the call failed on its arguments, before any line of the model."""
        at_the_call = self.site is not None and self.site.source is None
        if at_the_call and isinstance(self.error, TypeError) and "argument" in str(self.error):
            raise InputError(f"the inputs do not suit the model: {self.error}")

    @property
    def out_of_memory(self) -> bool:
        return isinstance(self.error, MemoryError) or "allocate memory" in str(self.error)


class _Observer(TorchFunctionMode):
    def __init__(self, watch: Collection[str]) -> None:
        super().__init__()
        self.watch = watch
        self.run = RealRun()
        self.journal = Journal([])
        self.paths = [""]

    def intercept(self, module: nn.Module, path: str, /, *args: Any, **kwargs: Any) -> Any:
        self.paths.append(path)
        try:
            value = as_if_fused(module, args, kwargs, module._call_impl(*args, **kwargs))
        except MODEL_ERRORS as error:
            vars(error).setdefault("module_path", path)
            raise
        finally:
            self.paths.pop()
        if path in self.watch:
            self.run.results[path] = _shapes(value)
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op_name(func)
        for tensor in written_by(func, args, kwargs):
            self.journal.protect(tensor)
        if name in _RESHAPES and args:
            self._note_reshape(name, args, kwargs)
        elif name in _LINEAR and self.run.reshapes:
            self.run.reshapes[-1].feeds_linear = True
        func, args, kwargs = on_cpu(func, args, kwargs)
        try:
            return func(*args, **kwargs)
        except Exception as error:
            vars(error).setdefault("op_name", name)
            raise

    def _note_reshape(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        before = tuple(args[0].shape)
        target: Sequence[Any]
        if name == "flatten":
            target = torch.empty(before, device="meta").flatten(*args[1:], **kwargs).shape
        else:
            given = [*args[1:], *kwargs.values()]
            target = given[0] if given and isinstance(given[0], Sequence) else given
        if all(isinstance(size, int) for size in target):
            site = Site(name, self.paths[-1], frames.current_source())
            self.run.reshapes.append(RealReshape(site, before, tuple(target)))


def run_model(subject: Subject, point: Sequence[int], watch: Collection[str] = ()) -> RealRun:
    """`point` gives each of the subject's names a size. The model is left as it was."""
    sizes = dict(zip(subject.names, point, strict=True))
    generator = torch.Generator().manual_seed(0)

    def make(spec: InputSpec, dtype: torch.dtype) -> torch.Tensor:
        dims = [sizes[dim] if isinstance(dim, str) else dim for dim in spec.dims]
        if dtype.is_floating_point or dtype.is_complex:
            return torch.rand(dims, generator=generator).to(dtype)
        return torch.full(dims, "mask" in (spec.keyword or ""), dtype=dtype)

    observer = _Observer(watch)
    sandbox = subject.sandbox(observer.intercept)
    observer.journal = Journal(sandbox.tensors)
    run = observer.run
    try:
        args, kwargs = subject.arguments(make)
        with random_state_kept(), torch.no_grad(), observer:
            value = frames.call_model(sandbox.model, args, kwargs)
        run.outputs = _shapes(value)
    except MODEL_ERRORS as error:
        source, deliberate = frames.origin_of(error)
        op = vars(error).get("op_name", "raise" if deliberate else "")
        run.site = Site(op, vars(error).get("module_path", ""), source)
        run.error = error.with_traceback(None)
    finally:
        observer.journal.undo()
        sandbox.close()
    return run


def _shapes(value: Any) -> list[Sizes]:
    return [tuple(tensor.shape) for tensor in tensors_in(value)]
