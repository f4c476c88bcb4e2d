import re

import pytest

from tests.manual.pages import PAGES, ROOT, get_prose


def list_links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", get_prose(page)) if "://" not in link]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", get_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    for link in list_links(page):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / (file or page)
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target.name), link


@pytest.mark.parametrize("page", PAGES)
def test_named_source_files_exist(page):
    named = re.findall(r"`((?:linkpred|pigi|conf|tests|docker)/[a-z_0-9./]*)`", get_prose(page))
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_page_is_linked():
    linked = {
        link.partition("#")[0].rpartition("/")[2]
        for page in ("README.md", "benchmarks.md")
        for link in list_links(page)
    }
    assert set(PAGES) - linked <= {"README.md"}
