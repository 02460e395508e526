"""A program's graph as plain steps, nested in the calls of the modules that it was made from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from sizesolver.frontends.exported import guards
from sizesolver.frontends.exported.aten import function_for
from sizesolver.frontends.exported.control import CONTROL, opaque
from sizesolver.frontends.exported.places import Visit, caller_at, plain_path, source_of, visits_of
from sizesolver.ir.claims import claiming
from sizesolver.ir.tensor import CPU

Visits = tuple[Visit, ...]

_TRAINING_FLAGS = ("train", "training")
_COMPARISONS = {operator.eq, operator.ne, operator.ge, operator.gt, operator.le, operator.lt}


@dataclass(frozen=True, slots=True)
class Local:
    """The result of an earlier step."""

    name: str


@dataclass(frozen=True, slots=True)
class Held:
    """A weight, a constant or a module of the program."""

    path: str


@dataclass(frozen=True, slots=True)
class Inner:
    """The body with this index, as a function."""

    index: int


class Instruction(NamedTuple):
    function: Any  # or something `Held`
    args: Any
    kwargs: dict[str, Any]
    caller: Callable[..., Any]
    results: tuple[str, ...]  # with several, the function returns a tuple of them
    last_read: Sequence[str] = ()


class Body(NamedTuple):
    inputs: Sequence[str]
    instructions: Sequence[Instruction]
    output: Any


class Plan:
    """It holds neither the module nor its weights, so that it can be kept as long as the graph.

    Attributes:
        bodies: Of the graph (the last), of its subgraphs, and of each call of a module.
        kinds: The class of each module that is called, by path.
        held: Where the module keeps each thing that is `Held`.
        trains: Whether the program was exported in training mode.
    """

    __slots__ = ("bodies", "code", "held", "kinds", "trains")

    def __init__(self, module: GraphModule) -> None:
        self.code, self.trains = module.code, False
        self.bodies: list[Body] = []
        self.kinds: dict[str, str] = {}
        self.held: dict[str, str] = {}
        _Graph(self, module, "", ())


def attribute(owner: Any, path: str) -> Any:
    return reduce(getattr, path.split("."), owner)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Unlike fx's own, it gives plain lists and dicts."""
    if isinstance(value, list):
        return [mapped(change, item) for item in value]
    if isinstance(value, tuple):
        return tuple([mapped(change, item) for item in value])
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    return change(value)


