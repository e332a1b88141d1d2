"""The project's Markdown pages, parsed."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


class Block(NamedTuple):
    language: str
    text: str
    line: int


def iter_code_blocks(page: Path) -> Iterator[Block]:
    """Yield the code blocks, except those after a `<!-- not run: REASON -->` line."""
    for before, token in pairwise(_parse_tokens(page)):
        if token.type == "fence" and not before.content.startswith("<!-- not run:"):
            yield Block(token.info, token.content, token.map[0] + 1)


def iter_links(page: Path) -> Iterator[str]:
    for token in _parse_tokens(page):
        for child in token.children or ():
            if target := child.attrGet("href") or child.attrGet("src"):
                yield target


def get_anchors(page: Path) -> set[str]:
    """Return the headings, as GitHub formats them in links."""
    headings = (b.content for a, b in pairwise(_parse_tokens(page)) if a.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _parse_tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
