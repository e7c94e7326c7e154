"""The manual's pages, with their fenced blocks and links.

Every `sh` and `python` block is run, unless a comment on the line above it says otherwise:

    <!-- not run: REASON -->    it is only parsed and validated
    <!-- file: PATH -->         it is appended to that file, for the blocks below
    <!-- output -->             the block above prints it, spacing aside; `...` stands for anything

The benchmark pages need no marks: their blocks are only parsed.
"""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BENCHMARKS = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "quality.md"
HOW_TO = ROOT / "docs" / "adding-a-model.md"
_MARK = re.compile(r"<!-- (?:(not run|file): (.+)|(output)) -->")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    role: str
    """This is `run` for a block with no mark, and otherwise the mark."""
    detail: str | None = None


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    tokens = _tokens(page)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block"):
            mark = before and before.type == "html_block" and _MARK.fullmatch(before.content.strip())
            role, detail = (mark[1] or mark[3], mark[2]) if mark else ("run", None)
            place = f"{page.name}:{token.map[0] + 1}"
            yield Block(place, token.info, token.content, "not run" if page in BENCHMARKS else role, detail)


def commands(text):
    """Yield the words of each command, without comments and leading variables."""
    for line in text.replace("\\\n", " ").splitlines():
        # shlex would also take the `#` inside a word for a comment.
        if words := shlex.split(re.sub(r"(^|\s)#.*|^(\w+=\S*\s+)+", "", line)):
            yield words


def links(page):
    for token in _tokens(page):
        for part in [token, *(token.children or [])]:
            if part.type in ("link_open", "image"):
                yield part.attrs.get("href") or part.attrs["src"]
            elif part.type.startswith("html"):
                yield from re.findall(r'(?:src|href|srcset)="([^"]+)"', part.content)


def anchors(page):
    """Return the anchors that GitHub makes from the page's headings."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
