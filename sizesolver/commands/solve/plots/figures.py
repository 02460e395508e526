"""Making and saving matplotlib figures, without pyplot and its global state."""

from __future__ import annotations

import importlib.util
import io
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sizesolver.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These need no program beside matplotlib.
FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "eps")

_DOTS_PER_INCH = 110


def need_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("plots need matplotlib: pip install matplotlib")


def picture_path(file: str | os.PathLike[str]) -> Path:
    """Where a picture will go, checked before there is one."""
    need_matplotlib()
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"a plot goes to a file name or a path, not {type(file).__name__}")
    path = Path(os.path.expanduser(file))  # noqa: PTH111 - Path's raises for an unknown user
    try:
        if path.suffix[1:].lower() not in FORMATS:
            problem = f"its name must end in one of {', '.join(f'.{f}' for f in FORMATS)}"
        elif path.is_dir():
            problem = "it is a folder"
        elif not path.parent.is_dir():
            problem = f"there is no folder {str(path.parent)!r}"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            problem = "permission denied"
        else:
            return path
    except OSError as error:
        problem = str(error.strerror)
    raise InputError(f"cannot write a plot to {str(path)!r}: {problem}")


def new_figure(width: float, height: float) -> Figure:
    """Sizes in inches. As the value of a notebook cell, it shows itself once."""
    from matplotlib.figure import Figure

    figure = Figure((width, height), _DOTS_PER_INCH, layout="constrained")
    vars(figure)["_repr_png_"] = partial(_as_png, figure)  # a lambda could not be pickled
    return figure


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"cannot write a plot to {str(path)!r}: {error.strerror}") from None


def _as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
