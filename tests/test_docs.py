import re
from pathlib import Path
from typing import get_args

import pytest

from docs.generate_reference import generate_pages
from pbrl.config import QueryStrategy
from pbrl.learners import LEARNERS
from teachers.registry import TEACHER_TYPES

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def list_anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        pytest.param("reference/teachers.md", TEACHER_TYPES, id="teacher_kinds"),
        pytest.param("methods/learners.md", LEARNERS, id="learners"),
        pytest.param("methods/learners.md", get_args(QueryStrategy), id="query_strategies"),
    ],
)
def test_registered_names_are_documented(page, names):
    text = (PROJECT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target), path


def test_generated_pages_are_up_to_date():
    for path, expected in generate_pages().items():
        assert path.read_text(encoding="utf-8") == expected, "Run `python -m docs.generate_reference`."
