"""Reads the manual's pages: their examples, links and headings."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """The blocks to run, in order. CONTRIBUTING.md describes the comments that add one or leave one out."""
    found, excused = [], False
    for token in _tokens(page):
        comment = token.content.strip() if token.type == "html_block" else ""
        if given := re.fullmatch(r"<!-- given (sh|python):\s(.*)\s-->", comment, re.DOTALL):
            found.append(Block(given[1], given[2], token.map[0] + 1))
        elif token.type == "fence" and not excused:
            found.append(Block(token.info, token.content, token.map[0] + 1))
        excused = bool(re.fullmatch(r"<!-- not run: .+ -->", comment))
    return found


def commands(block):
    """Each whole command of a shell block, as it is typed, with the output that a console block shows for it."""
    found, command = [], ""
    for line in block.code.splitlines(keepends=True):
        if not command and block.language == "console":
            if not line.startswith("$ "):
                found[-1][1] += line
                continue
            line = line[2:]
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:  # a quote is still open
            continue
        if not line.endswith("\\\n"):
            found += [[command.removesuffix("\n"), ""]] if words else []
            command = ""
    assert not command, f"The command never ends: {command}"
    return found


def shows_output(page):
    return any(
        shown for block in examples(page) if block.language == "console" for _, shown in commands(block)
    )


def links(page):
    inline = (child for token in _tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
