"""Slips in one line of `forward` that have one well-known fix."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from torch import nn

from sizesolver.commands.check.attempt import Attempt
from sizesolver.commands.check.batches import Squeeze
from sizesolver.commands.check.chain import float_error
from sizesolver.commands.design.source_lines import Call
from sizesolver.ir.ops import Role
from sizesolver.rules.api import names_with


class LineFix(NamedTuple):
    """`new` takes the place of `node`, which is a part of `call`."""

    words: str
    call: Call
    node: ast.expr | ast.keyword
    new: str


def line_fixes(model: nn.Module, attempt: Attempt, squeeze: Squeeze | None) -> Iterator[LineFix]:
    """Candidates, which have yet to be run."""
    if squeeze and (call := Call.at(model, squeeze.site)):
        axes = squeeze.axes[0] if len(squeeze.axes) == 1 else squeeze.axes
        if squeeze.axes:
            words = "name the axis to squeeze, so that the batch axis stays"
            yield LineFix(words, call, call.node, f"{call.tensor}.squeeze({axes})")
        else:
            words = "remove the squeeze, which does nothing to a larger batch"
            yield LineFix(words, call, call.node, call.tensor)
    for step in attempt.steps:
        if float_error(attempt, step) and (call := Call.at(model, step.site)):
            yield from _rounded(call)
    if attempt.failure and (call := Call.at(model, attempt.failure.site)):
        for node in ast.walk(call.node):
            if isinstance(node, ast.Constant) and node.value == "reflect":
                words = "repeat the edge, since a mirror cannot add as much as the tensor holds"
                yield LineFix(words, call, node, '"replicate"')
        if attempt.failure.site.op in names_with(Role.RESHAPE):
            yield from _other_side(call)


def _other_side(call: Call) -> Iterator[LineFix]:
    """`view(n, h, h)` after `h, w = ...`, which only a square input gets past."""
    used = {node.id for node in ast.walk(call.node) if isinstance(node, ast.Name)}
    first_line = call.function.__code__.co_firstlineno
    partners = {
        one.id: other.id
        for node in ast.walk(ast.parse(call.text))
        if isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Store)
        if first_line <= node.lineno < call.node.lineno
        for one, other in pairwise(node.elts)
        if isinstance(one, ast.Name) and isinstance(other, ast.Name)
        if other.id not in used and other.id != "_"
    }
    texts = [ast.unparse(argument) for argument in call.node.args]
    for index, text in enumerate(texts):
        for name, partner in partners.items() if text in texts[:index] else ():
            if (new := re.sub(rf"(?<![\w.]){name}\b", partner, text)) != text:
                words = f"{text} is written twice, and the second should probably be {new}"
                yield LineFix(words, call, call.node.args[index], new)


def _rounded(call: Call) -> Iterator[LineFix]:
    tensor = next(iter(call.node.args), None)
    names = {node.id for node in ast.walk(call.node) if isinstance(node, ast.Name)}
    for keyword in call.node.keywords:
        if keyword.arg == "scale_factor" and isinstance(tensor, ast.Name) and "side" not in names:
            scaled = ast.unparse(ast.BinOp(ast.Name("side"), ast.Mult(), keyword.value))
            new = f"size=[round({scaled}) for side in {tensor.id}.shape[2:]]"
            yield LineFix("pass the size, since a scale factor rounds down", call, keyword, new)
