"""What a program's module demands of its inputs before the first op."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import SequenceKey

from sizesolver.ir.claims import claiming, uphold
from sizesolver.ir.context import active

GUARD = "export guard"
GUARDS_MODULE = "_guards_fn"

Check = Callable[..., None]  # of the flat inputs

_NEVER_ENFORCED = 2  # torch lets sizes 0 and 1 through, where a range starts this low


class _Overlay:
    """A Python module with some of its functions replaced."""

    def __init__(self, module: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def generated_check(guards: torch.nn.Module) -> Check:
    """Runs the function that torch has written, one `torch._assert` for each guard."""
    function = _undecorated(guards.forward)
    code = function.__code__.replace(co_filename=__file__)  # it has no lines for a report to name
    names = function.__globals__
    symbolic = {
        "torch": _Overlay(torch, _assert=_uphold),
        "cast_symbool_to_symint_guardless": lambda claim: int(bool(claim)),
    }
    rebuilt = partial(FunctionType, code, closure=function.__closure__)
    traced, real = rebuilt(names | symbolic), rebuilt(names)
    return partial(_check, traced, real)


def _undecorated(function: Any) -> Any:
    """Dynamo's decorator keeps the function in its closure."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    return next((_undecorated(each) for each in held if type(each) is FunctionType), function)


def hook_check(module: GraphModule, placeholders: Sequence[Node]) -> Check | None:
    """A module without such a function holds its inputs against their examples, in a hook."""
    hooks = (getattr(hook, "__name__", "") for hook in module._forward_pre_hooks.values())
    is_on = "_check_input_constraints_pre_hook" in hooks and vars(module).get("validate_inputs", 1)
    if not is_on or hasattr(module, GUARDS_MODULE):
        return None
    examples, ranges = (
        [node.meta.get("val") for node in placeholders],
        vars(module)["range_constraints"],
    )
    return partial(_check, partial(_like, examples, ranges), partial(_ask_torch, examples, ranges))


def _check(traced: Check, real: Check, *inputs: Any) -> None:
    if active.get() is not None:
        with claiming():
            return traced(*inputs)
    try:
        return real(*inputs)
    except Exception as error:
        vars(error)["op_name"] = GUARD
        raise


def _uphold(claim: Any, message: str) -> None:
    uphold(claim, GUARD, message)


def _ask_torch(examples: Sequence[Any], ranges: Any, *inputs: Any) -> None:
    from torch._export.utils import _check_input_constraints_for_graph  # slow to import

    nodes: Any = [SimpleNamespace(meta={"val": example}) for example in examples]
    paths: Any = [((SequenceKey(0), SequenceKey(index)), x) for index, x in enumerate(inputs)]
    _check_input_constraints_for_graph(nodes, paths, ranges)


def _like(examples: Sequence[Any], ranges: Mapping[Any, Any], *inputs: Any) -> None:
    values: dict[Any, Any] = {}  # of the program's symbols
    for example, given in zip(examples, inputs, strict=True):
        if isinstance(example, torch.Tensor):
            _uphold(isinstance(given, torch.Tensor), "the program takes a tensor here")
            with torch._C.DisableTorchFunction():
                declared = example.shape
            _uphold(given.dim() == len(declared), f"the input needs {len(declared)} axes")
            for size, actual in zip(declared, given.shape, strict=True):
                _size_like(size, actual, ranges, values)
        elif isinstance(example, torch.SymInt):
            _size_like(example, given, ranges, values)
        elif isinstance(example, int | float | str):
            is_same = given.__class__ is type(example) and repr(given) == repr(example)
            _uphold(is_same, f"the program was exported for the value {example!r}")


def _size_like(size: Any, actual: Any, ranges: Mapping[Any, Any], values: dict[Any, Any]) -> None:
    formula = formula_of(size)
    if isinstance(formula, int):
        _uphold(actual == formula, f"the program was exported for a size of {formula}")
        return
    if len(formula.free_symbols) > 1:  # an assertion in the graph sees to it
        return
    if (line := linear_form(formula)) is None:
        raise active.get().untraceable(f"an input's size is declared as {formula}")
    symbol, factor, offset = line
    if symbol not in values:
        values[symbol] = (actual - offset) // factor
        if formula != symbol and symbol.is_nonnegative:
            least = int(bool(symbol.is_positive))
            _uphold(values[symbol] >= least, f"the size must have the form {formula}")
    _uphold(actual == factor * values[symbol] + offset, f"the size must equal {formula}")
    if (bounds := ranges.get(formula) if ranges else None) is not None:
        if bounds.lower > _NEVER_ENFORCED:
            _uphold(actual >= int(bounds.lower), f"the size must be at least {bounds.lower}")
        if bounds.upper.is_Integer:
            _uphold(actual <= int(bounds.upper), f"the size must be at most {bounds.upper}")


def formula_of(size: Any) -> Any:
    """An int, or a sympy expression."""
    if type(size) is int:
        return size
    return int(size.node.expr) if size.node.expr.is_number else size.node.expr


def linear_form(formula: Any) -> tuple[Any, int, int] | None:
    """The symbol, factor and offset of a sympy expression such as `2*s + 1`."""
    offset, term = formula.as_coeff_Add()
    factor, symbol = term.as_coeff_Mul()
    is_linear = symbol.is_Symbol and factor.is_Integer and factor > 0 and offset.is_Integer
    return (symbol, int(factor), int(offset)) if is_linear else None
