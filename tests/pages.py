"""The code blocks of the README and the manual."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parent.parent

_BLOCK = re.compile(
    r"^(?P<mark> *<!-- run -->\s*\n)? *(?P<fence>`{3,})(?P<language>\w*)[^\n`]*\n"
    r"(?P<code>.*?)^ *(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    is_marked: bool


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            found["language"],
            dedent(found["code"]),
            text.count("\n", 0, found.start("code")) + 1,
            bool(found["mark"]),
        )
        for found in _BLOCK.finditer(text)
    ]
