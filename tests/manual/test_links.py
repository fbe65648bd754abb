from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import PAGES, ROOT, anchors, links


def broken(page):
    def resolves(link):
        path = page.parent / unquote(link.path) if link.path else page
        return path.exists() and (not link.fragment or link.fragment in anchors(path))

    return [link.geturl() for link in map(urlsplit, links(page)) if not link.scheme and not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    assert broken(page) == []


def test_a_broken_link_is_found(tmp_path):
    text = "# `op.a()` b\n\n[1](#opa-b) [2](page.md#b)\n\n| ![3](absent.svg) |\n|---|\n"
    (page := tmp_path / "page.md").write_text(text)
    assert broken(page) == ["page.md#b", "absent.svg"]


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(PAGES[0])} >= set(PAGES[1:])
