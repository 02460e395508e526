"""Turn layer text, typed or pasted from `print()`, into one Python list expression."""

import ast
import re

from sizesolver.errors import InputError
from sizesolver.limits import MAX_NESTING, MAX_TEXT_LENGTH
from sizesolver.spelling import quoted

PASS_THE_CLASS = "pass the class itself, as in net.py:Net"
TOO_DEEP = f"the text is nested too deeply; the limit is {MAX_NESTING} levels"

_IGNORED = re.compile(r"#.*|^[ \t]*(?:import |from \S+ import |```).*", re.MULTILINE)
_ASSIGNMENT = re.compile(r"\A(\s*)[\w.]+ *= *(?=[\w.]*Sequential\b)")
_ATTRIBUTE_OR_CODE = re.compile(r"^[ \t]*(?:self\.\w+ *=|class |def )", re.MULTILINE)
_LABEL = re.compile(r"\(([^()\"\\\n,]+)\): *(?:\d+ x )?")
_PRINTED_PARENT = re.compile(r"\b(\w+)\((?= *\n|\s*\([^()\n]+\):)")
_MISSING_COMMA = re.compile(r'(?:(?<=[)\]])|(?<=\d)(?= *\n))(?=\s*[A-Za-z"]| *\n\s*\[)')


def layer_expressions(text: str) -> ast.List:
    """Parse without executing. A printed `(name): Layer()` comes back as `"name" @ Layer()`.

    Every rewrite keeps the line breaks, so the nodes have the user's line numbers.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"the layer text is too long; the limit is {MAX_TEXT_LENGTH} characters")
    lines = text.removeprefix("\ufeff").splitlines()
    source = "\n".join(" ".join(line.split()) for line in lines)
    source = _ASSIGNMENT.sub(r"\1", _IGNORED.sub("", source))
    _refuse_hidden_data_flow(source)
    source = _LABEL.sub(r'"\1" @ ', source)
    source = _MISSING_COMMA.sub(",", re.sub(r";|->", ",", source))
    try:
        tree = ast.parse(f"[{source}\n]", mode="eval").body
    except SyntaxError as error:
        raise InputError(_describe(error, source, lines)) from None
    except (RecursionError, MemoryError):
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"cannot read the layer text: {error}") from None
    if not isinstance(tree, ast.List):
        raise InputError("layer text is a list of layers, such as Conv2d(1,6,3), ReLU()")
    return tree


def _refuse_hidden_data_flow(source: str) -> None:
    if _ATTRIBUTE_OR_CODE.search(source):
        raise InputError(
            f"this is Python code, not a list of layers; save it as a .py file and {PASS_THE_CLASS}"
        )
    labels = _LABEL.findall(source)
    if not labels:
        return
    parents = _PRINTED_PARENT.findall(source)
    for parent in parents:
        if parent != "Sequential":
            raise InputError(
                f"print() of {parent} lists its layers but not how forward connects them; "
                + PASS_THE_CLASS
            )
    outermost = _LABEL.match(source.lstrip())
    if outermost and not outermost[1][0].isdigit() and not (parents and _is_one_layer(source)):
        raise InputError(
            "these printed layers do not show how forward connects them; "
            f"put Sequential(...) around them if they run in order, or {PASS_THE_CLASS}"
        )


def _is_one_layer(source: str) -> bool:
    """Whether the brackets close only twice: after the first label, and at the very end."""
    depth = closed = 0
    for bracket in re.findall(r"[()]", source):
        depth += 1 if bracket == "(" else -1
        closed += depth == 0
    return closed == 2


def _describe(error: SyntaxError, source: str, lines: list[str]) -> str:
    if "too many nested" in error.msg:
        return TOO_DEEP
    opened, closed = source.count("("), source.count(")")
    if opened != closed:
        return f"the layer text has {opened} opening and {closed} closing parentheses"
    number = min(error.lineno or 1, len(lines))
    return f"cannot read line {number} of the layer text, {quoted(lines[number - 1])}: {error.msg}"
