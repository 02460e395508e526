"""MODEL: turn a built-in name, a file, a module path or layer text into something callable."""

import importlib
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from torch import nn

from sizesolver.dispatch import private_draws
from sizesolver.errors import InputError
from sizesolver.frontends.exported.modules import as_module, unlock
from sizesolver.frontends.loading.examples import EXAMPLES
from sizesolver.frontends.loading.layer_spec import LayerSpec
from sizesolver.frontends.loading.layer_text import build_layers, parse_layers
from sizesolver.frontends.loading.lookup import find_model
from sizesolver.frontends.loading.onnx.model import OnnxModel, is_proto
from sizesolver.frontends.loading.user_code import imported_file, running
from sizesolver.limits import MAX_TEXT_LENGTH
from sizesolver.spelling import did_you_mean, one_line, quoted

Model = Callable[..., Any]

_SAVED_MODEL = re.compile(
    r"[^\n#]*\.(pt|pt2|pth|ckpt|pkl|pickle|bin|safetensors|h5|npz|tar)(:\w*)?", re.IGNORECASE
)
_ONNX_FILE = re.compile(r"[^\n]*\.onnx", re.IGNORECASE)
_PYTHON_FILE = re.compile(r"([^\n]*?\.py)(?:::?(.*))?", re.DOTALL | re.IGNORECASE)
# The colon is not that of a drive, a heading or a type annotation.
_MODULE_PATH = re.compile(
    r"((?:[^\W\d]\w*\.)*[^\W\d]\w*):(?![\\/]| *[\r\n]| *[\w.]+ *=)(.*)", re.DOTALL
)
_NOTEBOOK = re.compile(r"[^\n#]*\.ipynb(:.*)?", re.IGNORECASE)
_HUB_ID = re.compile(
    r"((?:https?://)?(?:huggingface\.co|hf\.co)/)?(\w[\w.-]*/\w[\w.-]*)(?(1)(?:[/?#]\S*)?)"
)
_SHORT_HUB_ID = re.compile(r"[a-z]+[\d-][\w-]{0,90}")
_FILE_ENDING = re.compile(r"\.[a-z]{1,4}\Z", re.IGNORECASE)
_IN_QUOTES = re.compile(r"['\"\u2018\u201c](.*)['\"\u2019\u201d]", re.DOTALL)
_LAYER_CALL = re.compile(r"\w ?\(")
_PASS_THE_CODE = "pass the code that builds the model, as in net.py:Net; sizes need no weights"


def load(text: str | os.PathLike[str], *, train: bool = False) -> Model:
    """Build the model that `text` describes, in eval mode unless `train`.

    `text` is a built-in example (`lenet`), `net.py`, `net.py:Net(depth=4)`,
    `torchvision.models:resnet50`, layer text (`Conv2d(1,6,3), ReLU()`), a file of layer text, or
    `-` for layer text on stdin. The `.py` and `module:` forms run code; layer text does not.
    """
    if not isinstance(text, str | os.PathLike):
        raise InputError(f"load takes text or a path, not {type(text).__name__}")
    text = _unquoted(os.fsdecode(text))
    if _is_onnx_file(text):
        return OnnxModel(_existing(text))
    if (layers := layers_in(text)) is not None:
        return build_layers(layers).train(train)
    if text.lower() in EXAMPLES:
        with private_draws():
            return EXAMPLES[text.lower()]().train(train)
    if parts := _python_file(text):
        with imported_file(_existing(parts[1])) as module:
            return _model_in(module, parts[1], parts[2] or "", train)
    if parts := _MODULE_PATH.fullmatch(text):
        if not parts[2].strip():
            raise InputError(f"name the model after the colon, as in {parts[1]}:Net")
        with running(parts[1]):
            return _model_in(_import(parts[1]), parts[1], parts[2], train)
    raise _unknown_model(text)


