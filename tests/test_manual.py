"""The manual's examples run, print what they say, and draw their pictures."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = runpy.run_path(str(ROOT / "docs" / "examples.py"))
PAGES = [page for page in EXAMPLES["PAGES"] if "```python" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, tmp_path):
    for code, printed, picture in EXAMPLES["run"](page, tmp_path):
        for claim in re.findall(r"^ *print\(.*\)  # (.*)", code, re.M):
            assert re.search(rf"(?<![\w.]){re.escape(claim)}(?!\w)", printed), code
        if picture:
            assert picture.exists()
            assert pyplot.gcf().axes


def test_the_readme_links_to_files_that_exist():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
