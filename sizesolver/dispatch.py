"""Standing between torch and its kernels, on this thread alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_STATISTICS = {"running_mean", "running_var"}  # batch norm's schema does not say that it writes

_FILLS = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}


class Schema(NamedTuple):
    """What an ATen op's schema says."""

    names: tuple[str, ...]  # of its arguments
    written: tuple[str, ...]
    allocates: bool
    pointwise: bool
    with_generator: Any  # for a random op, the form of it that takes one

    def targets(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """The arguments that this call writes to."""
        named = dict(zip(self.names, args, strict=False)) | kwargs if self.written else {}
        return [named.get(name) for name in self.written] if named.get("training", True) else []


@cache
def has_kernel(func: Any, key: str) -> bool:
    """Whether an op has a kernel of its own for that dispatch key."""
    name = func.name()
    is_known = torch._C._dispatch_has_kernel(name)
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


@cache
def schema_of(func: Any) -> Schema:
    schema, tags = func._schema, func.tags
    names = tuple(argument.name for argument in schema.arguments)
    written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    is_random = torch.Tag.nondeterministic_seeded in tags or "generator" in names
    return Schema(
        names,
        (*written, *_STATISTICS.intersection(names)),
        any(result.alias_info is None for result in schema.returns),
        torch.Tag.pointwise in tags,
        (_form_with_generator(func) or _filling_for(func)) if is_random else None,
    )


def _form_with_generator(func: Any) -> Any:
    def arguments_of(form: Any) -> set[tuple[str, str]]:
        return {(argument.name, str(argument.type)) for argument in form._schema.arguments}

    wanted = {pair for pair in arguments_of(func) if pair[0] != "generator"}
    wanted.add(("generator", "Optional[Generator]"))
    forms = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    return next((form for form in forms if arguments_of(form) == wanted), None)


def _filling_for(func: Any) -> Any:
    """In older releases of torch, `rand_like` and its kin take no generator."""
    fill = _FILLS.get(func.overloadpacket.__name__)

    def draw(like: torch.Tensor, *ends: int, generator: Any, **options: Any) -> Any:
        return getattr(torch.empty_like(like, **options), str(fill))(*ends, generator=generator)

    return fill and draw


class PerThreadMode(TorchDispatchMode):
    """Entering a mode in the usual way sets flags for the whole process, and imports a compiler."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __enter__(self) -> Any:
        self._depth = torch._C._len_torch_dispatch_stack()
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *error: object) -> None:
        while torch._C._len_torch_dispatch_stack() > self._depth:
            torch._C._pop_torch_dispatch_stack(None)


@contextmanager
def without_function_modes() -> Iterator[None]:
    """Switching torch functions off would do, but then some releases fail to import dynamo."""
    depth = torch._C._len_torch_function_stack()
    modes = [torch._C._pop_torch_function_stack() for _ in range(depth)]
    try:
        with torch._C._EnableTorchFunction():
            yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)


@contextmanager
def without_dispatch_modes() -> Iterator[None]:
    """Unlike switching dispatch off, this lets another mode be entered."""
    depth = torch._C._len_torch_dispatch_stack()
    modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(depth)]
    try:
        yield
    finally:
        for mode in reversed(modes):
            torch._C._push_on_torch_dispatch_stack(mode)


def drawn_from(twin_of: Callable[[Any], Any], func: Any, args: Any, kwargs: Any) -> Any:
    """Call a random op with a twin of the generator that it would have used."""
    op = schema_of(func)
    place = op.names.index("generator") if "generator" in op.names else len(args)
    given = args[place] if place < len(args) else kwargs.get("generator")
    twin = twin_of(given or torch.default_generator)
    return op.with_generator(*args[:place], **kwargs | {"generator": twin})


class _PrivateDraws(PerThreadMode):
    def __init__(self) -> None:
        super().__init__()
        self.twin = torch.Generator().set_state(torch.get_rng_state())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        random = isinstance(func, torch._ops.OpOverload) and schema_of(func).with_generator
        device = next(
            (a.device for a in args if isinstance(a, torch.Tensor)), (kwargs or {}).get("device")
        )
        if random and str(device or "cpu") == "cpu":
            return drawn_from(self._twin_of, func, args, kwargs or {})
        return func(*args, **kwargs or {})

    def _twin_of(self, generator: torch.Generator) -> torch.Generator:
        if generator is not torch.default_generator:
            return generator
        if generator.initial_seed() != self.twin.initial_seed():  # the code has set a seed
            self.twin.set_state(generator.get_state())
        return self.twin


@contextmanager
def private_draws() -> Iterator[None]:
    """Leave torch's generator as it is, without rewinding what other threads draw from it."""
    seed, state = torch.initial_seed(), torch.get_rng_state()
    try:
        with _PrivateDraws():
            yield
    finally:
        just_seeded = torch.Generator().manual_seed(seed).get_state()  # the same seed, set again
        if torch.initial_seed() != seed or torch.equal(torch.get_rng_state(), just_seeded):
            torch.set_rng_state(state)
