"""SHAPE: the axes, dtype and keyword of one input, as `[keyword:]axes[:dtype]`."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from keyword import iskeyword
from typing import Any

from sizesolver.errors import InputError
from sizesolver.limits import MAX_AXES, MAX_INTEGER, MAX_SIZE_NAMES
from sizesolver.spelling import did_you_mean, quoted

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
_KEYWORD_BEFORE_BRACKET = re.compile(r"^(\w+)\s*=\s*(?=[(\[]|torch\.Size)")
_BATCH_LABEL = re.compile(r"n|b|bs|batch\w*", re.IGNORECASE)
_TIME_LABEL = re.compile(
    r"[lts](?:_\w+|\d*)|\w*(?:seq|len|time|step|frame|token)\w*", re.IGNORECASE
)
_IMAGE_LABEL = re.compile(r"[cdhw]|channels|depth|height|width", re.IGNORECASE)


@dataclass(frozen=True)
class InputSpec:
    """One input of a model.

    In `dims` a number is fixed and a name is solved for. `labels` has an entry per axis: `H=100`
    is the dim 100 with the label "H". `dtype` is the name of an attribute of torch.
    """

    dims: tuple[int | str, ...]
    dtype: str | None = None
    keyword: str | None = None
    labels: tuple[str | None, ...] = ()

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "labels", (None,) * len(self.dims))

    @cached_property
    def spatial(self) -> tuple[int, ...]:
        """The axes after the channels, unless names or labels show another order."""
        rank = len(self.dims)
        if self._is_time_major:  # steps of features, or of whole images
            return (0,) if rank <= 3 else tuple(range(3, rank))
        named = [i for i in range(1, rank) if isinstance(self.dims[i], str) or self.labels[i]]
        if named[:1] == [1] and "C" not in (self.dims[1], self.labels[1]):
            return tuple(axis for axis in named if "C" not in (self.dims[axis], self.labels[axis]))
        return tuple(range(1 if rank == 2 else 2, rank))

    @cached_property
    def batch(self) -> int | None:
        """The axis that counts samples: the first, unless names or labels show otherwise."""
        words = self._words
        if self._is_time_major:
            is_features = len(words) == 2 and self.dims[1] != 1 and not words[1]
            return None if is_features else 1
        if words and _BATCH_LABEL.fullmatch(words[0]):
            return 0
        if len(words) < 2 or _IMAGE_LABEL.fullmatch(words[0]):
            return None
        return None if words[0] and words[0] in words[1:] else 0

    @property
    def _words(self) -> list[str]:
        """Each axis's label or name; empty for a bare number."""
        pairs = zip(self.dims, self.labels, strict=True)
        return [label or (dim if isinstance(dim, str) else "") for dim, label in pairs]

    @property
    def _is_time_major(self) -> bool:
        if len(self.dims) < 2:
            return False
        first, second, *rest = self._words
        if _BATCH_LABEL.fullmatch(first) or _IMAGE_LABEL.fullmatch(first):
            return False
        is_time = bool(_TIME_LABEL.fullmatch(first))
        if _BATCH_LABEL.fullmatch(second):  # a lone N may also count points, as in 4,N,3
            return is_time or (second.upper() != "N" and self.dims[0] != 1 and len(rest) <= 1)
        if second or len(rest) > 1 or any(_TIME_LABEL.fullmatch(word) for word in rest):
            return False
        return is_time or (first.isidentifier() and self.dims[1] == 1 and rest == [""])

    def at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[dim] if isinstance(dim, str) else dim for dim in self.dims)

    def __str__(self) -> str:
        pairs = zip(self.dims, self.labels, strict=True)
        axes = ",".join(f"{label}={dim}" if label else str(dim) for dim, label in pairs)
        # Without brackets, the lone name in `x:half` would read as a dtype.
        if not axes or (self.keyword and axes.isidentifier()):
            axes = f"({axes})"
        return ":".join(part for part in (self.keyword, axes, self.dtype) if part)


