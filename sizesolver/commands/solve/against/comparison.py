"""The result of `solve` with `against`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn

from sizesolver.commands.solve.against.differences import Differences
from sizesolver.commands.solve.against.pairing import Specs, paired
from sizesolver.commands.solve.against.report import as_data, report
from sizesolver.commands.solve.answer import Answer
from sizesolver.errors import SizeSolverError
from sizesolver.frontends.exported.modules import is_program
from sizesolver.frontends.loading.models import layers_in, resolve
from sizesolver.report.reported import Reported
from sizesolver.spelling import one_line

_LONGEST_LABEL = 120


class Comparison(Differences, Reported):
    """Where two models differ in the sizes that they take. It is true if they are proved alike.

    Attributes:
        only_first: The sizes that only the first takes; `only_second` likewise.
        both: The sizes that both take.
        unsure: The sizes that one takes, and that the other neither takes nor is sure to refuse.
        other_outputs: Those of `both` at which the outputs have other shapes.
        reasons: For `only_first` and `only_second`, the conditions of the model that refuses them.
        exact: Whether all this is proved for all sizes. If not, `obstacles` says why.
        first: The first model's own `Answer`; `second` likewise.
    """

    to_dict = as_data
    _report = report

    def __bool__(self) -> bool:
        return self.same


def compare(
    given: Sequence[Any],
    specs: Specs,
    answer_for: Callable[..., Answer],
    *,
    train: bool | None,
    verify: bool,
) -> Comparison:
    """`answer_for` solves one model on its inputs."""
    layers, models = [], []
    for letter, model in zip("AB", given, strict=True):
        with _about(letter):
            layers.append(layers_in(model))  # as text, its hidden settings are looked into
            models.append(resolve(layers[-1] or model, train=train, sizes_only=True))
    pairing, answers = paired(models, specs), []
    for letter, text, model, call in zip("AB", layers, models, pairing.calls, strict=True):
        with _about(letter):
            answers.append(answer_for(text or model, *call))
    return Comparison(answers, list(map(_label, given)), pairing, verify=verify)


@contextmanager
def _about(letter: str) -> Iterator[None]:
    try:
        yield
    except SizeSolverError as error:
        error.args = (f"model {letter}: {error}",)
        raise


def _label(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return one_line(os.fsdecode(model), _LONGEST_LABEL)
    if is_program(model):
        return "an exported program"
    named = type(model) if isinstance(model, nn.Module) else model
    return str(getattr(named, "__name__", type(model).__name__))
