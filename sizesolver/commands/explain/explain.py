"""The three ways to have errors explained: a block, a script, and every cell of a notebook."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any

from sizesolver.commands.explain.recording import RECORDER
from sizesolver.errors import InputError
from sizesolver.spelling import one_line

if TYPE_CHECKING:
    from sizesolver.commands.check.diagnosis import Diagnosis

_SIZE_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError)
_EXPLAINED = "_sizesolver_explained"

_in_notebook = ExitStack()


@contextmanager
def explain() -> Iterator[None]:
    """If the block dies of a size error, add `check`'s report to that error as a note."""
    with RECORDER.recording():
        try:
            yield
        except Exception as error:
            if (diagnosis := diagnosis_of(error)) is not None:
                error.add_note(f"\nsizesolver:\n{diagnosis}")
            raise


def diagnosis_of(error: BaseException | None) -> Diagnosis | None:
    """Of a size error that has not been explained yet. A failure of ours only costs the report."""
    is_new = isinstance(error, _SIZE_ERRORS) and _EXPLAINED not in vars(error)
    if error is None or not is_new or "torch" not in sys.modules:
        return None
    vars(error)[_EXPLAINED] = True
    earlier = list(RECORDER.calls)
    try:
        from sizesolver.commands.explain.live_errors import diagnose  # slow, and seldom needed

        return diagnose(error, earlier)
    except Exception:
        return None
    finally:
        RECORDER.forget()  # the calls of our own passes


def explaining_loads(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Where a model's file dies of a size error while it loads, the refusal explains that error."""

    @wraps(verb)
    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return verb(*args, **kwargs)
        except InputError as error:
            if (diagnosis := diagnosis_of(error.__cause__)) is not None:
                error.args = (f"{error}; {one_line(diagnosis.rule or 'see the report')}",)
                error.add_note(str(diagnosis))
            raise

    return explained


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext sizesolver`"""

    def after_cell(result: Any) -> None:
        if (diagnosis := diagnosis_of(getattr(result, "error_in_exec", None))) is not None:
            from IPython.display import display

            display(diagnosis)
        RECORDER.forget()  # the next cell's error is not about these calls

    _in_notebook.enter_context(RECORDER.recording())
    shell.events.register("post_run_cell", after_cell)
    _in_notebook.callback(shell.events.unregister, "post_run_cell", after_cell)


def unload_ipython_extension(shell: Any) -> None:
    _in_notebook.close()
