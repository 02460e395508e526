"""What an exception that ends a path says about its sizes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sizesolver.algebra.logic import negate
from sizesolver.frontends.python import frames, text
from sizesolver.ir.context import Untraceable
from sizesolver.ir.records import Cut, Site

if TYPE_CHECKING:
    from sizesolver.frontends.python.run import Run


class Failures:
    """The exceptions that one pass has raised in place of torch or Python, each with its cut."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._raised: dict[int, tuple[Exception, Cut]] = {}

    def __contains__(self, error: BaseException) -> bool:
        return id(error) in self._raised

    def raised(self, kind: type[Exception], cut: Cut) -> Exception:
        error = kind(cut.reason.format(*cut.values))
        self._raised[id(error)] = error, cut
        return error

    def restate(self, rejection: Exception, error: Exception) -> None:
        """Let `error` stand for `rejection`."""
        self._raised[id(error)] = error, self._raised[id(rejection)][1]

    def cut_for(self, error: BaseException) -> Cut | None:
        """None where the model has rejected the data, and not its size."""
        run = self.run
        if error in self:
            return replace(self._raised[id(error)][1], lost=run.region)
        with text.for_people():
            message = f"{type(error).__name__}: {error}".strip().removesuffix(":")
        if text.SizeText.__name__ in message:  # C code was handed it
            run.hashing.pin_keys()
        if "TorchScript interpreter" in message:  # it sees a shape-only tensor as empty
            raise Untraceable("TorchScript code cannot be traced")
        source, deliberate = frames.origin_of(error)
        if deliberate and run.after_data_test:
            run.lessons.subject.data_checks.update(filter(None, [source]))
            return None
        site = Site("raise" if deliberate else "", getattr(error, "module_path", ""), source)
        reason = message.replace("{", "{{").replace("}", "}}")
        test = run.last_test if run.because is True else run.because
        if not deliberate or test is True:
            run.trace.doubts.setdefault(site, (type(error), run.region))
        return Cut(negate(test), reason, (), site, run.region)
