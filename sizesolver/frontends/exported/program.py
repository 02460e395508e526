"""An exported module, rebuilt as a tree of modules with the paths that the original had."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.fx import Graph, GraphModule
from torch.utils._pytree import tree_unflatten

from sizesolver.frontends.exported.calls import Entrance
from sizesolver.frontends.exported.modules import is_locked, is_own_hook
from sizesolver.frontends.exported.places import plain_path
from sizesolver.frontends.exported.plans import Held, Inner, Local, Plan, attribute, mapped

_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_HOOK_OPTIONS = (
    *("_forward_pre_hooks_with_kwargs", "_forward_hooks_with_kwargs"),
    "_forward_hooks_always_called",
)

_plans: WeakKeyDictionary[Graph, Plan] = WeakKeyDictionary()


class Layer(nn.Module):
    """Stands for one of the original modules, and runs the nodes that a call of it has left."""

    _program: Program

    def forward(self, body: int, /, *inputs: Any) -> Any:
        return self._program.run(body, *inputs)


@lru_cache(maxsize=1024)
def _layer_class(kind: str) -> type[Layer]:
    """Named as the original's class, for reports."""
    module, _, name = kind.rpartition(".")
    return type(name, (Layer,), {"__module__": module})


class Program(nn.Module):
    """Does what `module` does, with the same weights. In a real run, ATen's own ops do the work."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        plan = _plans.get(module.graph)
        if plan is None or plan.code != module.code:
            plan = _plans[module.graph] = Plan(module)
        self._plan, self._entrance = plan, Entrance(module)
        weights = module.named_parameters(remove_duplicate=False)
        for path, own in {**{plain_path(name): name for name, _ in weights}, **plan.held}.items():
            self._keep(path, attribute(module, own))
        for path in plan.kinds:
            self._layer(path)
        for name in _HOOKS:
            hooks = vars(module)[name].items()
            vars(self)[name].update({key: hook for key, hook in hooks if not is_own_hook(hook)})
        for name in _HOOK_OPTIONS:
            vars(self)[name].update(vars(module)[name])
        self.train(module.training and not is_locked(module))

    def _layer(self, path: str) -> nn.Module:
        if not path:
            return self
        parent, _, name = path.rpartition(".")
        children: Any = self._layer(parent)._modules
        if name not in children:
            children[name] = _layer_class(self._plan.kinds.get(path, f"{__name__}.Module"))()
            vars(children[name])["_program"] = self
        return children[name]

    def _keep(self, path: str, value: Any) -> None:
        parent, _, name = path.rpartition(".")
        layer: Any = self._layer(parent)
        if isinstance(value, torch.Tensor):
            (layer._parameters if isinstance(value, nn.Parameter) else layer._buffers)[name] = value
        else:
            (layer._modules if isinstance(value, nn.Module) else vars(layer))[name] = value

    def _find(self, path: str) -> Any:
        found: Any = self
        for name in path.split("."):
            tables = found._modules, found._parameters, found._buffers, vars(found)
            found = next(table[name] for table in tables if name in table)
        return found

    def train(self, mode: bool = True) -> Self:
        """The graph stays as it is, so one that was exported for training has no eval mode."""
        for module in self.modules():
            if isinstance(module, Layer | Program):
                module.training = mode or self._plan.trains
        return self

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        outputs = self.run(-1, *self._entrance.inputs(args, kwargs))
        return tree_unflatten(outputs, self._entrance.gives)

    def run(self, index: int, /, *inputs: Any) -> Any:
        body = self._plan.bodies[index]
        values = dict(zip(body.inputs, inputs, strict=True))

        def value_of(operand: Any) -> Any:
            kind = type(operand)
            if kind is Local:
                return values[operand.name]
            if kind is Held:
                return self._find(operand.path)
            return partial(self.run, operand.index) if kind is Inner else operand

        for function, args, kwargs, caller, results, last_read in body.instructions:
            made = caller(value_of(function), mapped(value_of, args), mapped(value_of, kwargs))
            values.update(zip(results, [made] if len(results) == 1 else made, strict=True))
            del made
            for name in last_read:
                del values[name]
        return mapped(value_of, body.output)
