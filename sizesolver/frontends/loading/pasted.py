"""Take the layers out of what surrounds them in a console, a notebook or a forum post.

Only what cannot change a size is dropped, and every line keeps its number.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sizesolver.errors import InputError
from sizesolver.frontends.loading.layer_catalogue import LAYERS
from sizesolver.spelling import one_line, quoted

PASS_THE_CLASS = "pass the class itself, as in net.py:Net"
SAVE_THE_CODE = f"save the code as a .py file and {PASS_THE_CLASS}"
LABEL = re.compile(r"\(([^()\"\\\n,]+)\): *(?:\d+ x )?")

_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u00d7\u2212\u2192\uff08\uff09\uff0c", "''\"\"*-;(),", "\ufeff\u200b"
)
_MARKUP = re.compile(r"^(?:> |>$)|^(?:```|~~~) ?[a-z0-9]*$|`|#.*")
_PROMPT = re.compile(r">>> ?|(?:In ?)?\[[\d *]+\]: ?|\(Pdb\) ?")
_CONTINUATION = re.compile(r"\.\.\.:? ?")
_OUTPUT = re.compile(r"^Out ?\[\d+\]: ?")
_IMPORT = re.compile(r"(?:from (\S+) )?import ([^;]*);? ?")
_MOVE = re.compile(r"\.(?:to|cuda|cpu|eval|float)\((?:[^()]|\((?:[^()]|\(\))*\))*\)")
_OTHER_DTYPE = re.compile(r"dtype|float16|float64|half|double")
_CALL = re.compile(r"\b(\w+) ?\(")
_LAYER_FIRST = re.compile(r"[\[(]|(?:torch\.)?(?:nn\.)?[A-Z]")
_DEFINITION = re.compile(r"(?:class|def) ")
_NO_EFFECT = re.compile(r"|device ?=[^;]*|[%!][a-z].*|super\(.*\)\.__init__\(\)")
_NUMBER = re.compile(r"([\w.]+) ?= ?(\d[\d.+\-*/ ]{0,40})")
_NAME = re.compile(r"(?<![\w.])[\w.]+(?![\w.]| ?=)")
_ASSIGNMENT = re.compile(r"([\w.]+)(?: ?: ?[\w.]+)? ?= ?|return\b ?")
_MENTION = re.compile(r"(?:([\w.]+) ?= ?|return |(print\())?([\w.]+)(?(2)\))")


class _Statement(NamedTuple):
    line: int
    text: str
    prompted: bool


def without_surroundings(lines: list[str]) -> str:
    """The layer text in `lines`. Code that builds a model has to build just one."""
    statements = list(_statements(lines))
    if any(_DEFINITION.match(statement.text) for statement in statements):
        raise InputError(f"this is Python code, which layer text never runs; {SAVE_THE_CODE}")
    is_code = any(s.prompted or _ASSIGNMENT.match(s.text) for s in statements)
    typed = [s for s in statements if not LABEL.search(s.text)]
    if len(typed) < len(statements) and not any(_has_layer(s.text) for s in typed):
        # A printout stands alone, whatever was typed to get it.
        statements = [s for s in statements if LABEL.search(s.text) or not s.prompted]
    elif any(s.prompted or s.text.startswith("print(") for s in typed):
        statements = _without_echoes(statements)
    kept = list(_model_statements(statements))
    if is_code and len(kept) > 1:
        raise _not_one_model(kept)
    source, line = [], 1
    for statement in kept:
        source.append("\n" * (statement.line - line) + statement.text)
        line = statement.line + statement.text.count("\n")
    return "".join(source)


def _statements(lines: list[str]) -> Iterator[_Statement]:
    """Lines without their prompts, joined for as long as a bracket is open."""
    parts: list[str] = []
    depth, prompted, after_prompt = 0, False, False
    for number, raw in enumerate(lines, 1):
        line = _MARKUP.sub("", " ".join(raw.translate(_TYPOGRAPHY).split()))
        # Anywhere else, dots stand for layers that were left out.
        prompt = _PROMPT.match(line) or (_CONTINUATION.match(line) if after_prompt else None)
        after_prompt = bool(prompt)
        prompted = prompted if parts else after_prompt
        line = (line[prompt.end() :] if prompt else _OUTPUT.sub("", line)).strip()
        parts.append(line)
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if depth <= 0 or number == len(lines):
            yield _Statement(number - len(parts) + 1, "\n".join(parts), prompted)
            parts, depth = [], 0


def _has_layer(text: str) -> bool:
    return not LAYERS.keys().isdisjoint(_CALL.findall(text))


def _without_echoes(statements: list[_Statement]) -> list[_Statement]:
    """A console prints a Sequential again after its code, and with fewer settings."""
    kept, built = [], False
    for statement in statements:
        is_printed = LABEL.search(statement.text) is not None
        if not (built and is_printed and statement.text.startswith("Sequential(")):
            kept.append(statement)
        built = built or (not is_printed and "Sequential(" in statement.text)
    return kept


def _model_statements(statements: list[_Statement]) -> Iterator[_Statement]:
    """Those that are left after imports, settings, moves and looks at the model."""
    numbers: dict[str, str] = {}
    model = None
    for statement in statements:
        text = _MOVE.sub(_unmoved, _without_import(statement.text)).removesuffix(";")
        if _NO_EFFECT.fullmatch(text):
            continue
        if number := _NUMBER.fullmatch(text):
            numbers[number[1]] = f"({number[2]})"
            continue
        mention = _MENTION.fullmatch(text)
        if mention and (mention[3] == model or (mention[2] and not model)):
            model = mention[1] or model
            continue
        if assignment := _ASSIGNMENT.match(text):
            model, text = assignment[1], text[assignment.end() :]
        if numbers:
            text = _NAME.sub(lambda name: numbers.get(name[0], name[0]), text)
        yield statement._replace(text=text)


def _without_import(text: str) -> str:
    if not (found := _IMPORT.match(text)):
        return text
    layers = LAYERS.keys() & re.findall(r"\w+", found[2])
    if layers and found[1] and not found[1].startswith("torch.nn"):
        raise InputError(f"{min(layers)} is from {quoted(found[1])}, not torch.nn; {SAVE_THE_CODE}")
    return "\n" * found[0].count("\n") + text[found.end() :]


def _unmoved(move: re.Match[str]) -> str:
    return move[0] if _OTHER_DTYPE.search(move[0]) else "\n" * move[0].count("\n")


def _not_one_model(statements: list[_Statement]) -> InputError:
    for statement in statements:
        if not (_has_layer(statement.text) and _LAYER_FIRST.match(statement.text)):
            return InputError(
                f"line {statement.line} is Python code, which layer text never runs "
                f"({one_line(statement.text, 60)}); paste the layers alone, or {SAVE_THE_CODE}"
            )
    return InputError(
        f"this Python code makes layers on lines {statements[0].line} and {statements[1].line}, "
        "and layer text cannot tell the order in which they run; "
        f"list them in one Sequential(...) if they run in order, or {SAVE_THE_CODE}"
    )