def parse_shapes(shapes: Sequence[object]) -> tuple[InputSpec, ...]:
    """Read one shape per input: text, a tuple or list, a `torch.Size`, a tensor or a spec."""
    if len(shapes) == 1 and isinstance(shapes[0], tuple | list) and _holds_shapes(shapes[0]):
        shapes = shapes[0]
    specs = tuple(_parse_shape(shape) for shape in shapes)
    names = size_names(specs)
    if len(names) > MAX_SIZE_NAMES:
        raise InputError(f"the shapes use {len(names)} size names; the limit is {MAX_SIZE_NAMES}")
    keywords = [spec.keyword for spec in specs if spec.keyword]
    for keyword in keywords:
        if keywords.count(keyword) > 1:
            raise InputError(f"two shapes are given for the keyword {keyword}")
    meanings: dict[str, int | str] = {name: name for name in names}
    for spec in specs:
        for dim, label in zip(spec.dims, spec.labels, strict=True):
            if label and meanings.setdefault(label, dim) != dim:
                other = "solved for" if label in names else meanings[label]
                raise InputError(
                    f"{label} is {dim} on one axis and {other} on another; "
                    "a name used twice is the same size"
                )
    return specs


def _holds_shapes(items: Sequence[object]) -> bool:
    """As in `[(1, 3, "H", "W"), (1, 8)]`, the way that other tools take several inputs."""
    return bool(items) and all(
        isinstance(item, tuple | list) or getattr(item, "ndim", 0) or "," in str(item)
        for item in items
    )


def size_names(specs: Iterable[InputSpec]) -> tuple[str, ...]:
    """The names to solve for, in order of first appearance."""
    return tuple(dict.fromkeys(d for spec in specs for d in spec.dims if isinstance(d, str)))


def batch_name(specs: Sequence[InputSpec]) -> str | None:
    """The name on the first input's batch axis, if that has one."""
    first = specs[0]
    size = None if first.batch is None else first.dims[first.batch]
    return size if isinstance(size, str) else None


def spatial_names(specs: Sequence[InputSpec]) -> tuple[str, ...]:
    """The names that stand on spatial axes only, so never the batch."""
    others = {dim for s in specs for axis, dim in enumerate(s.dims) if axis not in s.spatial}
    return tuple(name for name in size_names(specs) if name not in others)


def _parse_shape(shape: Any) -> InputSpec:
    if isinstance(shape, InputSpec):
        return shape
    is_tensor = hasattr(shape, "shape") and hasattr(shape, "dtype")
    try:
        if isinstance(shape, str):
            return _from_text(shape)
        if is_tensor:
            return replace(_from_items(shape.shape), dtype=_dtype(str(shape.dtype)))
        if isinstance(shape, tuple | list):
            return _from_items(shape)
        raise InputError("give one shape per input, as text such as '1,3,H,W', a tuple or a tensor")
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
    keyword = dtype = None
    if len(parts) > 3:
        raise InputError("too many colons; the form is [keyword:]axes[:dtype]")
    if len(parts) == 3 or (len(parts) == 2 and _ends_in_dtype(*parts)):
        dtype = _dtype(parts.pop())
    if len(parts) == 2:
        keyword = parts.pop(0)
        if not keyword.isidentifier():
            raise InputError(f"{quoted(keyword)} cannot be the keyword of an argument")
    spec = _from_words(_words(parts[0]))
    if keyword is None:
        _refuse_keyword_as_label(spec)
    return replace(spec, dtype=dtype, keyword=keyword)


def _ends_in_dtype(first: str, second: str) -> bool:
    """Tell `axes:dtype` from `keyword:axes`. A misspelt dtype must not become a size name."""
    if not first.isidentifier() or len(_split_at_x(first)) > 1:
        return True
    name = second.removeprefix("torch.")
    return name.isidentifier() and bool(did_you_mean(name, _DTYPES))


def _refuse_keyword_as_label(spec: InputSpec) -> None:
    """`mask=1,L` labels the first axis, but its author almost surely meant a keyword."""
    if len(spec.dims) < 2 or any(spec.labels[1:]):
        return
    label = spec.labels[0]
    if label and label.islower() and not _BATCH_LABEL.fullmatch(label):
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
        if bracketed := _BRACKETED.fullmatch(text):
            text = (bracketed[1] or bracketed[2] or "").strip()
    if re.search(r"[()\[\]]", text):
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
    return _name(word)


def _name(word: str) -> str:
    if not word.isidentifier():
        is_formula = re.search(r"[-+*/%<>]|^\d+[A-Z]$", word)
        hint = "; give the axis a name and relate it with --where" if is_formula else ""
        raise InputError(f"{quoted(word)} is neither a number nor a name{hint}")
    if iskeyword(word) or word == "output":
        raise InputError(f"{word} is a reserved word; choose another name")
    return word
