"""The notebooks run. As a script, this runs them and stores their outputs."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=300, record_timing=False, coalesce_streams=True)
    return client.execute(cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"})


def outputs(notebook):
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def kinds(notebook):
    return [
        {kind for output in cell for kind in output.get("data", [output.get("name")])}
        for cell in outputs(notebook)
    ]


def test_there_are_five():
    assert len(NOTEBOOKS) == 5


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs_and_is_stored_with_its_outputs(path):
    stored = nbformat.read(path, as_version=4)
    assert kinds(executed(path)) == kinds(stored)
    assert "stderr" not in set().union(*kinds(stored))
    texts = [
        output.get("text") or output.data["text/plain"]
        for cell in outputs(stored)
        for output in cell
    ]
    assert not re.search(r"(?<![\w)])/\w+/\w+|ipykernel_\d", "\n".join(texts))


if __name__ == "__main__":
    for path in NOTEBOOKS:
        notebook = executed(path)
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)
