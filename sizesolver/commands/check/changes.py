"""Changes to the model that make it take the input: the fix of the cause first."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from torch import nn

from sizesolver.budget import Budget
from sizesolver.commands.check.advice import Change
from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.batches import lone_sample
from sizesolver.commands.check.diagnosis import Diagnosis
from sizesolver.commands.check.line_fixes import line_fixes
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.commands.design import layers
from sizesolver.commands.design.blueprints import MOST_REAL_PARAMETERS
from sizesolver.commands.design.constructor_repair import constructor_repair
from sizesolver.commands.design.family import copy_of, parameter_count
from sizesolver.commands.design.repair import Repair
from sizesolver.commands.design.search import Problem
from sizesolver.commands.design.solutions import Solution
from sizesolver.commands.design.source_lines import construction_line
from sizesolver.commands.design.targets import Target
from sizesolver.commands.design.unknowns import joined
from sizesolver.commands.fit.fit import Fit
from sizesolver.engine.engine import Engine
from sizesolver.engine.question import Question
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec, inputs_text
from sizesolver.ir.context import Signal
from sizesolver.ir.ops import Concern

_SEARCH_SECONDS = 2.0
_BUILDING_SECONDS = 5.0


def changes_for(attempt: Attempt, diagnosis: Diagnosis) -> tuple[Change, ...]:
    """The first kind of cause that is found ends the search for others."""
    finder, found = _Finder(attempt, diagnosis), list[Change]()

    def add(search: Callable[[], Iterator[Change]]) -> None:
        with suppress(Exception, Signal):  # a hint must not cost the caller its own answer
            found.extend(search())

    add(finder.lines)
    if diagnosis.kind == "batch" or found:
        return tuple(found)
    add(finder.widths)
    for search in (finder.arguments, finder.attributes):
        if not found:
            add(search)
    needs_a_batch = any(each.action == "batch" for each in diagnosis.suggestions)
    if (not found or finder.has_head) and not needs_a_batch:
        add(finder.fit)
        add(finder.paddings)
    add(finder.unpooling)
    return tuple(sorted(found, key=lambda change: not change.leads))


class _Finder:
    def __init__(self, attempt: Attempt, diagnosis: Diagnosis) -> None:
        self.attempt, self.diagnosis = attempt, diagnosis
        self.subject = attempt.call.model
        self.model: Any = self.subject.model
        self.has_head = False  # whether a flatten's width is the cause

    def _repair(self, seconds: float) -> Repair:
        budget, targets = self.subject.budget, [Target(self.subject.specs)]
        deadline = time.monotonic() + min(seconds, budget.seconds)
        memory = Budget(megabytes=budget.megabytes)
        return Repair(self.model, Problem(Question(), targets, budget=memory, deadline=deadline))

    def lines(self) -> Iterator[Change]:
        if not isinstance(self.model, nn.Module):
            return
        lone = lone_sample(self.attempt) if self.diagnosis.kind == "batch" else None
        calls = [self.subject.specs, *([lone.larger.call.given] if lone else [])]
        for fix in line_fixes(self.model, self.attempt, lone.squeeze if lone else None):
            edited = copy_of(self.model, shared=True)
            line = fix.call.rewrite(edited, fix.node, fix.new)
            if all(self._runs(edited, given) for given in calls):
                yield Change("line", fix.words, (line,), leads=True)
                return

    def unpooling(self) -> Iterator[Change]:
        """The edit spans the encoder and the decoder, so it is described and not made."""
        if any(note.kind == "unpool" for note in self.diagnosis.notes):
            text = "give each unpooling the size that its pool got"
            lines = "before the pool: size = x.shape", "then: unpool(x, indices, output_size=size)"
            yield Change("line", text, lines, leads=True, ran=False)

    def widths(self) -> Iterator[Change]:
        """A layer that is built for another width than it gets; after a flatten, pooling too."""
        trace, cut = self.attempt.trace, self.attempt.cut
        is_suspect = (cut and cut.concern is Concern.FEATURES) or self.diagnosis.kind != "size"
        if not isinstance(self.model, nn.Module) or not trace or not (is_suspect or trace.flattens):
            return
        repair = self._repair(math.inf)
        for solution in filter(None, repair.widened()):
            maps = self._flattened()
            paths = [name.rpartition(".")[0] for name in solution.before]
            self.has_head = len(maps) > 1 and math.prod(maps) in solution.values()
            if not self.has_head and self.diagnosis.layer not in paths:
                return
            text = "give the layer the width that it gets"
            if self.has_head:
                text = f"use the flatten's real width, {'x'.join(map(str, maps))}"
                text += f" = {math.prod(maps)}"
            change = self._width_change(Change("width", text, leads=True), solution)
            # Channels are better put right in the input, if that is easy or the layer a library's.
            is_easy = any(each.code for each in self.diagnosis.suggestions)
            stays = self.diagnosis.kind == "channels" and (is_easy or not change.lines)
            yield replace(change, leads=not stays)
        for solution in repair.pooled() if self.has_head else ():
            text = "use global average pooling in place of the flatten"
            yield self._width_change(Change("pooling", text, leads=True), solution)

    def _flattened(self) -> tuple[int, ...]:
        """The sizes of one sample before the last flatten."""
        attempt = self.attempt
        sites = [flatten.site for flatten in attempt.trace.flattens[-1:]] if attempt.trace else []
        steps = [step for step in attempt.steps_begun if step.site in sites and step.inputs]
        return attempt.sizes(steps[-1].inputs[0])[1:] if steps else ()

    def _width_change(self, change: Change, solution: Solution) -> Change:
        rebuilt, lines = [], []
        for name in solution.before:
            path, _, setting = name.rpartition(".")
            old, new = (model.get_submodule(path) for model in (self.model, solution.outline))
            line = construction_line(self.model, path, setting, getattr(new, setting))
            if setting in layers.sized_by(old):
                place = f" (layer {path})" if path and not line else ""
                rebuilt.append(f"{_spelt(old)} becomes {_spelt(new)}{place}")
            elif line is None:
                line = f"set {name} = {solution[name]} (was {solution.before[name]})"
            lines += [line] if line else []
        text = f"{change.text}: {', and '.join(rebuilt)}" if rebuilt else change.text
        return replace(change, text=text, lines=(*lines, *solution.notes))

    def arguments(self) -> Iterator[Change]:
        """New weights are a high price where resizing the picture would do."""
        seconds = min(_BUILDING_SECONDS, self.subject.budget.seconds)
        sizes = self.diagnosis.sizes
        is_proved = self.diagnosis.kind == "size" and sizes is not None and sizes.limit is None
        highs = {high for _, high in sizes.region.hull.values()} if is_proved and sizes else None
        unbounded, fault = highs == {math.inf}, self._fault_of_an_op()
        if text := constructor_repair(self.subject, seconds, unbounded=unbounded, fault=fault):
            first = next((each.action for each in self.diagnosis.suggestions), None)
            leads = first not in ("resize", "channels") or text.endswith("keeps all weights")
            ran = parameter_count(self.model) <= MOST_REAL_PARAMETERS
            yield Change("argument", text, leads=leads, ran=ran)

    def _fault_of_an_op(self) -> str | None:
        """As "site: reason", where the trace has seen an op refuse the size."""
        cut = self.attempt.cut if self.diagnosis.kind == "size" else None
        if cut is None or not cut.certain or cut.site.op in ("raise", ""):
            return None
        return f"{cut.site}: {cut.reason.format(*self.attempt.sizes(cut.values))}"

    def attributes(self) -> Iterator[Change]:
        """A number that the failing line reads from `self`, and that is the size which works."""
        site, sizes = self.diagnosis.site, self.diagnosis.sizes
        given = {size for _, size in self.diagnosis.at_fault}
        if not (site and site.source and sizes and sizes.finite) or len(given) != 1:
            return
        read, parts = re.findall(r"\bself\.(\w+)", site.source.text), site.module.split(".")
        owners = dict.fromkeys(".".join(parts[:end]) for end in range(len(parts), -1, -1))
        for path, name in product(owners, read):
            now = vars(self.model.get_submodule(path)).get(name)
            if type(now) is int and len(sizes.names) == 1 and now in sizes:
                edited, value = copy_of(self.model, shared=True), min(given)
                setattr(edited.get_submodule(path), name, value)
                if self._runs(edited, self.subject.specs):
                    text = f"set {joined(path, name)} = {value} (was {now}): keeps all weights"
                    line = construction_line(self.model, path, name, value)
                    yield Change("argument", text, (line,) if line else (), leads=True)
                    return

    def fit(self) -> Iterator[Change]:
        """For an output of the input's size, which padding alone would leave too large."""
        diagnosis, given = self.diagnosis, self.subject.specs
        is_padded = any(each.action == "pad" for each in diagnosis.suggestions)
        is_plain = all(spec.place == (index,) for index, spec in enumerate(given))
        if not (is_padded and is_plain and diagnosis.sizes is not None) or self.has_head:
            return
        if diagnosis.suggestions[0].action == "resize" or diagnosis.sizes.finite:
            return
        named = self.attempt.call.subject.specs
        batch = given[0].dims[0]
        shapes = [
            str(replace(spec, dims=("N", *spec.dims[1:])) if spec.dims[:1] == (batch,) else spec)
            for spec in named
        ]
        budget = replace(self.subject.budget, seconds=_SEARCH_SECONDS)
        fit = Fit(self.model, *shapes, budget=budget)
        run = Engine(Subject(fit, given, budget=self.subject.budget)).run(())
        axes = [axis - len(named[0].dims) for axis in given[0].spatial]
        if run.outputs and all(run.outputs[0][axis] == given[0].dims[axis] for axis in axes):
            code = f"sizesolver.Fit(model, {', '.join(map(repr, shapes))})"
            yield Change("fit", f"pad each input and crop its output back: model = {code}")

    def paddings(self) -> Iterator[Change]:
        """These keep every weight. One that also serves the neighbouring sizes is preferred."""
        if not isinstance(self.model, nn.Module) or self.diagnosis.kind == "channels":
            return
        suggestions = self.diagnosis.suggestions
        lengths = {spec.dims[-1] for spec in self.subject.specs if spec.spatial}
        # No size at all, or inputs that should match and do not, point at the model.
        leads = not self.has_head and (not suggestions or len(lengths) > 1)
        is_hint = not leads
        repair = self._repair(_SEARCH_SECONDS if is_hint else math.inf)
        solution = repair.lasting(share=0.75) if leads else None
        if solution is None:
            leads = leads and not suggestions
            solution = repair.padded(ends_only=not leads and not self.has_head, quick=is_hint)
        if not solution:
            return
        remarks = ["all weights still load, but the results change", *solution.notes]
        may_break = suggestions and not leads and not self.has_head
        if may_break and not self._runs(solution.outline, suggestions[0].inputs):
            remarks.append(f"{inputs_text(suggestions[0].inputs)} then fails")
        edits = [f"{n} = {value} (was {solution.before[n]})" for n, value in solution.items()]
        purpose = "change how the model pads:" if leads else "for a trained checkpoint, set"
        yield Change("padding", f"{purpose} {', '.join(edits)}", ("; ".join(remarks),), leads)

    def _runs(self, edited: nn.Module, given: tuple[InputSpec, ...]) -> bool:
        subject = Subject(edited, given, budget=self.subject.budget)
        attempt = attempt_at(NamedCall(subject, subject.specs, verify=True)).confirmed()
        return attempt.ok and attempt.run is not None


def _spelt(layer: nn.Module) -> str:
    """A linear layer as it is written; any other by the width that it takes."""
    kind = type(layer).__name__
    if isinstance(layer, nn.Linear):
        bias = ", bias=False" * (layer.bias is None)
        return f"{kind}({layer.in_features}, {layer.out_features}{bias})"
    setting = layers.sized_by(layer)[0]
    return f"{kind}({setting}={getattr(layer, setting)})"
