"""The tensors that the failing op got, and where the model's source line names them."""

import ast
from collections.abc import Iterator

from sizesolver.commands.check.attempt import Attempt
from sizesolver.commands.check.diagnosis import Operand
from sizesolver.ir.records import Site, Step


def operands_of(attempt: Attempt) -> tuple[Operand, ...]:
    if not attempt.cut or (step := attempt.cut.step) is None:
        return ()
    module = attempt.call.subject.module_at(step.site.module)
    inside_torch = type(module).__module__.startswith("torch.")
    spans = None if inside_torch else _spans(step)
    return tuple(
        Operand(attempt.sizes(dims), _origin(producer), spans[index] if spans else None)
        for index, (dims, producer) in enumerate(zip(step.inputs, step.producers, strict=True))
    )


def _origin(step: Step | None) -> Site | None:
    """The op that gave a tensor its shape, rather than an activation or a norm after it."""
    while step and step.producers and step.producers[0] and step.inputs[0] in step.outputs:
        if step.windows:
            break
        step = step.producers[0]
    return step.site if step else None


def _spans(step: Step) -> list[tuple[int, int]] | None:
    """None unless the line is a whole statement in which one expression alone can be the op."""
    line = step.site.source.text if step.site.source else ""
    try:
        tree = ast.parse(line)
    except SyntaxError:
        return None
    found = [use for use in _uses(tree, step) if not any(isinstance(n, ast.Constant) for n in use)]
    fits = len(found) == 1 and len(found[0]) == len(step.inputs) and line.isascii()
    if not fits or any(isinstance(node, ast.Starred) for node in found[0]):
        return None
    return [(node.col_offset, node.end_col_offset or 0) for node in found[0]]


def _uses(tree: ast.AST, step: Step) -> Iterator[list[ast.expr]]:
    op = step.site.op.strip("_")
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
                if type(operator) is step.op.sign:
                    yield [left, right]
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), arguments) if name == op:
                first = arguments[0] if arguments else None
                yield first.elts if isinstance(first, ast.List | ast.Tuple) else []
