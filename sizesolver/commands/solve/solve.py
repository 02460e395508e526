"""Which sizes does a model accept?"""

from collections.abc import Iterable, Mapping
from typing import Any, overload

from sizesolver.budget import Budget
from sizesolver.commands.solve.against.comparison import Comparison, compare
from sizesolver.commands.solve.answer import Answer
from sizesolver.engine.engine import Engine
from sizesolver.engine.question import Question
from sizesolver.engine.where import parse_where
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.ir.call_syntax import parse_call


@overload
def solve(model: Any, *shapes: object, against: None = None, **options: Any) -> Answer: ...
@overload
def solve(model: Any, *shapes: object, against: object, **options: Any) -> Comparison: ...
def solve(  # type: ignore[misc]
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    against: Any = None,
    flatten: int | None = None,
    same_size: bool = False,
    lossless: bool = False,
    where: str | Iterable[str] | None = None,
    verify: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Answer | Comparison:
    """The sizes at which `model` runs and the question's conditions hold.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per argument, such as `"1,3,H,W"`. With none, the first layer tells.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        against: A second model, such as an export of the first. The result is then a `Comparison`.
        flatten: The width that the flatten before the head must have. Later layers need not fit.
        same_size: Keep the sizes at which the output's spatial sizes equal the input's.
        lossless: Keep the sizes at which no border row or column is dropped before the output.
        where: Further conditions, such as `"H <= 1024"` or `"layer4.shape[2] >= 7"`.
        verify: Run the real model at the answer's members and edges.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on validation, and on checking size by size where there is no proof.
    """
    question = Question(flatten, same_size, lossless, where=parse_where(where))

    @confirming_printouts(lambda answer: answer.sizes)
    def answer_for(model: Any, *shapes: object, kwargs: Any = None) -> Answer:
        engine = Engine.of(model, shapes, kwargs=kwargs, train=train, budget=budget)
        return Answer(engine, question, engine.decide(question, verify=verify))

    if against is None:
        return answer_for(model, *shapes, kwargs=kwargs)
    specs = parse_call(shapes, kwargs)
    return compare((model, against), specs, answer_for, train=train, verify=verify)
