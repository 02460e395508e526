"""The dispatch mode that keeps the peak of live bytes and the FLOPs, and each call's share."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from sizesolver.dispatch import PerThreadMode, has_kernel
from sizesolver.frontends.python.hollow import Hollow
from sizesolver.frontends.python.meter import Meter
from sizesolver.frontends.python.metering.flops import flops_of
from sizesolver.frontends.python.metering.hollowing import Hollowing, NeedsValues
from sizesolver.ir.records import Charge, Cost
from sizesolver.ir.tensor import storage_key, tensors_in

_COMPOSITE = "CompositeImplicitAutograd"
_KINDS = ("weights", "input", "activations", "gradients", "optimizer")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys(
        [torch.sparse_csr, torch.sparse_bsr], ("crow_indices", "col_indices", "values")
    ),
    **dict.fromkeys(
        [torch.sparse_csc, torch.sparse_bsc], ("ccol_indices", "row_indices", "values")
    ),
}


class Ledger(PerThreadMode):
    """With no `hollowing`, ops run for real. `unwatched` calls our own code, or ends the pass."""

    def __init__(self, hollowing: Hollowing | None, unwatched: Callable[..., Any]) -> None:
        super().__init__()
        self.current = Charge("", None)
        self.charges = [self.current]
        self._hollowing, self._unwatched = hollowing, unwatched
        self._meter, self._peak = Meter({}), 0
        self._made: dict[int, tuple[str, Charge]] = {}  # by storage: its kind, and its maker
        self._at_peak: list[tuple[int, tuple[str, Charge]]] = []
        self._weights: dict[int, tuple[Tensor, int]] = {}  # by storage, with their bytes
        self._users: dict[int, Charge] = {}  # the first of each weight
        self._nodes: list[tuple[int, Charge]] = []  # from which autograd node on each call records

    def add_weights(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if not torch.nn.parameter.is_lazy(tensor) and torch._C._has_storage(tensor):
                size = tensor.untyped_storage().nbytes()
                if isinstance(tensor, torch.nn.Parameter):  # a large made-up one repeats an element
                    size = max(size, tensor.nbytes)
                self._weights.setdefault(storage_key(tensor), (tensor, size))

    def add_inputs(self, tensors: Iterable[Tensor | int]) -> None:
        for tensor in tensors:
            self.charges.append(Charge("", "input"))
            self._count(_holders(tensor), [], "input", self.charges[-1])

    @contextmanager
    def charging(self, path: str, op: str | None) -> Iterator[Charge]:
        """What the backward pass calls again, as for a checkpoint, is no new call."""
        outer, charge = self.current, Charge(path, op, self.current)
        if (node := torch._C._current_autograd_node()) is None:
            self.charges.append(charge)
            self.current = charge
        else:
            self.current = self._maker_of(node)
        self._nodes.append((torch.autograd._get_sequence_nr(), self.current))
        try:
            yield charge
        finally:
            self.current = outer
            self._nodes.append((torch.autograd._get_sequence_nr(), outer))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            raise NeedsValues
        if has_kernel(func, _COMPOSITE) and not has_kernel(func, "CPU"):  # in inference mode
            with self:
                return func.decompose(*args, **kwargs or {})
        with torch._C.DisableTorchFunction():
            return self._unwatched(self._call, func, args, kwargs or {})

    def __enter__(self) -> Any:
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *error: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = tensors_in([*args, *kwargs.values()])
        if self._hollowing and func.is_view and len(given) == 1 and type(args[0]) is Hollow:
            return self._hollowing.view(func, args, kwargs)
        if self._hollowing is None:
            result = func(*args, **kwargs)
        else:
            result = self._hollowing.call(func, args, kwargs, given)
        node = torch._C._current_autograd_node()
        charge = self.current if node is None else self._maker_of(node)
        charge.flops += flops_of(func, args, kwargs, result)
        holders = _holders(given)
        if func is torch.ops.aten.lift_fresh.default:  # `torch.tensor` has just made its operand
            holders = []
        for tensor in holders:
            if (key := storage_key(tensor)) not in self._meter.live and key not in self._users:
                self.add_weights([tensor] if tensor.is_cpu else [])
                self._users[key] = charge
        made = _holders(result)
        self._count(made, holders, "activations" if node is None else "gradients", charge)
        return result

    def _maker_of(self, node: Any) -> Charge:
        if hasattr(node, "variable"):
            return self._users.get(storage_key(node.variable), self.current)
        place = bisect.bisect_right(self._nodes, node._sequence_nr(), key=itemgetter(0))
        return self._nodes[place - 1][1] if place else self.current

    def _count(self, made: list[Tensor], given: list[Tensor], kind: str, charge: Charge) -> None:
        for key in self._meter.add(made, given):
            self._made[key] = kind, charge
        if self._meter.taken > self._peak:
            self._peak, live = self._meter.taken, self._meter.live
            self._at_peak = list(zip(live.values(), map(self._made.get, live), strict=True))  # type: ignore[arg-type]

    def cost(self, trained: Iterable[Tensor], states: int, caveat: str | None) -> Cost:
        """An optimizer keeps so many `states` for each of the `trained` parameters."""
        root, held = self.charges[0], list(self._at_peak)
        for key, (_, size) in self._weights.items():
            held.append((size, ("weights", self._users.get(key, root))))
        for tensor in trained:
            user = self._users.get(storage_key(tensor), root)
            held.append((states * tensor.nbytes, ("optimizer", user)))
        parts = Counter[str]()
        for size, (kind, charge) in held:
            parts[kind] += size
            charge.memory += size
        for charge in reversed(self.charges):
            if charge.parent is not None:
                charge.parent.memory += charge.memory
                charge.parent.flops += charge.flops
        by_kind = {kind: parts[kind] for kind in _KINDS}
        return Cost(parts.total(), root.flops, by_kind, self.charges[1:], caveat)


def _holders(value: Any) -> list[Tensor]:
    """The tensors whose storages stand for the memory of those in `value`."""
    found = []
    for tensor in tensors_in(value):
        if type(tensor) is Hollow:
            found.append(tensor.blank)
        elif tensor.layout in _SPARSE_PARTS:
            found += [getattr(tensor.detach(), part)() for part in _SPARSE_PARTS[tensor.layout]]
        else:
            found.append(tensor)
    return found
