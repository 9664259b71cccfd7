"""The manual stays true: generated parts are current, links lead somewhere, and examples run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import roost
from tests.docs import surface

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def test_generated_pages_are_current():
    for path, text in runpy.run_path(str(PROJECT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_python_examples_run(pool):
    examples = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/python.md").read_text(), re.DOTALL)
    printed = [subprocess.check_output([sys.executable, "-c", example], text=True) for example in examples]
    assert Path("oak.txt").read_text() == "oak\n"
    assert printed[1].endswith("0\n")


def test_every_public_name_can_be_imported():
    assert all(getattr(roost, name) for name in roost.__all__)


def test_nothing_that_was_released_has_gone_and_all_that_is_public_is_listed():
    released, current = (
        {(thing, name) for thing, names in each.items() for name in ["", *names]}
        for each in (surface.released(), surface.current())
    )
    assert released - current == set()
    assert current - released == set(), "if it is meant to be public, run `make surface`"
