"""The `torch.nn` layers that layer text may name, and the arguments that each takes."""

import inspect
from functools import cache

from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.loading.layer_spec import Value
from sizesolver.frontends.loading.signatures import required
from sizesolver.spelling import did_you_mean

LAYERS: dict[str, type[nn.Module]] = {
    name: layer
    for name, layer in vars(nn).items()
    if isinstance(layer, type)
    and issubclass(layer, nn.Module)
    and layer.forward is not nn.Module.forward
    and layer.__module__.startswith("torch.nn.modules")
    and not name.endswith(("Loss", "Loss2d"))
}

# Arguments that print() shows for a lazy layer, though its constructor does not take them.
_LAZY_SIZES = ("in_channels", "in_features", "num_features")
_NOT_FOR_TEXT = ("device", "dtype")

NO_THOUSANDS = "write numbers without a thousands comma, as 1176 for 1,176"


@cache
def _parameters(kind: str) -> dict[str, inspect.Parameter]:
    layer = LAYERS[kind]
    if not issubclass(layer, nn.RNNBase):
        return dict(inspect.signature(layer).parameters)
    # The recurrent layers take *args and hand them on to their base class.
    parameters = list(inspect.signature(nn.RNNBase).parameters.values())[1:]
    if layer is nn.RNN:
        parameters.insert(3, parameters[2].replace(name="nonlinearity", default="tanh"))
    return {parameter.name: parameter for parameter in parameters}


def name_arguments(kind: str, values: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    """Every argument under the name that the layer's constructor gives it."""
    if kind == "Identity":
        return {}
    if kind.startswith("Lazy"):
        values = values[1:] if values[:1] == [0] else values
        keywords = {k: v for k, v in keywords.items() if not (k in _LAZY_SIZES and v == 0)}
    if kind.startswith("Upsampling"):  # print() repeats the mode that the class name fixes
        implied = kind.removeprefix("Upsampling").removesuffix("2d").lower()
        keywords = {k: v for k, v in keywords.items() if (k, v) != ("mode", implied)}
    parameters = _parameters(kind)
    names = [name for name in parameters if name not in _NOT_FOR_TEXT]
    if len(values) > len(names):
        hint = f"; {NO_THOUSANDS}" if "Linear" in kind else ""
        raise InputError(f"too many arguments; it takes {', '.join(names) or 'none'}{hint}")
    arguments = dict(zip(names, values, strict=False))
    if not isinstance(arguments.get("bias", True), bool):
        raise InputError(
            f"argument {names.index('bias') + 1} is bias, which is True or False; {NO_THOUSANDS}"
        )
    for name, value in keywords.items():
        if name in arguments:
            raise InputError(f"{name} is given twice")
        if name not in names:
            hint = did_you_mean(name, names) or f"; it takes {', '.join(names) or 'none'}"
            raise InputError(f"unknown argument {name}{hint}")
        arguments[name] = value
    if kind.startswith("Fractional") and not arguments:
        raise InputError(
            "print() hides its settings; add kernel_size, and output_size or output_ratio"
        )
    if missing := [p.name for p in required(parameters.values()) if p.name not in arguments]:
        raise InputError(f"needs {' and '.join(missing)}")
    return arguments


_AT_LEAST_ONE = {
    *_LAZY_SIZES,
    *("out_channels", "out_features", "kernel_size", "stride", "dilation", "groups", "num_groups"),
    *("upscale_factor", "downscale_factor", "num_layers"),
}
_WHOLE_NUMBERS = {
    *_AT_LEAST_ONE,
    *("padding", "output_padding", "output_size", "size", "unflattened_size"),
    *("dim", "start_dim", "end_dim"),
}


def check_argument(kind: str, name: str, value: object) -> None:
    """Refuse sizes that torch accepts in a constructor and then rejects for every input."""
    if name not in _WHOLE_NUMBERS:
        return
    if name == "padding" and isinstance(value, str) and "Conv" in kind:
        return
    may_be_none = name in ("output_size", "size") or _parameters(kind)[name].default is None
    for item in value if isinstance(value, tuple) else (value,):
        if item is None and may_be_none:
            continue
        if not isinstance(item, int) or isinstance(item, bool):
            raise InputError(f"{name} must be a whole number, not {item!r}")
        if name in _AT_LEAST_ONE and item < 1:
            raise InputError(f"{name} must be 1 or more, not {item}")
