"""A diagnosis in words, and as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sizesolver.commands.solve.report import site_data
from sizesolver.ir.call import size_names
from sizesolver.spelling import printable

if TYPE_CHECKING:
    from sizesolver.commands.check.diagnosis import Diagnosis, Link, Operand, Suggestion
    from sizesolver.ir.call import InputSpec
    from sizesolver.ir.records import Site

MOST_LINES = 25
_MOST_OPERANDS = 3
_SIDES = {"depth", "height", "width"}
_VERBS = {"pad": "pad to", "crop": "crop to", "pad and crop": "pad and crop to"}


def lines(diagnosis: Diagnosis) -> list[str]:
    before = [headline(diagnosis), *_place(diagnosis)]
    after = [
        *_labelled("rule", _rules(diagnosis)),
        *(f"note: {note}" for note in diagnosis.notes),
        *_labelled("help", _help(diagnosis)),
        standing(diagnosis),
    ]
    room = MOST_LINES - len(before) - len(after)
    why = _labelled("why", _chain(diagnosis.chain, max(room, 3)))
    return [printable(line) for line in (*before, *why, *after)]


def headline(diagnosis: Diagnosis) -> str:
    model, inputs = diagnosis.model, shapes_text(diagnosis.inputs)
    if diagnosis.ok:
        outputs = [_shape(sizes) for sizes in diagnosis.outputs]
        shown = " and ".join(outputs[:3]) + f" and {len(outputs) - 3} more" * (len(outputs) > 3)
        return f"ok: {model} takes {inputs}" + (f" and returns {shown}" if outputs else "")
    sizes = _at_fault(diagnosis) or inputs
    claim = diagnosis.mistake or {
        "size": f"{sizes} does not fit {model}",
        "spill": f"{sizes} runs in {model}, but spills the batch",
        "never": f"no size can work in {model}",
        "unknown": f"{model} fails on {inputs}, and on each other size tried",
    }[diagnosis.kind]  # fmt: skip
    place = f" at {op}" if (op := _op(diagnosis)) and diagnosis.kind in ("size", "spill") else ""
    if diagnosis.mistake:
        return f"error: {claim}"
    return f"error: {claim}{place}: {diagnosis.problem}"


def _op(diagnosis: Diagnosis) -> str:
    """The failing op; nothing where Python code raised."""
    return "" if diagnosis.op in (None, "raise", "_assert") else str(diagnosis.op).strip("_")


def _at_fault(diagnosis: Diagnosis) -> str:
    named = [f"{word} {size}" for word, size in diagnosis.at_fault]
    if len(named) > 1 and all(word in _SIDES for word, _ in diagnosis.at_fault):
        return "size " + "x".join(str(size) for _, size in diagnosis.at_fault)
    return " with ".join(named)


def standing(diagnosis: Diagnosis) -> str:
    if diagnosis.ran:
        deed = "rejected" if diagnosis.torch_error is not None else "ran"
        torch = f"torch {deed} this input"
    else:
        torch = "this input was traced, not run in torch"
    if suggestions := diagnosis.suggestions:
        ran = sum(suggestion.ran for suggestion in suggestions)
        if ran == len(suggestions):
            torch += f"; {'each' if ran > 1 else 'the'} suggested input ran in torch"
        else:
            left = (shapes_text(each.inputs) for each in suggestions if not each.ran)
            torch += f"; {', '.join(left) if ran else 'what is suggested'} was not run"
    return f"{diagnosis.mode} mode; {torch}"


def shapes_text(inputs: Iterable[InputSpec]) -> str:
    return " and ".join(map(str, inputs))


def _shape(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes)) or "()"


def _labelled(label: str, texts: Iterable[str]) -> Iterator[str]:
    for index, text in enumerate(texts):
        yield f"{'' if index else f'{label}:':6}{text}".rstrip()


def _place(diagnosis: Diagnosis) -> Iterator[str]:
    site = diagnosis.site
    if site is None:
        return
    module = f"layer {site.module} ({diagnosis.layer_type})" if site.module else diagnosis.model
    yield f"  --> {site.source}, in {module}" if site.source else f"  --> in {module}"
    text = site.source.text if site.source else ""
    number = str(site.source.line) if site.source and text else ""
    margin = f"{'':{max(len(number), 3)}} |  "
    if text:
        yield f"{number:>3} |  {text}"
    operands = diagnosis.operands
    pointed = sorted((each.columns, _operand(each)) for each in operands if each.columns)
    if 0 < len(pointed) <= _MOST_OPERANDS:
        carets = ""
        for (start, end), _ in pointed:
            carets = carets.ljust(start) + "^" * (end - start)
        yield f"{margin}{carets} {pointed[-1][1]}"
        yield from (f"{margin}{'':{start}}{words}" for (start, _), words in pointed[-2::-1])
    else:
        computed = [_operand(each) for each in operands if each.origin]
        yield from (
            f"{margin}gets {words}" for words in [*dict.fromkeys(computed)][:_MOST_OPERANDS]
        )
    if diagnosis.mistake:
        yield f"{margin}{f'{op}: ' if (op := _op(diagnosis)) else ''}{diagnosis.problem}"


def _operand(operand: Operand) -> str:
    origin = operand.origin
    if origin is None:
        return f"{_shape(operand.shape)}, which is fixed"
    return (
        f"{_shape(operand.shape)} from {'the input' if origin.op == 'input' else site_text(origin)}"
    )


def site_text(site: Site) -> str:
    op = site.op.strip("_")
    details = ", ".join(str(part) for part in (site.module and op, site.source) if part)
    name = f"layer {site.module}" if site.module.isdigit() else site.module or op
    return f"{name} ({details})" if details else name


def _chain(chain: Sequence[Link], room: int) -> Iterator[str]:
    """Where there is no room for all, the links nearest to a remark or to an end stay."""
    anchors = [0, len(chain) - 1, *(index for index, link in enumerate(chain) if link.remark)]
    ranked = sorted(
        range(len(chain)),
        key=lambda i: (not chain[i].cause, min(abs(i - anchor) for anchor in anchors), -i),
    )
    count = min(len(chain), room)
    while len(rows := _rows(chain, set(ranked[:count]))) > room and count > 1:
        count -= 1
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, op, before, after, remark in rows:
        sizes = f"{before:>{widths[2]}} -> {after:{widths[3]}}"
        yield f"{name:{widths[0]}}  {op:{widths[1]}}  {sizes}  {remark}"


def _rows(chain: Sequence[Link], shown: set[int]) -> list[tuple[str, str, str, str, str]]:
    rows, start = [], 0
    for index, link in enumerate(chain):
        if index not in shown and index + 1 not in shown and index + 1 < len(chain):
            continue
        before, after = ("x".join(map(str, sizes)) for sizes in (chain[start].before, link.after))
        if start < index:
            rows.append(("...", f"{index + 1 - start} ops", before, after, ""))
        else:
            site = link.site
            name = site.module or str(site.source or "")
            line = f" ({site.source})" if link.cause and site.module and site.source else ""
            rows.append((name, site.op.strip("_"), before, after, link.remark + line))
        start = index + 1
    return rows


def _rules(diagnosis: Diagnosis) -> Iterator[str]:
    pattern = shapes_text(spec for spec in diagnosis.pattern if size_names([spec]))
    if diagnosis.condition:
        yield f"this {'op' if _op(diagnosis) else 'check'} needs {diagnosis.condition}"
    if diagnosis.rule:
        yield f"the whole model takes {pattern} for {diagnosis.rule} (proved)"
    elif diagnosis.sizes is not None:
        yield f"the model takes {pattern} at no size (proved)"


def _help(diagnosis: Diagnosis) -> Iterator[str]:
    yield from (_suggestion(each, diagnosis.inputs) for each in diagnosis.suggestions)
    if diagnosis.repair:
        yield f"{'or ' * bool(diagnosis.suggestions)}change the model: {diagnosis.repair}"


def _suggestion(suggestion: Suggestion, given: Sequence[InputSpec]) -> str:
    changed = [new for new, old in zip(suggestion.inputs, given, strict=True) if new != old]
    verb = "use a larger batch," if suggestion.action == "batch" else "pass"
    text = f"{_VERBS.get(suggestion.action, verb)} {shapes_text(changed)}"
    return f"{text}: {' and '.join(suggestion.code)}" if suggestion.code else text


def as_data(diagnosis: Diagnosis) -> dict[str, Any]:
    source = diagnosis.site and diagnosis.site.source
    return {
        "ok": diagnosis.ok,
        "kind": diagnosis.kind,
        "message": headline(diagnosis).partition(": ")[2],
        "inputs": [str(spec) for spec in diagnosis.inputs],
        "outputs": [list(sizes) for sizes in diagnosis.outputs],
        "mode": diagnosis.mode,
        "ran": diagnosis.ran,
        "layer": diagnosis.layer,
        "layer_type": diagnosis.layer_type,
        "op": diagnosis.op,
        "source": source and {"file": source.file, "line": source.line, "text": source.text},
        "problem": diagnosis.problem or None,
        "torch_error": diagnosis.torch_error,
        "at_fault": [{"axis": word, "size": size} for word, size in diagnosis.at_fault],
        "operands": [
            {"shape": list(each.shape), "origin": each.origin and site_data(each.origin)}
            for each in diagnosis.operands
        ],
        "chain": [
            site_data(link.site)
            | {"before": list(link.before), "after": list(link.after)}
            | {"remark": link.remark, "cause": link.cause}
            for link in diagnosis.chain
        ],
        "condition": diagnosis.condition,
        "pattern": [str(spec) for spec in diagnosis.pattern],
        "sizes": None if diagnosis.sizes is None else diagnosis.sizes.to_dict(),
        "suggestions": [
            {
                "action": each.action,
                "shapes": [list(sizes) for sizes in each.shapes],
                "code": list(each.code),
                "ran": each.ran,
            }
            for each in diagnosis.suggestions
        ],
        "repair": diagnosis.repair,
        "notes": [{"kind": note.kind, "text": note.text} for note in diagnosis.notes],
    }
