"""The peak memory and the FLOPs of a model at one size."""

from collections.abc import Sequence

from sizesolver.errors import InputError
from sizesolver.frontends.python.metering.passes import metered
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.records import Cost
from sizesolver.spelling import did_you_mean, quoted

_STATES = {"adam": 2, "adamw": 2, "momentum": 1, "sgd": 0}  # tensors for each parameter


def cost_of(subject: Subject, point: Sequence[int] = (), optimizer: str | None = None) -> Cost:
    """At a valid size, which gives each of the subject's names a value, and in its mode.

    Raises UndecidedError, with the reason, where no figure can be had.
    """
    if subject.is_onnx:
        from sizesolver.frontends.onnx.metering import metered_file  # it needs the onnx package

        return metered_file(subject, point)
    return metered(subject, point, _states_of(optimizer))


def mode_for(optimizer: str | None, train: bool | None) -> bool | None:
    """The `train` of a question: an optimizer implies it."""
    _states_of(optimizer)
    if optimizer is not None and train is False:
        raise InputError("an optimizer needs train mode; leave out train=False")
    return train if optimizer is None else True


def left_out(mode: str, optimizer: str | None) -> str:
    """What a figure for memory does not count, in words."""
    return "without kernel workspaces" + " or optimizer state" * (mode == "train" and not optimizer)


def _states_of(optimizer: str | None) -> int:
    name = "sgd" if optimizer is None else str(optimizer).strip().lower()
    if name not in _STATES:
        choices, hint = ", ".join(_STATES), did_you_mean(name, _STATES)
        raise InputError(f"optimizer is one of {choices}, not {quoted(optimizer)}{hint}")
    return _STATES[name]
