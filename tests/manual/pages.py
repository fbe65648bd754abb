"""The manual's pages, as blocks, commands, links and anchors."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Step:
    """A block, or one command of a block for the shell."""

    page: Path
    line: int
    language: str
    text: str

    @property
    def file(self) -> str | None:
        """A block that starts with a file's name in a comment is that file."""
        found = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return found[1] if found else None

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}: {self.text.strip().splitlines()[0]}"


@dataclass(frozen=True)
class Example:
    steps: tuple[Step, ...]
    output: str | None = None  # a `text` block right after it


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page: Path) -> list[Example]:
    found, follows_code = [], False
    for token in _tokens(page):
        is_block = token.type in ("fence", "code_block")
        if is_block and follows_code and token.info == "text":
            found[-1], follows_code = replace(found[-1], output=token.content), False
            continue
        if is_block:
            block = Step(page, token.map[0] + 2, token.info, token.content)
            found.append(Example(tuple(_commands(block)) if token.info == "sh" else (block,)))
        follows_code = is_block and token.info in ("python", "sh") and not block.file
    return found


def steps(page: Path) -> list[Step]:
    return [step for example in examples(page) for step in example.steps]


def _commands(block):
    """A command goes on past a line that ends in a backslash, or inside quotes."""
    pending, line = "", block.line
    for number, text in enumerate(block.text.splitlines(keepends=True), block.line + 1):
        pending += text
        try:
            is_empty = not shlex.split(pending, comments=True)
        except ValueError:
            continue
        if not text.endswith("\\\n"):
            if not is_empty:
                yield replace(block, line=line, text=pending.replace("\\\n", "").strip())
            pending, line = "", number
    assert not pending, f"{block}: a command does not end"


def split(command: str) -> tuple[dict[str, str], list[str]]:
    """The variables that it sets, and its words."""
    variables, words = {}, shlex.split(command, comments=True)
    while re.match(r"[A-Z_0-9]+=", words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    return variables, words


def links(page: Path) -> list[str]:
    inline = [child for token in _tokens(page) for child in token.children or ()]
    return [t.attrGet("href") or t.attrGet("src") for t in inline if t.type in ("link_open", "image")]


@cache
def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    tokens, counts = _tokens(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children).lower()
            counts[re.sub(r"[^\w\- ]", "", text).replace(" ", "-")] += 1
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}
