"""A wrapper that makes a model take any input size."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from sizesolver.budget import Budget
from sizesolver.commands.fit.arguments import OtherArguments
from sizesolver.commands.fit.axes import Shapes, Specs, names_to_pad, shapes_of, with_any_batch
from sizesolver.commands.fit.cropping import Crop, crop_all
from sizesolver.commands.fit.padding import MODES, pad_end
from sizesolver.commands.fit.plans import Plan, Planner
from sizesolver.commands.fit.sealing import is_only_data
from sizesolver.commands.solve.answer import Answer
from sizesolver.commands.solve.solve import solve
from sizesolver.errors import InputError
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.models import layers_in, resolve
from sizesolver.frontends.loading.printouts import confirm_printout
from sizesolver.frontends.loading.signatures import call_of, signature_of
from sizesolver.ir.call import InputSpec, arguments_of
from sizesolver.ir.call_syntax import parse_call, spelt_call
from sizesolver.ir.structures import Place, replaced, value_at
from sizesolver.ir.tensor import tensors_in
from sizesolver.signals import heeding_handlers
from sizesolver.spelling import did_you_mean, quoted

_MOST_ANSWERS = 64


class Fit(nn.Module):
    """Pads each input up to the next size that `model` accepts, and crops the outputs back.

    The model is solved once for each mode (train, eval, partly frozen) that it is called in,
    and for each value of its other arguments that may matter.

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

    @heeding_handlers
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
        model = layers_in(model) or model
        self.model = resolve(model)
        specs = call_of(self.model, shapes, kwargs)
        if any(spec.assumed for spec in specs):  # a call may well give another value
            specs = call_of(self.model, *spelt_call(specs))
        self.inputs: Specs = specs or parse_call([any_rectangle(infer_shape(self.model))])
        self.padded_names = names_to_pad(self.inputs, pad)
        self.mode, self.crop = mode, crop
        self.values = _one_for_each(value, self.inputs)
        if isinstance(where, Iterable) and not isinstance(where, str):
            where = tuple(where)
        self._question: dict[str, Any] = {"same_size": same_size, "where": where, "budget": budget}
        owner = getattr(self.model, "__self__", self.model)  # a method follows its module's mode
        self._parts = tuple(owner.modules()) if isinstance(owner, nn.Module) else ()
        self._start_afresh()
        self.training = getattr(owner, "training", False)
        self._stated_planner()
        confirm_printout(
            model, lambda one: solve(one, *self.inputs, verify=False, **self._question).sizes
        )

    def _start_afresh(self) -> None:
        self._planners: dict[Hashable, Planner] = {}
        self._numbers: dict[int, float] = {}
        self._only_data: set[frozenset[int]] = set()  # indices of numbers that an answer ignores

    @property
    def answer(self) -> Answer:
        """The valid sizes in the mode that the model is in now, for the arguments stated."""
        return self._stated_planner().answer

    def _stated_planner(self) -> Planner:
        stated = arguments_of(self.inputs)
        args, kwargs = stated.filled([None] * len(self.inputs), stated.values)
        places = [spec.place for spec in self.inputs]
        others = OtherArguments({**dict(enumerate(args)), **kwargs}, places)
        return self._planner(others, any_batch=False)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs, arguments, places = self._inputs(args, kwargs)
        planner, plan = eagerly(self._plan, inputs, arguments, places)
        padded = [
            pad_end(given, amounts, self.mode, value) if any(amounts) else given
            for given, amounts, value in zip(inputs, plan.amounts, self.values, strict=True)
        ]
        output = call_with(self.model, arguments, places, padded)
        if not self.crop:
            return output
        crops: list[Crop] = eagerly(planner.crops, plan, tensors_in(output))
        return crop_all(output, crops) if any(crops) else output

    def _inputs(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[Any, Any], list[Place]]:
        """A call's inputs, all its arguments by position or keyword, and the inputs' places."""
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        places = [self._place(spec, arguments) for spec in self.inputs]
        inputs = [value_at(place, arguments) for place in places]
        for spec, found in zip(self.inputs, inputs, strict=True):
            if not (isinstance(found, int) if spec.is_number else self._is_tensor(found)):
                raise InputError(f"{type(self).__name__} expects {_expected(spec, found)}")
        return inputs, arguments, places

    @staticmethod
    def _is_tensor(value: Any) -> bool:
        return isinstance(value, Tensor)

    def _place(self, spec: InputSpec, arguments: dict[Any, Any]) -> Place:
        """Where this call has an input: by position or by keyword, whichever way it was stated."""
        first, *rest = spec.place
        return spec.place if first in arguments else (self._aliases.get(first, first), *rest)

    def _plan(
        self, tensors: list[Tensor], arguments: dict[Any, Any], places: list[Place]
    ) -> tuple[Planner, Plan]:
        shapes = shapes_of(tensors)
        planner = self._planner_for(shapes, arguments, places)
        return planner, planner.plan(shapes)

    def _planner_for(
        self, shapes: Shapes, arguments: dict[Any, Any], places: list[Place]
    ) -> Planner:
        stated = self.inputs[0].dims[:1]
        any_batch = shapes[0][:1] != stated and int in map(type, stated)
        return self._planner(OtherArguments(arguments, places), any_batch=any_batch)

    def _planner(self, others: OtherArguments, *, any_batch: bool) -> Planner:
        mode = any_batch, bytes([part.training for part in self._parts])
        for ignored in self._only_data:
            if planner := self._planners.get((mode, ignored, others.key(ignoring=ignored))):
                return planner
        specs = others.around(with_any_batch(self.inputs) if any_batch else self.inputs)
        answer = solve(self.model, *specs, verify=False, **self._question)
        require_some_size(answer, specs[0])
        # A number that has changed since the last answer may do so on every call.
        earlier, numbers = self._numbers, others.numbers()
        ignored = frozenset(n for n, number in numbers.items() if earlier.get(n, number) != number)
        if ignored and not is_only_data(self.model, answer, ignored):
            ignored = frozenset()
        if len(self._planners) >= _MOST_ANSWERS:
            del self._planners[next(iter(self._planners))]
        planner = Planner(self.model, answer, self.padded_names)
        self._planners[mode, ignored, others.key(ignoring=ignored)] = planner
        self._numbers, self._only_data = numbers, self._only_data | {ignored}
        return planner

    @cached_property
    def _aliases(self) -> dict[Any, Any]:
        """The position of each parameter's name, and the reverse."""
        parameters = enumerate(signature_of(self.model).parameters.values())
        names = {n: p.name for n, p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
        return names | {name: n for n, name in names.items()}

    def __getstate__(self) -> dict[str, Any]:
        """Plain data and the model, so that a pickle names none of this package's internals.

        A copy solves for its own model, when first called.
        """
        budget = self._question["budget"]
        derived = ("_planners", "_numbers", "_only_data", "_aliases")
        return {
            **{name: part for name, part in super().__getstate__().items() if name not in derived},
            "inputs": dict(zip(("args", "kwargs"), spelt_call(self.inputs), strict=True)),
            "_question": {**self._question, "budget": budget and asdict(budget)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release stored the shapes and the budget as objects."""
        stored = state["inputs"]
        inputs = parse_call(**stored) if isinstance(stored, dict) else parse_call(stored)
        if (budget := state["_question"]["budget"]) is not None:
            budget = Budget(**(budget if isinstance(budget, dict) else vars(budget)))
        question = {**state["_question"], "budget": budget}
        super().__setstate__({**state, "inputs": inputs, "_question": question})
        self._start_afresh()

    def extra_repr(self) -> str:
        shapes = ", ".join(repr(str(spec)) for spec in self.inputs)
        return f"{shapes}, pad={','.join(self.padded_names)!r}, mode={self.mode!r}"


def require_some_size(answer: Answer, spec: InputSpec) -> None:
    if answer.exact and not answer:
        reasons = "; ".join(f"{r.text}, at {r.site}" for r in answer.reasons)
        claim = answer.subject.with_mode(f"no size of {spec} works", " in ")
        raise InputError(f"{claim}: {reasons}")


def call_with(model: Any, arguments: dict[Any, Any], places: Sequence[Place], inputs: Any) -> Any:
    """Call `model` with `inputs` at their places. A structure that keeps its own is not copied."""
    for place, given in zip(places, inputs, strict=True):
        if given is not value_at(place, arguments):
            arguments = replaced(arguments, place, given)
    keywords = {key: part for key, part in arguments.items() if isinstance(key, str)}
    return model(*[part for key, part in arguments.items() if key not in keywords], **keywords)


def _expected(spec: InputSpec, found: Any) -> str:
    how = f"{spec.keyword}=" if spec.keyword else f"positional argument {spec.place[0] + 1}"
    got = "nothing" if found is None else type(found).__name__
    return f"{'an int' if spec.is_number else 'a tensor of shape'} {spec} as {how}, but got {got}"


def eagerly(function: Any, *args: Any) -> Any:
    """Keep `torch.compile` out of the solver."""
    if torch.compiler.is_dynamo_compiling():
        function = torch.compiler.disable(function)
    return function(*args)


def any_rectangle(square: InputSpec) -> InputSpec:
    named = [axis for axis, dim in enumerate(square.dims) if isinstance(dim, str)]
    names = dict(zip(reversed(named), "WHD", strict=False)) if len(named) > 1 else {}
    return replace(square, dims=tuple(names.get(axis, d) for axis, d in enumerate(square.dims)))


def _one_for_each(value: Any, specs: Specs) -> tuple[float, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * len(specs)
    if len(values) != len(specs) or not all(isinstance(number, Real) for number in values):
        raise InputError(f"value is a number, or one for each input, not {value!r}")
    return values
