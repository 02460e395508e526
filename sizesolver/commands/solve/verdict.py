"""The facts of an answer, from which its report, plots and exports are made."""

from functools import cached_property

from sizesolver.commands.solve.nearest import nearest_for, nearest_values
from sizesolver.commands.solve.reasons import Reason, reasons_for
from sizesolver.engine.engine import Decision, Engine
from sizesolver.engine.question import Question
from sizesolver.ir.call import inputs_text
from sizesolver.sets.tried import describe_tried
from sizesolver.solver.size_set import SizeSet


class Verdict:
    def __init__(self, engine: Engine, question: Question, decision: Decision) -> None:
        subject, selection, limit = engine.subject, decision.selection, decision.limit
        self.names, self.inputs, self.mode = subject.names, subject.specs, subject.mode
        self.shape_assumed = subject.shape_assumed
        self.question, self.validation = question, decision.validation
        self.exact, self.limit, self.obstacle = limit is None, limit, decision.obstacle
        self.data_assumed = decision.data_assumed
        tried, seconds = None if self.exact else selection.trace.domain, subject.budget.seconds
        self.runs = SizeSet(selection.runs, tried, seconds)
        self.spilled = SizeSet(selection.spilled, tried, seconds)
        undecided = self.runs.undecided
        if undecided:  # what a `where` rules out is no member, tried or not
            wanted = question.open_sizes(self.names)
            undecided = undecided.within({name: wanted.axis(name) for name in self.names})
        self.sizes = SizeSet(selection.sizes, tried, seconds, undecided)
        self.engine, self.subject, self.selection = engine, subject, selection
        self.decision = decision

    @property
    def checked(self) -> str:
        """Without a proof: completes "sizes were checked"."""
        return describe_tried(self.runs.tried)

    @cached_property
    def reasons(self) -> list[Reason]:
        """The conditions that shape `sizes`; if that is empty, the ones that conflict."""
        return reasons_for(self.selection)

    @cached_property
    def nearest_widths(self) -> dict[int, SizeSet]:
        """If no size gives the `flatten` asked for: the nearest widths, each with its sizes."""
        if self.question.flatten is None or self.sizes.region:
            return {}
        allowed = self.selection.before_flatten
        widths = [(flatten.region & allowed, flatten.width) for flatten in self.selection.flattens]
        found = nearest_values(widths, self.question.flatten)
        return {width: SizeSet(region) for width, region in found.items()}

    @cached_property
    def nearest_values(self) -> dict[str, dict[int, SizeSet]]:
        """The same for each `where` that sets something equal to a number, by its text."""
        equations = [w for w in self.question.where if w.equation and not self.sizes.region]
        asked = self.question, self.selection, self.inputs[0]
        found = {where.text: nearest_for(where, *asked) for where in equations if self.exact}
        return {
            text: {value: SizeSet(region) for value, region in values.items()}
            for text, values in found.items()
            if values
        }

    @property
    def scope(self) -> tuple[str, str]:
        """The inputs, and how well the sizes are known, in words."""
        known = "proved for all sizes" if self.exact else f"not proved, checked {self.checked}"
        known += ", with made-up data" * self.data_assumed
        return inputs_text(self.inputs), known
