"""A page's Python blocks run in order, and print what a text block after them shows."""

import doctest
import itertools

import pytest

import gridbatch
from tests.docs.pages import ROOT, blocks

RUNNABLE_PAGES = [
    "README.md",
    "docs/api.md",
    "docs/changes.md",
    "docs/connectors.md",
    "docs/expressions.md",
    "docs/from-spark-and-dask.md",
    "docs/functions.md",
    "docs/guide.md",
    "docs/jobs.md",
    "docs/monitoring.md",
    "docs/nightly.md",
    "docs/operators.md",
    "docs/planner.md",
    "docs/reconciling.md",
    "docs/reshaping.md",
    "docs/sharing.md",
    "docs/sql.md",
    "docs/storage.md",
    "docs/testing.md",
    "docs/windows.md",
]


@pytest.fixture
def variables(tmp_path, monkeypatch):
    """The globals of a script that runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    yield variables
    for value in variables.values():
        if isinstance(value, gridbatch.sync.Grid):
            value.close()


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("page", RUNNABLE_PAGES)
def test_the_code_prints_what_the_page_shows(page, variables, tmp_path, capfd):
    found = blocks(ROOT / page)
    assert any(block.language == "python" for block in found)
    differences = []
    for block, following in itertools.zip_longest(found, found[1:]):
        if block.file:
            (tmp_path / block.file).write_text(block.text)
        elif block.language == "python":
            exec(compile("\n" * block.line + block.text, ROOT / page, "exec"), variables)
            shown = following.text if following and following.language == "text" else "..."
            printed = capfd.readouterr().out
            if not doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
                differences.append(f"{page}:{block.line} shows\n{shown}but prints\n{printed}")
    assert not differences, "\n".join(differences)
