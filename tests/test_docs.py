"""Runs the Python examples of each page, in order, in one namespace per page."""

import re
from pathlib import Path

import pytest

import fastinfer as fi

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
ALL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {
    str(page.relative_to(ROOT)): examples
    for page in ALL_PAGES
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(PAGES[page], start=1):
        exec(compile(example, f"{page}, example {number}", "exec"), namespace)


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", EXAMPLE.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in fi.__all__ if f"`{name}`" not in reference] == []
