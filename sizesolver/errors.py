"""The errors that sizesolver raises on purpose."""

from sizesolver.spelling import printable


class SizeSolverError(Exception):
    """Base of every deliberate error; `exit_status` is what the command line returns."""

    exit_status = 2

    def __str__(self) -> str:
        return printable(BaseException.__str__(self))


class InputError(SizeSolverError):
    """The model, a shape or an option cannot be used as given."""


class UndecidedError(SizeSolverError):
    """The question is well formed, but no answer could be established."""

    exit_status = 3
