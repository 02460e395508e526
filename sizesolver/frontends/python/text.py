"""Text made from sizes. It stays symbolic until code reads it, and then the sizes are pinned."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import torch

from sizesolver.algebra.logic import Truth, all_of, eq
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import active
from sizesolver.ir.tensor import ShapeTensor

READ_AS_TEXT = "a size is read as text"

_FIRST_MARK = 0xF0000  # for private use; one character stands for each field
_MARK = re.compile("([\U000f0000-\U000ffffd])")
_WIDE = 64
_SPECIFIER = re.compile("(%[^A-Za-z%]*[A-Za-z%])")
_AS_IN_FORMAT = re.compile(r"%[0-9]*(\.[0-9]+)?[efg]")
_SIMPLE_TEMPLATE = re.compile(r"(?:[^%]|%[dsri])*")


class Field(NamedTuple):
    number: Any  # a Size, a Real or an Unreadable
    format_spec: str


Parts = tuple[str | Field, ...]


class Unreadable:
    """A part of some text that can be shown but not read."""

    def __init__(self, formula: str, subject: str) -> None:
        self.formula, self.subject = formula, subject

    def plain(self, _reason: str) -> NoReturn:
        raise current().untraceable(f"{self.subject} is read as text")

    def parts(self) -> Parts:
        return (Field(self, "s"),)


class _Marks(NamedTuple):
    fields: list[Field]
    width: int

    def of(self, field: Any) -> str:
        self.fields.append(field)
        return chr(_FIRST_MARK + len(self.fields) - 1) * self.width


_marks: ContextVar[_Marks | None] = ContextVar("sizesolver_marks", default=None)
_for_people: ContextVar[bool] = ContextVar("sizesolver_for_people", default=False)


@contextmanager
def for_people() -> Iterator[None]:
    """Text made in this block is only shown, so sizes appear in it as their formulas."""
    token = _for_people.set(True)
    try:
        yield
    finally:
        _for_people.reset(token)


def is_for_people() -> bool:
    return _for_people.get() or active.get() is None or frames.writing_a_message()


def is_unwatched() -> bool:
    """Whether text that is made now would have to be spelt out in full."""
    return _marks.get() is None and not is_for_people()


def spelt(parts: Parts) -> str:
    """The plain `str` that Python insists on: with marks, formulas or digits for the fields."""
    if (marks := _marks.get()) is not None:
        return "".join(part if type(part) is str else marks.of(part) for part in parts)
    if is_for_people():
        return _formulas(parts)
    current().leaving_symbols()
    return _digits(parts)


def _formulas(parts: Parts) -> str:
    return "".join(part if isinstance(part, str) else part.number.formula for part in parts)


def _digits(parts: Parts) -> str:
    return "".join(
        part if isinstance(part, str) else format(part.number.plain(READ_AS_TEXT), part.format_spec)
        for part in parts
    )


def made_by(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `make` returns, as a SizeText if sizes went into it."""
    run = active.get()
    if run is None or _marks.get() is not None:
        return make(*args, **kwargs)

    def marked(marks: _Marks) -> Any:
        token = _marks.set(marks)
        try:
            return make(*[str(a) if type(a) is SizeText else a for a in args], **kwargs)
        finally:
            _marks.reset(token)

    fields: list[Field] = []
    text = marked(_Marks(fields, 1))
    if not fields:
        return text
    by_mark = {chr(_FIRST_MARK + place): field for place, field in enumerate(fields)}
    parts: Parts = tuple(by_mark.get(piece, piece) for piece in _MARK.split(text) if piece)
    if is_for_people():
        return _formulas(parts)
    # Text that is padded, cut or escaped depends on more than which fields it holds.
    if marked(_Marks([], _WIDE)) != _MARK.sub(r"\1" * _WIDE, text):
        parts = Unreadable(_formulas(parts), "a size").parts()
    return _digits(parts) if run.pins_keys else SizeText(parts)


def joined(separator: str, pieces: Any) -> Any:
    return made_by(lambda *each: separator.join(each), *pieces)


