"""A wrapper that makes a model take any input size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from sizesolver.budget import Budget
from sizesolver.commands.fit.axes import Shapes, Specs, names_to_pad, with_any_batch
from sizesolver.commands.fit.cropping import Crop, crop_all
from sizesolver.commands.fit.padding import MODES, pad_end
from sizesolver.commands.fit.plans import Plan, Planner
from sizesolver.commands.solve.answer import Answer
from sizesolver.commands.solve.solve import solve
from sizesolver.errors import InputError
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.models import layers_in, resolve
from sizesolver.frontends.loading.printouts import confirm_printout
from sizesolver.frontends.loading.signatures import suited
from sizesolver.ir.call import InputSpec
from sizesolver.ir.call_syntax import parse_call, spelt_call
from sizesolver.ir.structures import parts_of, replaced
from sizesolver.ir.tensor import tensors_in
from sizesolver.spelling import did_you_mean, quoted

_MOST_MODES = 8


class Fit(nn.Module):
    """Pads each input up to the next size that `model` accepts, and crops the outputs back.

    The model is solved once for each mode (train, eval, partly frozen) that it is called in.

    Args:
        model: A module, any callable, or MODEL text. It becomes the attribute `model`.
        shapes: One per argument, such as `"N,3,H,W"`. With none, the first layer tells.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        pad: The names that may grow. By default those on spatial axes, so never the batch.
        mode: What to pad with: "constant", "reflect", "replicate" or "circular".
        value: The constant; or one for each input.
        crop: Whether to crop the outputs.
        same_size: Pad until the output's spatial sizes equal the input's.
        where: Further conditions on the padded size, such as `"H % 64 == 0"`.
        budget: How far to check sizes where there is no proof.
    """

    __module__ = "sizesolver"  # the name that pickles use

    def __init__(
        self,
        model: Any,
        *shapes: object,
        kwargs: Mapping[str, object] | None = None,
        pad: str | Iterable[str] | None = None,
        mode: str = "constant",
        value: float | Sequence[float] = 0,
        crop: bool = True,
        same_size: bool = False,
        where: str | Iterable[str] | None = None,
        budget: Budget | None = None,
    ) -> None:
        super().__init__()
        if mode not in MODES:
            hint = did_you_mean(str(mode), MODES) or f"; use one of {', '.join(MODES)}"
            raise InputError(f"unknown padding mode {quoted(mode)}{hint}")
        specs = parse_call(shapes, kwargs)
        model = layers_in(model) or model
        self.model = resolve(model)
        self.inputs: Specs = suited(self.model, specs) or parse_call(
            [_any_rectangle(infer_shape(self.model))]
        )
        self.padded_names = names_to_pad(self.inputs, pad)
        self.mode, self.crop = mode, crop
        self.values = _one_for_each(value, self.inputs)
        where = (
            tuple(where) if isinstance(where, Iterable) and not isinstance(where, str) else where
        )
        self._question: dict[str, Any] = {"same_size": same_size, "where": where, "budget": budget}
        owner = getattr(self.model, "__self__", self.model)  # a method follows its module's mode
        self._parts = tuple(owner.modules()) if isinstance(owner, nn.Module) else ()
        self._planners: dict[tuple[bool, bytes], Planner] = {}
        self.training = getattr(owner, "training", False)
        self._planner(any_batch=False)
        confirm_printout(
            model, lambda one: solve(one, *self.inputs, verify=False, **self._question).sizes
        )

    @property
    def answer(self) -> Answer:
        """The valid sizes in the mode that the model is in now."""
        return self._planner(any_batch=False).answer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        inputs = [_input_at(spec, arguments) for spec in self.inputs]
        planner, plan = _eagerly(self._plan, inputs)
        for spec, given, amounts, value in zip(
            self.inputs, inputs, plan.amounts, self.values, strict=True
        ):
            if any(amounts):
                padded = (
                    given + amounts[0]
                    if spec.is_number
                    else pad_end(given, amounts, self.mode, value)
                )
                arguments = replaced(arguments, spec.place, padded)
        output = self.model(*[arguments.pop(index) for index in range(len(args))], **arguments)
        if not self.crop:
            return output
        crops: list[Crop] = _eagerly(_crops, planner, plan, tensors_in(output))
        return crop_all(output, crops) if any(crops) else output

    def _plan(self, tensors: list[Tensor]) -> tuple[Planner, Plan]:
        shapes, stated = _shapes(tensors), self.inputs[0].dims[:1]
        planner = self._planner(any_batch=shapes[0][:1] != stated and int in map(type, stated))
        return planner, planner.plan(shapes)

    def _planner(self, *, any_batch: bool) -> Planner:
        key = any_batch, bytes([part.training for part in self._parts])
        planner = self._planners.get(key)
        if planner is None:
            specs = with_any_batch(self.inputs) if any_batch else self.inputs
            answer = solve(self.model, *specs, verify=False, **self._question)
            if answer.exact and not answer:
                reasons = "; ".join(f"{r.text}, at {r.site}" for r in answer.reasons)
                raise InputError(f"no size of {specs[0]} works in {answer.mode} mode: {reasons}")
            if len(self._planners) >= _MOST_MODES:
                self._planners.clear()
            planner = self._planners[key] = Planner(self.model, answer, self.padded_names)
        return planner

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and the model, so that a pickle names none of this package's internals.

        A copy solves for its own model, when first called.
        """
        budget = self._question["budget"]
        return {
            **super().__getstate__(),
            "inputs": dict(zip(("args", "kwargs"), spelt_call(self.inputs), strict=True)),
            "_question": {**self._question, "budget": budget and asdict(budget)},
            "_planners": {},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release stored the shapes and the budget as objects."""
        inputs = (
            parse_call(**stored)
            if isinstance(stored := state["inputs"], dict)
            else parse_call(stored)
        )
        budget = state["_question"]["budget"]
        if budget is not None:
            budget = Budget(**(budget if isinstance(budget, dict) else vars(budget)))
        question = {**state["_question"], "budget": budget}
        super().__setstate__({**state, "inputs": inputs, "_question": question})

    def extra_repr(self) -> str:
        shapes = ", ".join(repr(str(spec)) for spec in self.inputs)
        return f"{shapes}, pad={','.join(self.padded_names)!r}, mode={self.mode!r}"


def _input_at(spec: InputSpec, arguments: dict[Any, Any]) -> Any:
    found = arguments.get(spec.place[0])
    for key in spec.place[1:]:
        found = (parts_of(found) or {}).get(key)
    if not isinstance(found, int if spec.is_number else Tensor):
        how = (
            f"as {spec.keyword}=" if spec.keyword else f"as positional argument {spec.place[0] + 1}"
        )
        got = "nothing" if found is None else type(found).__name__
        what = "an int" if spec.is_number else "a tensor of shape"
        raise InputError(f"Fit expects {what} {spec} {how}, but got {got}")
    return found


def _shapes(inputs: Iterable[Any]) -> Shapes:
    return tuple([(n,) if isinstance(n, int) else tuple(map(int, n.shape)) for n in inputs])


def _crops(planner: Planner, plan: Plan, tensors: list[Tensor]) -> list[Crop]:
    return planner.crops(plan, _shapes(tensors))


def _eagerly(function: Any, *args: Any) -> Any:
    """Keep `torch.compile` out of the solver."""
    if torch.compiler.is_dynamo_compiling():
        function = torch.compiler.disable(function)
    return function(*args)


def _any_rectangle(square: InputSpec) -> InputSpec:
    named = [axis for axis, dim in enumerate(square.dims) if isinstance(dim, str)]
    names = dict(zip(reversed(named), "WHD", strict=False)) if len(named) > 1 else {}
    return replace(square, dims=tuple(names.get(axis, d) for axis, d in enumerate(square.dims)))


def _one_for_each(value: Any, specs: Specs) -> tuple[float, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * len(specs)
    if len(values) != len(specs) or not all(isinstance(number, Real) for number in values):
        raise InputError(f"value is a number, or one for each input, not {value!r}")
    return values
