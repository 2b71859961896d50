"""The manual's links lead somewhere, and its reference matches the code."""

import functools
import re

import pytest
from markdown_it import MarkdownIt

from docs import generate_reference
from opbench_tasks.settings import descriptions as about_settings
from opbench_tasks.store import descriptions as about_columns
from tests.conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_SUFFIXES = ".py", ".toml", ".yaml", ".yml", ".sh", ".js", ".html", ".jinja", ".service"
MARKDOWN = MarkdownIt().enable("table")


@functools.cache
def anchors(page):
    """The ids that GitHub gives the page's headings, apart from the numbers of repeated ones."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = [tokens[n + 1].content for n, one in enumerate(tokens) if one.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in MARKDOWN.parse(page.read_text()) for child in token.children or ()]
    addresses = {token.attrs.get("href") or token.attrs.get("src") for token in inline} - {None}
    for address in sorted(addresses):
        path, _, anchor = address.partition("#")
        target = page.parent / path if path else page
        if "://" not in address and (
            not target.exists() or (anchor and anchor not in anchors(target))
        ):
            yield address


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_image_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b.c`\n[1](#a-bc) [2](page.md#x) [3](gone.md) ![4](gone.png) `[5](code)`")
    assert list(broken_links(page)) == ["gone.md", "gone.png", "page.md#x"]


def test_every_page_that_the_source_names_exists():
    files = (file for file in ROOT.glob("[!.]*/**/*") if file.suffix in SOURCE_SUFFIXES)
    named = {page for file in files for page in re.findall(r"docs/\w+\.md", file.read_text())}
    assert "docs/method.md" in named
    assert [page for page in sorted(named) if not (ROOT / page).exists()] == []


def test_the_reference_is_up_to_date():
    is_current = generate_reference.PAGE.read_text() == generate_reference.render()
    assert is_current, "run `python -m docs.generate_reference`, and commit docs/reference.md"


@pytest.mark.parametrize(
    ("described", "name"),
    [(about_settings.KEYS["timing"], "rounds"), (about_columns.COLUMNS["calls"], "mean_us")],
)
def test_a_description_may_be_neither_missing_nor_left_over(described, name, monkeypatch):
    monkeypatch.setitem(described, "gone", "")
    with pytest.raises(ValueError, match="remove the description of gone from"):
        generate_reference.render()
    monkeypatch.delitem(described, name)
    with pytest.raises(ValueError, match=f"add a description of {name} to"):
        generate_reference.render()
