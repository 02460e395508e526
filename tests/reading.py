"""Reads printed sets and rules as docs/solve.md explains them, with none of the product's code."""

import math
import re

_FUNCTIONS = {"floor": math.floor, "ceil": math.ceil, "sqrt": math.sqrt, "Min": min, "Max": max}
_TRIED = "of the sizes tried, "
_PERIODIC = re.compile(
    r"(?:multiples of (\d+)|(\d+)k \+ \(?(.+?)\)?)(?:, from (\d+)(?: to (\d+))?)?"
)
_AXES = re.compile(r"(\w+(?:, \w+)*) = (\d[\d., ]*|.*(?:or more|multiples of|k \+).*)")


def is_shortened(text):
    return "..." in text or re.search(r"\d more", text)


def _listed(text):
    runs = [run.split("..") for run in text.split(", ")]
    return [range(int(run[0]), int(run[-1]) + 1) for run in runs]


def _in_phrase(text, size):
    if text in ("any size", "no size"):
        return text == "any size"
    if text.endswith(" or more"):
        return size >= int(text.removesuffix(" or more"))
    if found := _PERIODIC.fullmatch(text):
        multiple, period, offsets, first, last = found.groups()
        starts = [n for run in _listed(offsets or "0") for n in run]
        repeats = any(size >= n and (size - n) % int(multiple or period) == 0 for n in starts)
        return repeats and int(first or 1) <= size <= float(last or "inf")
    return any(size in run for run in _listed(text))


def _in_line(text, size):
    return any(_in_phrase(phrase, size) for phrase in text.split(", and "))


def _formula_holds(text, sizes):
    try:
        return eval(re.sub(r"(?<![<>!])=", "==", text), dict(_FUNCTIONS), sizes)
    except ZeroDivisionError:  # another part of the block rules the size out
        return False


def _meets(part, sizes):
    if part.startswith("any "):
        return True
    if found := _AXES.fullmatch(part):
        return all(_in_line(found[2], sizes[name]) for name in found[1].split(", "))
    return _formula_holds(part, sizes)


def _in_block(text, sizes):
    members = text.removeprefix(" x ".join(sizes) + " = ")
    if len(sizes) == 1 and "=" not in members and not members.startswith("any"):
        return _in_line(members, *sizes.values())
    if re.fullmatch(r"[\dx, ]+", members):
        return "x".join(map(str, sizes.values())) in members.split(", ")
    return text != "no size" and all(_meets(part, sizes) for part in re.split("; | with ", text))


def in_set(text, sizes):
    """Whether `sizes`, a dict in the order of the names, is in the set that `text` words."""
    text = text.removeprefix(_TRIED).partition(" (checked ")[0]
    if text == "every size tried":
        return True
    blocks, *holes = (
        any(_in_block(block, sizes) for block in side.split("; or "))
        for side in re.split("[,;] except ", text)
    )
    return blocks and not any(holes)


def rule_holds(text, sizes):
    text = text.removeprefix(_TRIED)
    if text.startswith("it fails for "):
        return not in_set(text.removeprefix("it fails for "), sizes)
    if found := re.fullmatch("if (.+), then (.+)", text):
        return not _formula_holds(found[1], sizes) or _formula_holds(found[2], sizes)
    if re.search(r"\.\.|multiples|or more|k \+|any |with|;|\dx\d|= \d+, |^\w+, ", text):
        return in_set(text, sizes)
    return _formula_holds(text, sizes)
