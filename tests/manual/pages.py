"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^(<!-- not run: .+ -->\n)? *```(\w*)\n((?s:.*?))^ *```$", re.MULTILINE)
SHELL = ("", "sh", "bash", "console")


class Block(NamedTuple):
    """A comment ``<!-- not run: REASON -->`` above a block keeps it from running."""

    is_executed: bool
    language: str
    text: str


class Command(NamedTuple):
    is_executed: bool
    line: str
    output: list[str]


def list_blocks(page):
    return [Block(not mark, *rest) for mark, *rest in FENCE.findall(PAGES[page].read_text(encoding="utf-8"))]


def get_prose(page):
    return FENCE.sub("", PAGES[page].read_text(encoding="utf-8"))


def list_commands(page):
    """In a ``console`` block, a command starts with ``$`` and its output follows."""
    commands = []
    for is_executed, language, text in list_blocks(page):
        for line in filter(str.strip, text.replace("\\\n", "").splitlines() if language in SHELL else []):
            if language == "console" and not line.startswith("$ "):
                commands[-1].output.append(line)
            else:
                commands.append(Command(is_executed, line.removeprefix("$ ").strip(), []))
    return commands
