"""The examples in the README and docs run, and print what the pages say.

`python tests/test_docs.py` rewrites the console outputs and the table of ops.
"""

import doctest
import re
import shlex
import textwrap
from collections import defaultdict
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from click.testing import CliRunner

from sizesolver.cli import main
from sizesolver.ir.ops import op_name
from sizesolver.rules.api import RULES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(console|python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLES = [
    pytest.param(page, *block.groups(), id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(BLOCK.finditer(page.read_text(encoding="utf-8")))
]


@contextmanager
def folder_of(page):
    """A new one, with the files that the page's blocks headed `# Save` write."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    with TemporaryDirectory() as folder, chdir(folder):
        for script in (text for _, text in blocks if text.startswith("# Save")):
            if "import onnx" in script:
                pytest.importorskip("onnxruntime")
            exec(script, {})
        yield


def session(page, text):
    """A console block with its outputs made afresh. `$ cat FILE` writes the file that it shows."""
    made, runner = "", CliRunner()
    with folder_of(page):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            program, *arguments = shlex.split(command)
            if program == "cat":
                Path(arguments[0]).write_text(shown)
                made += f"$ {command}\n{shown}"
            else:
                result = runner.invoke(main, arguments, catch_exceptions=False)
                made += f"$ {command}\n{result.output}"
    return made


@pytest.mark.parametrize(("page", "kind", "text"), EXAMPLES)
def test_example(page, kind, text):
    if kind == "console":
        assert session(page, text) == text
        return
    with folder_of(page):
        if kind == "python":
            exec(text, {})
        else:
            example = doctest.DocTestParser().get_doctest(text, {}, "example", None, 0)
            assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def ops_by_family():
    families = defaultdict(set)
    for op, (rule, *_) in RULES.items():
        module = getattr(rule, "func", rule).__module__ or ""
        if module.startswith("sizesolver.rules."):
            name = op_name(op).removeprefix("linalg_").removeprefix("special_").removeprefix("fft_")
            if not name.startswith("_") or name in ("__getitem__", "__setitem__"):
                families[module.split(".")[-1]].add(re.sub(r"(?<!_)_$", "", name))
    return families


def test_every_op_is_listed():
    listed = set(re.findall(r"[\w:]+", (ROOT / "docs/ops.md").read_text(encoding="utf-8")))
    assert set().union(*ops_by_family().values()) <= listed


if __name__ == "__main__":
    ops = ROOT / "docs/ops.md"
    lists = [
        textwrap.fill(f"- **{family}**: `{' '.join(sorted(names))}`", 100, subsequent_indent="  ")
        for family, names in sorted(ops_by_family().items())
    ]
    start, marker, _ = ops.read_text().partition("<!-- generated from the rules -->\n")
    ops.write_text(start + marker + "\n".join(lists) + "\n")
    for page in PAGES:
        fresh = BLOCK.sub(
            lambda b, page=page: (
                f"```console\n{session(page, b[2])}```" if b[1] == "console" else b[0]
            ),
            page.read_text(),
        )
        page.write_text(fresh)