class Template(NamedTuple):
    """The left side of `%`."""

    text: str

    def __mod__(self, given: Any) -> Any:
        values = given if isinstance(given, tuple) else (given,)
        whole = all(isinstance(v, int | str) and type(v) is not bool for v in values)
        if whole and _SIMPLE_TEMPLATE.fullmatch(self.text):  # %d would ask for a plain int
            return made_by(re.sub("%[di]", "%s", self.text).__mod__, given)
        pieces = _SPECIFIER.split(self.text)
        places = [place for place in range(1, len(pieces), 2) if pieces[place] != "%%"]
        if len(places) != len(values) or not any(map(_is_a_float, values)):
            return made_by(self.text.__mod__, given)
        shown = list(values)
        for number, place in enumerate(places):
            if _is_a_float(values[number]) and _AS_IN_FORMAT.fullmatch(pieces[place]):
                shown[number] = made_by(format, values[number], pieces[place][1:])
                pieces[place] = "%s"
        return made_by("".join(pieces).__mod__, tuple(shown))


def _is_a_float(value: Any) -> bool:
    """For which `%f` would ask for a plain one."""
    if type(value) is ShapeTensor:
        return not value.dims and value.is_floating_point()
    return isinstance(value, torch.SymFloat)


class SizeText:
    """It claims to be a `str` but is none, since C code would read that unseen."""

    __class__ = property(lambda self: str)  # type: ignore[assignment]

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    def plain(self) -> str:
        return _digits(self.parts)

    def matching(self, other: Any) -> Truth:
        """Where this equals `other`."""
        if type(other) is SizeText and _outline(other.parts) == (outline := _outline(self.parts)):
            pairs = zip(_values(self.parts), _values(other.parts), strict=True)
            if outline is not None:
                return all_of(*[eq(*pair) for pair in pairs])
        text = other.plain() if type(other) is SizeText else other
        if not isinstance(text, str):
            return False
        if (outline := _outline(self.parts)) is None:
            return bool(self.plain() == text)
        found = re.fullmatch(outline, text)
        return bool(found) and all_of(*map(eq, _values(self.parts), map(int, found.groups())))  # type: ignore[union-attr]

    def __eq__(self, other: object) -> bool:
        return current().branch(self.matching(other))

    def __hash__(self) -> int:
        return 0 if current().hashing.is_free() else hash(self.plain())

    def __str__(self) -> str:
        return spelt(self.parts)

    def __repr__(self) -> str:
        return f"'{self}'"

    def __format__(self, format_spec: str) -> str:
        return format(self.plain(), format_spec) if format_spec else str(self)

    def __add__(self, other: Any) -> Any:
        return joined("", [self, other])

    def __radd__(self, other: Any) -> Any:
        return joined("", [other, self])

    def __bool__(self) -> bool:
        return True

    def __int__(self) -> int:
        return int(self.plain())

    def __float__(self) -> float:
        return float(self.plain())

    def __getattr__(self, name: str) -> Any:
        getattr(str, name)
        return getattr(self.plain(), name)


def _reading(name: str) -> Callable[..., Any]:
    def method(self: SizeText, *args: Any) -> Any:
        plain = [arg.plain() if type(arg) is SizeText else arg for arg in args]
        return getattr(self.plain(), name)(*plain)

    return method


for _name in ("len", "getitem", "iter", "contains", "mul", "mod", "lt", "le", "gt", "ge"):
    setattr(SizeText, f"__{_name}__", _reading(f"__{_name}__"))


def _outline(parts: Parts) -> str | None:
    """A pattern with a group for each field; None unless text can match it in one way only."""
    if any(
        isinstance(part, Field) and (isinstance(part.number, float) or part.format_spec.strip("d"))
        for part in parts
    ):
        return None
    sketch = "".join(part if isinstance(part, str) else "\ue000" for part in parts)
    if re.search("[-0-9\ue000]\ue000|\ue000[0-9]", sketch):
        return None
    return re.escape(sketch).replace("\ue000", "(0|-?[1-9][0-9]*)")


def _values(parts: Parts) -> list[Any]:
    return [part.number.value for part in parts if isinstance(part, Field)]
