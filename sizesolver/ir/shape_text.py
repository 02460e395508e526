"""SHAPE: the axes, dtype and keyword of one input, as `[keyword:]axes[:dtype]`."""

import ast
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from keyword import iskeyword
from typing import Any

from sizesolver.algebra.expr import Dim, Expr, Symbol
from sizesolver.errors import InputError
from sizesolver.ir.call import BATCH_LABEL, Formula, InputSpec
from sizesolver.limits import MAX_AXES, MAX_INTEGER
from sizesolver.spelling import did_you_mean, quoted

_LONGEST_FORMULA = 200
_DTYPE_SPELLINGS = {
    "bool": (),
    "uint8": ("byte",),
    "int8": (),
    "int16": ("short",),
    "int32": ("int",),
    "int64": ("long",),
    "float16": ("half", "fp16"),
    "bfloat16": ("bf16",),
    "float32": ("float", "fp32"),
    "float64": ("double", "fp64"),
    "complex64": ("cfloat",),
    "complex128": ("cdouble",),
}
_DTYPES = {
    spelling: name for name, others in _DTYPE_SPELLINGS.items() for spelling in (name, *others)
}
_BRACKETED = re.compile(r"(?:(?:torch\.)?Size\s*)?(?:\((.*)\)|\[(.*)\])", re.DOTALL)
_PLACE = re.compile(r"([^\W\d]\w*)((?:\[[^\[\],]+\])*)")
_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
_KEYWORD_BEFORE_BRACKET = re.compile(r"^(\w+)\s*=\s*(?=[(\[]|torch\.Size)")


def parse_shape(shape: Any) -> InputSpec:
    if isinstance(shape, InputSpec):
        return shape
    is_tensor = hasattr(shape, "shape") and hasattr(shape, "dtype")
    try:
        if isinstance(shape, str):
            return _from_text(shape)
        if is_tensor:
            return replace(_from_items(shape.shape), dtype=_dtype(str(shape.dtype)), data=shape)
        return _from_items(shape)
    except InputError as error:
        shown = tuple(shape.shape) if is_tensor else shape
        raise InputError(f"bad shape {quoted(shown)}: {error}") from None


def _from_items(items: Iterable[Any]) -> InputSpec:
    def word(item: Any) -> str:
        if isinstance(item, tuple | list | bool) or getattr(item, "ndim", 0) > 0:
            raise InputError("each axis is a number or a name; pass several shapes separately")
        return str(operator.index(item) if hasattr(type(item), "__index__") else item).strip()

    return _from_words([word(item) for item in items])


def _from_text(text: str) -> InputSpec:
    text = _KEYWORD_BEFORE_BRACKET.sub(r"\1:", text.strip().strip("'\""))
    parts = [part.strip() for part in text.split(":")]
    dtype = None
    if len(parts) > 3:
        raise InputError("too many colons; the form is [keyword:]axes[:dtype]")
    if len(parts) == 3 or (len(parts) == 2 and _ends_in_dtype(*parts)):
        dtype = _dtype(parts.pop())
    place = parse_place(parts.pop(0)) if len(parts) == 2 else ()
    keyword = place[0] if place else None
    spec = _from_words(_words(parts[0]))
    if keyword is None:
        _refuse_keyword_as_label(spec)
    return replace(spec, dtype=dtype, keyword=keyword, place=place)


def parse_place(text: str) -> tuple[Any, ...]:
    """`batch[image0]` or `clips[0]`: a parameter, and the keys within it."""
    if not (found := _PLACE.fullmatch(text.strip())):
        raise InputError(f"{quoted(text)} cannot be the keyword of an argument")
    keys = [key.strip() for key in re.findall(r"\[(.*?)\]", found[2])]
    return found[1], *(int(key) if key.isdecimal() else key.strip("'\"") for key in keys)


def _ends_in_dtype(first: str, second: str) -> bool:
    """Tell `axes:dtype` from `keyword:axes`. A misspelt dtype must not become a size name."""
    if not _PLACE.fullmatch(first) or first.startswith("Size") or len(_split_at_x(first)) > 1:
        return True
    name = second.removeprefix("torch.")
    return name.isidentifier() and bool(did_you_mean(name, _DTYPES))


def _refuse_keyword_as_label(spec: InputSpec) -> None:
    """`mask=1,L` labels the first axis, but its author almost surely meant a keyword."""
    if len(spec.dims) < 2 or any(spec.labels[1:]):
        return
    label = spec.labels[0]
    if label and label.islower() and not BATCH_LABEL.fullmatch(label):
        raise InputError(
            f"to pass an input by keyword, write {InputSpec(spec.dims, keyword=label)}"
        )


