"""One call for each of two models, whose inputs may have other names and another structure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from sizesolver.errors import InputError
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.signatures import parameter_names, signature_of, suited
from sizesolver.ir.call import InputSpec, size_names
from sizesolver.ir.call_syntax import parse_call, spelt_call

Specs = tuple[InputSpec, ...]


class Pairing(NamedTuple):
    calls: list[Specs]  # the first model's, and the second's
    declared_by: int | None = None  # the model whose own shapes they are
    assumed: bool = False


def paired(models: Sequence[Any], given: Specs) -> Pairing:
    """One model leads: the one that `given` is written for, or that declares more free axes."""
    declared = list(map(_declared, models))
    counts = [len(size_names(specs)) for specs in declared]
    declared_by, assumed = None, False
    if given:
        lead = int(not _knows(models[0], given) and _knows(models[1], given))
        specs = suited(models[lead], given)
    elif any(counts):
        declared_by = lead = counts.index(max(counts))
        specs = declared[lead]
    elif all(declared):
        raise InputError("neither model declares a free axis; name one, as in -i 1,3,H,W")
    else:
        lead, assumed = declared.index(()), True
        specs = parse_call([infer_shape(models[lead])])
    carried = _carried(specs, models[lead], models[1 - lead], declared[1 - lead])
    return Pairing([carried, specs] if lead else [specs, carried], declared_by, assumed)


def _declared(model: Any) -> Specs:
    with suppress(InputError):  # a file need not state its ranks
        return suited(model, ())
    return ()


def _knows(model: Any, specs: Specs) -> bool:
    """Whether it has a parameter for each keyword of an input."""
    return {spec.keyword for spec in specs} <= {None, *signature_of(model).parameters}


def _without_strange_values(specs: Specs, target: Any) -> Specs:
    """A plain value that only the other model takes is left out."""
    parameters, (args, kwargs) = signature_of(target).parameters, spelt_call(specs)
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return specs
    known = {keyword: value for keyword, value in kwargs.items() if keyword in parameters}
    return specs if len(known) == len(kwargs) else parse_call(args, known)


def _carried(specs: Specs, source: Any, target: Any, declared: Specs) -> Specs:
    """Inputs are matched by name if the target has all their names, and else by position."""
    order = list(signature_of(source).parameters)
    names = parameter_names(source, specs)
    places = [order.index(name) if name in order else len(order) for name in names]
    ranked = sorted(zip(places, names, specs, strict=True), key=lambda entry: entry[0])
    in_order = [spec for _, _, spec in ranked]
    if not declared:
        if _knows(target, specs):
            return _without_strange_values(specs, target)
        return parse_call(
            [replace(spec, keyword=None, place=(), arguments=None) for spec in in_order]
        )
    if len(declared) != len(specs):
        counts = " and ".join(map(str, sorted([len(specs), len(declared)])))
        raise InputError(
            f"the two models are matched input by input, but have {counts} inputs; "
            "give a shape for each input of the exported one"
        )
    by_name = {name + spec.within: spec for _, name, spec in ranked}
    pairs = zip(parameter_names(target, declared), declared, strict=True)
    wanted = [name + spec.within for name, spec in pairs]
    if len(by_name) == len(specs) and by_name.keys() == set(wanted):
        in_order = [by_name[name] for name in wanted]
    return tuple(map(_with_axes_of, declared, in_order))


def _with_axes_of(own: InputSpec, other: InputSpec) -> InputSpec:
    if own.is_number != other.is_number:
        raise InputError(f"the input {other} of one model stands where the other has {own}")
    keeps_own = other.data is None and own.dims == other.dims
    data = own.data if keeps_own else other.data
    return replace(own, dims=other.dims, labels=other.labels, data=data)