def resolve(model: object, *, train: bool | None = None, sizes_only: bool = False) -> Model:
    """What the library's functions accept: text is loaded, and a callable is used as it is.

    With `sizes_only`, layer text gets no weights that would take much memory.
    """
    if (layers := layers_in(model)) is not None:
        return build_layers(layers, sizes_only=sizes_only).train(bool(train))
    if isinstance(model, str | os.PathLike):
        return load(model, train=bool(train))
    return _callable(model, "the model")


def is_onnx(model: object) -> bool:
    """Whether `model` is an ONNX model or the name of one, without opening it."""
    if isinstance(model, str | os.PathLike):
        return _is_onnx_file(_unquoted(os.fsdecode(model)))
    return isinstance(model, OnnxModel) or is_proto(model)


def layers_in(model: object) -> LayerSpec | None:
    """The layers, if `model` is layer text or points to some. They can stand for `model`."""
    if isinstance(model, str | os.PathLike):
        text = read_layer_text(os.fsdecode(model))
        return None if text is None else parse_layers(text)
    return model if isinstance(model, LayerSpec) else None


def read_layer_text(text: str) -> str | None:
    """The layer text that MODEL holds or points to; None if it is another form of MODEL."""
    text = _unquoted(text)
    if _SAVED_MODEL.fullmatch(text) and text.lower().endswith(".pt2"):
        raise InputError(
            f"{one_line(text)} holds pickles, which can run code, and is not opened by name; if "
            f'you trust it, pass "torch.export:load({Path(text).expanduser().as_posix()!r})"'
        )
    if _SAVED_MODEL.fullmatch(text):
        raise InputError(f"{one_line(text)} is a saved model and is never opened; {_PASS_THE_CODE}")
    if _NOTEBOOK.fullmatch(text):
        raise InputError(
            f"{one_line(text)} is a notebook, and its cells are never run; inside it, call "
            "sizesolver.solve(model), or use %load_ext sizesolver to have size errors explained; "
            "or start a cell that holds the model and its imports with %%writefile net.py, "
            "and pass net.py"
        )
    if text == "-":
        return _read(sys.stdin, "stdin")
    if _is_onnx_file(text):
        return None
    if text.lower() in EXAMPLES or _python_file(text) or _MODULE_PATH.fullmatch(text):
        return None
    # Unlike Path.exists, this is simply false for text too long to be a file's name.
    if os.path.exists(file := os.path.expanduser(text)):  # noqa: PTH110, PTH111
        if os.path.isfile(Path(file, "config.json")):  # noqa: PTH113
            raise InputError(f"{one_line(text)} is a folder; {_from_config(Path(file).as_posix())}")
        if Path(file).is_dir():
            inside = one_line(Path(text, "net.py"))
            raise InputError(f"cannot read {one_line(text)}, a folder; name a file, as in {inside}")
        try:
            with Path(file).open(encoding="utf-8-sig") as stream:
                return _read(stream, text)
        except OSError as error:
            raise InputError(f"cannot read {text}: {error.strerror}") from None
    is_file_name = re.fullmatch(r"[^#\n]*\.[a-z]+", text)
    return text if _LAYER_CALL.search(text) and not is_file_name else None


def _unquoted(text: str) -> str:
    """Without the quotes that cmd.exe, or a shell given curly ones, leaves in an argument."""
    text = text.strip()
    inside = _IN_QUOTES.fullmatch(text)
    return inside[1] if inside else text


