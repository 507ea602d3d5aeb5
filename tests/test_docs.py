"""Runs the Python examples of each page, in order, in one namespace per page."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    str(page.relative_to(ROOT)): examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(PAGES[page], start=1):
        exec(compile(example, f"{page}, example {number}", "exec"), namespace)
