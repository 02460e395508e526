"""Turn layer text, typed or pasted from `print()`, into one Python list expression."""

import ast
import re
from itertools import accumulate

from sizesolver.errors import InputError
from sizesolver.frontends.loading.layer_catalogue import NO_THOUSANDS
from sizesolver.frontends.loading.pasted import LABEL, PASS_THE_CLASS, without_surroundings
from sizesolver.limits import MAX_NESTING, MAX_TEXT_LENGTH
from sizesolver.spelling import quoted

TOO_DEEP = f"the text is nested too deeply; the limit is {MAX_NESTING} levels"
_THE_FORM = "layer text is a list of layers, such as Conv2d(1,6,3), ReLU()"

_ELISION = re.compile(r"\.\.\.|\u2026")
_THOUSANDS = re.compile(r"\d,0\d\d\b|=\d+,\d{3}\b")
_PRINTED_PARENT = re.compile(r"\b(\w+)\((?= *\n|\s*\([^()\n]+\):)")
_MISSING_COMMA = re.compile(r'(?:(?<=[)\]])|(?<=\d)(?= *\n))(?=\s*[A-Za-z"]| *\n\s*\[)')


def layer_expressions(text: str) -> ast.List:
    """Parse without executing. A printed `(name): Layer()` comes back as `"name" @ Layer()`.

    Every rewrite keeps the line breaks, so the nodes have the user's line numbers.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"the layer text is too long; the limit is {MAX_TEXT_LENGTH} characters")
    lines = text.splitlines()
    source = without_surroundings(lines)
    _refuse_hidden_data_flow(source)
    source = LABEL.sub(r'"\1" @ ', source)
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
        raise InputError(_THE_FORM)
    return tree


def _refuse_hidden_data_flow(source: str) -> None:
    if _ELISION.search(source):
        raise InputError(
            "the text has ... for something left out; paste all of it, from any >>> on"
        )
    labels = LABEL.findall(source)
    if not labels:
        return
    parents = _PRINTED_PARENT.findall(source)
    for parent in parents:
        if parent != "Sequential":
            raise InputError(
                f"print() of {parent} lists its layers but not how forward connects them; "
                + PASS_THE_CLASS
            )
    outermost = LABEL.match(source.lstrip())
    if outermost and not outermost[1][0].isdigit() and not (parents and _is_one_layer(source)):
        raise InputError(
            "these printed layers do not show how forward connects them; "
            f"put Sequential(...) around them if they run in order, or {PASS_THE_CLASS}"
        )


def _is_one_layer(source: str) -> bool:
    """Whether the brackets close only twice: after the first label, and at the very end."""
    depths = accumulate(1 if bracket == "(" else -1 for bracket in re.findall(r"[()]", source))
    return list(depths).count(0) == 2


def _describe(error: SyntaxError, source: str, lines: list[str]) -> str:
    if "too many nested" in error.msg:
        return TOO_DEEP
    opened, closed = source.count("("), source.count(")")
    if opened != closed:
        return f"the layer text has {opened} opening and {closed} closing parentheses"
    number = min(error.lineno or 1, len(lines))
    line = lines[number - 1]
    cause = NO_THOUSANDS if _THOUSANDS.search(line) else f"{error.msg}; {_THE_FORM}"
    return f"cannot read line {number} of the layer text, {quoted(line)}: {cause}"