def _read(stream: TextIO, name: str) -> str:
    try:
        return stream.read(MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError:
        raise InputError(
            f"{name} is not UTF-8 text; save layer text as UTF-8, or {_PASS_THE_CODE}"
        ) from None


def _python_file(text: str) -> re.Match[str] | None:
    """Split `net.py:Net`, unless the `.py` only ends a comment in layer text."""
    parts = _PYTHON_FILE.fullmatch(text)
    is_comment = parts and "#" in parts[1] and not os.path.isfile(parts[1])  # noqa: PTH113
    return None if is_comment else parts


def _is_onnx_file(text: str) -> bool:
    """Unless the `.onnx` only ends a comment in layer text."""
    return bool(_ONNX_FILE.fullmatch(text)) and ("#" not in text or os.path.isfile(text))  # noqa: PTH113


def _existing(name: str) -> Path:
    file = os.path.expanduser(name)  # noqa: PTH111
    if not os.path.isfile(file):  # noqa: PTH113
        raise _missing_file(name)
    return Path(file)


def _missing_file(name: str) -> InputError:
    file = Path(name)
    try:
        others = [other.name for other in file.parent.iterdir() if other.suffix == file.suffix]
    except (OSError, ValueError):
        others = []
    return InputError(f"no such file: {one_line(name)}{did_you_mean(file.name, others)}")


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not error.name or not f"{name}.".startswith(f"{error.name}."):
            raise
        parent = error.name.rpartition(".")[0]
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        prefix = f"{parent}." if parent else ""
        known = [module.name for module in pkgutil.iter_modules(folders, prefix)]
        hint = did_you_mean(error.name, known) or "; is it installed?"
        raise InputError(f"no module named {error.name}{hint}") from None


def _model_in(module: ModuleType, source: str, expression: str, train: bool) -> Model:
    label = one_line(f"{source}:{expression}") if expression else source
    model = _callable(find_model(module, source, expression), label)
    owner = getattr(model, "__self__", model)
    # A plain function has no mode, but the modules that it can reach by name do.
    for layer in [owner] if isinstance(owner, nn.Module) else list(vars(module).values()):
        if isinstance(layer, nn.Module):
            unlock(layer)
            layer.train(train)
    return model


def _callable(model: Any, label: str) -> Model:
    model = as_module(model)
    if is_proto(model):
        return OnnxModel(model)
    if inspect.isclass(model):
        raise InputError(f"{label} is a class; pass an instance, as in {model.__name__}()")
    if isinstance(model, Mapping):
        raise InputError(f"{label} is a dict, such as a state_dict, with no forward to run")
    if not callable(model):
        raise InputError(f"{label} must be a module or a function, not {type(model).__name__}")
    forward = getattr(model.forward, "__func__", None) if isinstance(model, nn.Module) else None
    if forward is nn.Module.forward:
        raise InputError(f"{label} is a {type(model).__name__}, which has no forward")
    return model


def _unknown_model(text: str) -> InputError:
    package, _, last = text.rpartition(".")
    if all(part.isidentifier() for part in text.split(".")) and package.count(".") >= 1:
        return InputError(f"unknown model {quoted(text)}; did you mean {package}:{last}?")
    if os.path.isfile(f"{text.partition(':')[0]}.py"):  # noqa: PTH113
        meant = re.sub(r":|\Z", r".py\g<0>", text, count=1)
        return InputError(f"unknown model {quoted(text)}; did you mean {one_line(meant)}?")
    hub = _HUB_ID.fullmatch(text)
    if hub and not _FILE_ENDING.search(hub[2]) and not os.path.isdir(Path(text).parent):  # noqa: PTH112
        owner, _, name = hub[2].partition("/")
        timm = f"for the timm model, pass \"timm:create_model('{name}')\""
        hint = timm if owner == "timm" else _from_config(hub[2])
        return InputError(f"no such file: {one_line(text)}; {hint}")
    if package or "/" in text or "\\" in text:
        return _missing_file(text)
    hint = did_you_mean(text, EXAMPLES) or (
        f"; give an example ({', '.join(EXAMPLES)}), net.py:Net, package.module:name "
        'or layers such as "Conv2d(1,6,3), ReLU()"'
    )
    if _SHORT_HUB_ID.fullmatch(text) and not did_you_mean(text, EXAMPLES):
        hint += f"; {_from_config(text)}"
    return InputError(f"unknown model {quoted(text)}{hint}")


def _from_config(name: str) -> str:
    return (
        "for a Hugging Face model, pass "
        f'"transformers:AutoModel.from_config(AutoConfig.from_pretrained({name!r}))", '
        "which fetches its config and no weights"
    )
