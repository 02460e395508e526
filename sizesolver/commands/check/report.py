"""How a diagnosis and its notes name inputs and sites."""

from collections.abc import Iterable

from sizesolver.ir.call import InputSpec
from sizesolver.ir.records import Site


def shapes_text(inputs: Iterable[InputSpec]) -> str:
    return " and ".join(map(str, inputs))


def site_text(site: Site) -> str:
    op = site.op.strip("_")
    details = ", ".join(str(part) for part in (site.module and op, site.source) if part)
    name = f"layer {site.module}" if site.module.isdigit() else site.module or op
    return f"{name} ({details})" if details else name
