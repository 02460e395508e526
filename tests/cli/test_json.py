"""docs/json.md names every field, and its reading of a size set is right."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from sizesolver import solve
from sizesolver.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "json.md").read_text(encoding="utf-8")
KEYED_BY_NAME = {"axes", "values", "before", "outputs"}


def printed(*arguments):
    return json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)


def fields(value):
    if isinstance(value, list):
        return {field for item in value for field in fields(item)}
    if not isinstance(value, dict):
        return set()
    found = set(value)
    for key, item in value.items():
        by_name = key in {*KEYED_BY_NAME, "ranges"} and isinstance(item, dict)
        found |= fields(list(item.values()) if by_name else item)
    return found


@pytest.mark.parametrize(
    "arguments",
    [
        ["solve", "fixed-view", "--steps"],
        ["solve", "lenet", "--flatten", "500", "--predicate"],
        ["solve", "no-such-model"],
        ["check", "unet", "-i", "1,3,20,20", "--no-repair"],
        ["summary", "lenet"],
        ["summary", "lenet", "-i", "1,1,28,28"],
        ["summary", "lenet", "-i", "1,1,32,32"],
        ["pick", "lenet", "--memory", "1GB"],
        ["design", "lenet", "-i", "1,1,28,28", "--free", "fc1.in_features"],
        ["design", "Conv1d(1,1,2,padding=p)", "-i", "1,1,8", "--same-size"],
    ],
    ids=" ".join,
)
def test_every_field_is_documented(arguments):
    result = printed(*arguments)
    assert (result["version"], result["command"]) == (1, arguments[0])
    opening, *sections = PAGE.split("\n## ")
    relevant = [text for text in sections if text.startswith(("Shared", arguments[0]))]
    documented = re.findall(r"`(?:\w+\[\]\.)?(\w+)`", "".join([opening, *relevant]))
    assert fields(result) <= set(documented)


def test_pieces_mean_what_the_page_says():
    where = "L % 8 >= 5 or 20 < L < 40"
    (block,) = printed("solve", "MaxPool1d(6)", "-i", "1,1,L", "--where", where)["sizes"]["blocks"]
    sizes = solve("MaxPool1d(6)", "1,1,L", where=where).sizes
    for n in range(1, 100):
        assert (n in sizes) == any(
            piece["from"] <= n <= (piece["to"] or n)
            and any(first <= n % piece["period"] <= last for first, last in piece["residues"])
            for piece in block["axes"]["L"]
        )