def _dtype(text: str) -> str:
    name = text.removeprefix("torch.").lower()
    if name not in _DTYPES:
        hint = did_you_mean(name, _DTYPES) or f"; use one of {', '.join(_DTYPE_SPELLINGS)}"
        raise InputError(f"unknown dtype {quoted(text)}{hint}")
    return _DTYPES[name]


def _words(text: str) -> list[str]:
    """Split the axes apart, whichever brackets and separators they were typed with."""
    if not text:
        raise InputError("it has no axes; write them like 1,3,H,W, or () for a scalar")
    for _ in range(2):  # torch.Size([...]) has two pairs
        if (bracketed := _BRACKETED.fullmatch(text)) and _is_balanced(bracketed[1] or ""):
            text = (bracketed[1] or bracketed[2] or "").strip()
    if not all(map(_is_balanced, text.split(","))) or re.search(r"[\[\]]", text):
        raise InputError("its brackets must enclose one whole shape; give each input its own")
    text = "=".join(part.strip() for part in text.split("="))
    if "," not in text:
        # One star is more likely arithmetic (2*H) than a separator.
        separators = r"[×*]|\s[xX]\s" if text.count("*") > 1 else r"×|\s[xX]\s"
        parts = re.split(separators, text)
        parts = parts if len(parts) > 1 else text.split()
    else:
        parts = re.split(r"[,×]|(?<=\w)\s[xX]\s(?=\w)", text.removesuffix(","))
    return [word for part in parts for word in _split_at_x(part.strip().strip("'\""))]


def _is_balanced(text: str) -> bool:
    depths = [0, *accumulate((char == "(") - (char == ")") for char in text)]
    return min(depths) == depths[-1] == 0


def _split_at_x(word: str) -> list[str]:
    """Split `1x3xHxW` and `HxW`, but not a name such as `max_len`."""
    parts = re.split("[xX]" if word[:1].isdigit() else "x", word)
    short = all(part.isupper() or part.isdigit() or len(part) == 1 for part in parts)
    separated = short or len(parts) > 2 or not word.isidentifier()
    return parts if separated and all(parts) else [word]


def _from_words(words: Sequence[str]) -> InputSpec:
    if len(words) > MAX_AXES:
        raise InputError(f"it has {len(words)} axes; the limit is {MAX_AXES}")
    axes = [_axis(word) for word in words]
    return InputSpec(tuple(dim for dim, _ in axes), labels=tuple(label for _, label in axes))


def _axis(word: str) -> tuple[int | str, str | None]:
    label, equals, value = word.partition("=")
    if not equals:
        return _dim(word), None
    dim = _dim(value.strip())
    if isinstance(dim, str):
        raise InputError(f"{quoted(word)} needs a number after =; for equal sizes use one name")
    return dim, _name(label.strip())


def _dim(word: str) -> int | str:
    if not word:
        raise InputError("an axis is empty")
    if word in ("-1", "None", "?", "*", "_", "..."):
        raise InputError(f"use a name in place of {word} for a size to solve for, as in N,3,H,W")
    if re.fullmatch(r"-?\d+(_\d+)*", word):
        if len(word) > 40 or int(word) > MAX_INTEGER:
            raise InputError(f"a size can be at most {MAX_INTEGER}")
        if int(word) < 1:
            raise InputError(f"a size must be 1 or more, not {word}")
        return int(word)
    if re.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?", word):
        raise InputError(f"a size is a whole number written in digits, not {quoted(word)}")
    return _formula(word) if re.search(r"[-+*/%(]", word) else _name(word)


def _formula(word: str) -> int | str:
    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Name(name):
                return Symbol(_name(name))
            case ast.Constant(int(number)) if number <= MAX_INTEGER:
                return number
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                operands = value(left), value(right)
                if operands[1] != 0 or not isinstance(operation, ast.FloorDiv | ast.Mod):
                    return _OPERATORS[type(operation)](*operands)  # type: ignore[no-any-return]
        raise InputError(f"{quoted(word)} is not integer arithmetic over names, with + - * // %")

    try:
        tree = ast.parse(word if len(word) <= _LONGEST_FORMULA else "", mode="eval").body
    except (SyntaxError, ValueError):
        return _name(word)
    found = value(tree)
    if isinstance(found, Symbol):
        return found.name
    return Formula(word.replace(" ", ""), found) if isinstance(found, Expr) else _dim(str(found))


def _name(word: str) -> str:
    if not word.isidentifier():
        hint = (
            "; give the axis a name and relate it with --where" if re.search("[<>]", word) else ""
        )
        if product := re.fullmatch(r"(\d+)([A-Z])", word):
            hint = f"; write {product[1]}*{product[2]}"
        raise InputError(f"{quoted(word)} is neither a number nor a name{hint}")
    if iskeyword(word) or word == "output":
        raise InputError(f"{word} is a reserved word; choose another name")
    return word