class _Graph:
    """Adds the bodies of one graph to `plan`, its own last. It runs within the calls `outer`."""

    def __init__(self, plan: Plan, module: GraphModule, prefix: str, outer: Visits) -> None:
        self.plan, self.module, self.prefix = plan, module, prefix
        nodes = list(module.graph.nodes)
        calls = [node for node in nodes if node.op.startswith("call_")]
        self.visits = dict(_visits(calls, outer))
        inputs = [node for node in nodes if node.op == "placeholder"]
        self._add_body(inputs, calls, len(outer), nodes[-1].args[0])

    def _add_body(self, inputs: Any, nodes: list[Node], depth: int, output: Any) -> int:
        steps: list[tuple[Instruction, list[Node]]] = []
        for visit, group in groupby(nodes, lambda node: self.visits[node][depth : depth + 1]):
            if visit:
                steps.append(self._layer_call(visit[0], list(group), depth))
            else:
                steps += [(self._instruction(node), _read_by([node])) for node in group]
        needed: list[Node] = []
        torch.fx.node.map_arg(output, needed.append)
        alive, instructions = {node.name for node in needed}, []
        for step, read in reversed(steps):  # a tensor is freed after its last use, as torch does
            names = {*step.results, *(node.name for node in read)}
            instructions.append(step._replace(last_read=tuple(names - alive)))
            alive |= names
        given = [node.name for node in inputs]
        self.plan.bodies.append(Body(given, instructions[::-1], self._operands(output, ())))
        return len(self.plan.bodies) - 1

    def _layer_call(self, visit: Visit, nodes: list[Node], depth: int) -> Any:
        inside, inputs = set(nodes), _read_by(nodes)
        results = [node for node in nodes if not inside.issuperset(node.users)]
        output = results[0] if len(results) == 1 else tuple(results)
        index = self._add_body(inputs, nodes, depth + 1, output)
        self.plan.kinds[visit.path] = visit.kind
        args, names = (index, *[Local(n.name) for n in inputs]), tuple(n.name for n in results)
        return Instruction(Held(visit.path), args, {}, caller_at(None), names), inputs

    def _instruction(self, node: Node) -> Instruction:
        is_opaque = (
            isinstance(node.target, HigherOrderOperator) and node.target.name() not in CONTROL
        )
        args, kwargs = self._operands(
            (node.args, node.kwargs), None if is_opaque else self.visits[node]
        )
        function = partial(opaque, node.target) if is_opaque else self._function(node)
        return Instruction(function, args, kwargs, caller_at(source_of(node)), (node.name,))

    def _function(self, node: Node) -> Any:
        target: Any = node.target
        if node.op == "call_method":
            return lambda owner, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
        if node.op == "call_module" and target == guards.GUARDS_MODULE:
            return guards.generated_check(attribute(self.module, target))
        if node.op == "call_module":
            return self._held(target)
        if isinstance(target, HigherOrderOperator):
            return CONTROL[target.name()]
        if isinstance(target, OpOverload):
            self.plan.trains |= _trains(node, target)
            return function_for(target, _results_used(node))
        if target in _COMPARISONS and all(map(_asserts, node.users)):
            return claiming()(target)
        return _sum if target is getattr(torch, "sym_sum", None) else target

    def _operands(self, value: Any, visits: Visits | None) -> Any:
        """Subgraphs run within `visits`. With None, they are left to torch."""

        def operand(leaf: Any) -> Any:
            if not isinstance(leaf, Node):
                return CPU if isinstance(leaf, torch.device) else leaf
            if leaf.op != "get_attr":
                return Local(leaf.name)
            found = attribute(self.module, path := str(leaf.target))
            if not isinstance(found, GraphModule):
                return self._held(path)
            if visits is None:
                return found
            _Graph(self.plan, found, f"{self.prefix}{path}.", visits)
            return Inner(len(self.plan.bodies) - 1)

        return mapped(operand, value)

    def _held(self, path: str) -> Held:
        self.plan.held[plain := plain_path(self.prefix + path)] = self.prefix + path
        return Held(plain)


def _visits(nodes: Sequence[Node], outer: Visits) -> Iterator[tuple[Node, Visits]]:
    """Bookkeeping stays with the node before it, so that it cuts no call in two."""
    visits = outer
    for node in nodes:
        own = visits_of(node)
        if own is not None and node.target is not operator.getitem:
            within = [visit.path for visit in own[: len(outer)]] == [v.path for v in outer]
            visits = outer + own[len(outer) :] if within else outer
        yield node, visits


def _read_by(nodes: Iterable[Node]) -> list[Node]:
    """The values that they take from outside, tensors first."""
    inside = dict.fromkeys(nodes)
    read = dict.fromkeys(each for node in inside for each in node.all_input_nodes)
    outside = [each for each in read if each not in inside and each.op != "get_attr"]
    return sorted(outside, key=lambda node: not isinstance(node.meta.get("val"), torch.Tensor))


def _results_used(node: Node) -> frozenset[int] | None:
    if any(user.target is not operator.getitem for user in node.users):
        return None
    return frozenset([0, *(user.args[1] for user in node.users if user.users)])  # type: ignore[list-item]


def _asserts(node: Node) -> bool:
    return node.target is torch.ops.aten._assert_scalar.default


def _trains(node: Node, op: OpOverload) -> bool:
    given = dict(zip((each.name for each in op._schema.arguments), node.args, strict=False))
    # Instance norm is decomposed to a batch norm that always takes statistics, and keeps none.
    is_flagged = any((given | node.kwargs).get(flag) is True for flag in _TRAINING_FLAGS)
    return is_flagged and ("batch_norm" not in op.name() or given.get("running_mean") is not None)


def _sum(*terms: Any) -> Any:
    return sum(terms[0] if isinstance(terms[0], list | tuple) else terms)
