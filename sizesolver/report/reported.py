"""The base of every result."""

from abc import ABC, abstractmethod

from sizesolver.report.notebook import as_html
from sizesolver.report.pieces import Report
from sizesolver.report.text import as_text


class Reported(ABC):
    """Shows its one report as text, in a notebook and on a terminal."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __str__(self) -> str:
        return as_text(self._report())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._report())

    def __rich__(self) -> object:
        from sizesolver.report.terminal import coloured

        return coloured(self._report())
