"""Calls of any registered op, from torch's own samples, and how they compare with its rule."""

import random
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import torch
from concrete import disagreement
from gaps import is_known
from hypothesis import settings
from oracle import FellBack, sizes_that_run
from torch.overrides import resolve_name
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import sizesolver.rules  # noqa: F401 - registers the rules
from sizesolver.ir.context import NoRule
from sizesolver.rules.api import RULES

DTYPES = (torch.float32, torch.int64, torch.bool)


def spelling(op):
    """Such as `torch.linalg.det`, `F.pad`, `Tensor.add_` or `Tensor.T`."""
    if isinstance(op, str):
        return op
    name = resolve_name(op) or f"{getattr(op, '__module__', None) or 'torch'}.{op.__name__}"
    name = name.replace("torch.nn.functional.", "F.").replace("torch.Tensor.", "Tensor.")
    return name.removesuffix(".__get__")


def base_name(op):
    """What the function, the method and the in-place form of an op have in common."""
    name = spelling(op).rpartition(".")[2]
    return name if name.endswith("__") else name.removesuffix("_")


OPS = sorted(RULES, key=spelling)


class Call(NamedTuple):
    args: tuple
    kwargs: dict

    def tensors(self):
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, torch.Tensor)]

    def with_tensors(self, change):
        return tree_map_only(torch.Tensor, change, self)

    def __str__(self):
        shown = self.with_tensors(lambda t: f"{_dtype_name(t)}{list(t.shape)}")
        return f"{shown.args} {shown.kwargs}"


def _dtype_name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


@cache
def _entries_by_name():
    profile = settings.get_current_profile_name()
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    settings.load_profile(profile)  # that import loads torch's own
    entries = defaultdict(list)
    for entry in op_db:
        for name in (entry.name, *[alias.name for alias in entry.aliases]):
            entries[name].append(entry)
    return entries


def _sampled_name(op):
    """The op's own name in `op_db`, or else its last part; None if it has neither."""
    owner, base = spelling(op).rpartition(".")[0].removeprefix("torch."), base_name(op)
    names = [f"{'nn.functional' if owner == 'F' else owner}.{base}", base, f"nn.functional.{base}"]
    return next((name for name in names if name in _entries_by_name()), None)


def names_without_a_rule():
    return sorted(_entries_by_name().keys() - set(map(_sampled_name, OPS)))


@cache
def _samples(name, dtype):
    """In a fixed order, whose first few are varied."""
    torch.default_generator.manual_seed(0)
    samples = []
    for entry in _entries_by_name().get(name, ()):
        if dtype is None and entry.error_inputs_func:
            samples += [error.sample_input for error in entry.error_inputs("cpu")]
        elif dtype in entry.supported_dtypes("cpu"):
            samples += entry.sample_inputs("cpu", dtype, set_seed=False)
    random.Random(0).shuffle(samples)
    return samples


def _takes(op, call):
    """Samples are written for one spelling of an op; another may have other parameters."""
    args, kwargs = call.with_tensors(torch.clone)
    try:
        return op(*args, **kwargs) is not NotImplemented
    except Exception as error:
        return not isinstance(error, TypeError)


def sample_calls(op, dtype):
    """Torch's own samples for the op. With `dtype=None`, those that it must reject."""
    for sample in _samples(_sampled_name(op), dtype):
        call = Call((sample.input, *sample.args), sample.kwargs)
        plain = all(t.layout == torch.strided and not t.is_meta for t in call.tensors())
        if plain and "out" not in call.kwargs and _takes(op, call):
            yield call


def generic_calls(op, dtype):
    """Calls with one or two operands, for an op that torch has no samples of."""
    if _sampled_name(op) or dtype is None:
        return []
    shapes = [[(2, 3)], [(2, 3), (3,)], [(3, 1), (2, 3, 4)]]
    operands = [tuple(torch.ones(dims, dtype=dtype) for dims in each) for each in shapes]
    calls = [Call(args, {}) for args in (*operands, (*operands[0], 2))]
    return [call for call in calls if _takes(op, call)]


def _resized(tensor, axes, size):
    for axis in axes:
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    if tensor.is_floating_point() and axes[-2:] == [tensor.ndim - 2, tensor.ndim - 1]:
        tensor = torch.eye(size, dtype=tensor.dtype).expand_as(tensor)  # it can be inverted
    return tensor.clone(memory_format=torch.contiguous_format)


def _runs_at_a_symbolic_size(op, call, *, shared):
    """Compare around the call's last size, which becomes a name in one operand or in all."""
    leaves, structure = tree_flatten(call)
    tensors = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    if tensors:
        first = next(iter(tensors))
        size = max(tensors[first].shape[-1:], default=0)
        # Further operands of other dtypes stay real: they are indices or masks.
        named = {
            i: [axis for axis, n in enumerate(t.shape) if n == size]
            for i, t in tensors.items()
            if i == first or (shared and t.dtype == tensors[first].dtype != torch.int64)
        }
    else:  # a factory: the size is among its arguments
        size = max((leaf for leaf in leaves if type(leaf) is int), default=0)
        named = {i: [0] for i, leaf in enumerate(leaves) if type(leaf) is int and leaf == size}
    models = {i: tensors.get(i, torch.ones(max(size, 0))) for i in named}
    if not size > 0 or not all(model.numel() for model in models.values()):
        return False

    def forward(*inputs):
        given = [leaf.clone() if i in tensors else leaf for i, leaf in enumerate(leaves)]
        for i, tensor in zip(named, inputs, strict=True):
            given[i] = tensor if tensors else tensor.shape[0]
        args, kwargs = tree_unflatten(given, structure)
        return op(*args, **kwargs)

    def shape_text(model, axes):
        dims = ["L" if axis in axes else str(n) for axis, n in enumerate(model.shape)]
        return f"{','.join(dims) or '()'}:{_dtype_name(model)}"

    shapes = [shape_text(models[i], axes) for i, axes in named.items()]
    sizes = sorted({1, 2, size - 1, size, size + 1, 2 * size} - {0})

    def inputs_at(n):
        return [_resized(models[i], axes, n) for i, axes in named.items()]

    try:
        return bool(sizes_that_run(forward, shapes, inputs_at, sizes))
    except FellBack:
        return False
    except AssertionError as fault:
        fault.add_note(f"with the inputs {shapes}")
        raise


def agrees_at_its_sizes(op, call):
    """Whether the rule decides the call. Strides and bounds on the elements are compared too."""
    try:
        fault = disagreement(op, *call.with_tensors(torch.clone))
    except NoRule:
        return False
    assert fault is None, fault
    return True


def agrees_at_symbolic_sizes(op, call):
    """Whether the rule gets the call through a trace, and torch runs it at some size."""
    choices = (False, True) if len(call.tensors()) > 1 else (False,)
    return sum(_runs_at_a_symbolic_size(op, call, shared=shared) for shared in choices) > 0


def verdict(check, op, call):
    """What `check` says, or False at a known gap. AssertionError means a new disagreement."""
    try:
        return check(op, call)
    except AssertionError as fault:
        if is_known(base_name(op), str(fault)):
            return False
        fault.add_note(f"in {spelling(op)} {call}")
        raise
