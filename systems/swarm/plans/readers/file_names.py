"""Finds the files that a step names, as resources."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ASIDE = re.compile(r"(?<![\w/.-])\([^()\n]*\)(?![\w/.])")
_LIST_ITEM = re.compile(r"`([^`\n]+)`|([^\s,;`]+)")
_WORD = re.compile(r"[^\s`\"',;()<>|]+")
_PATH = re.compile(r"(?:[\w.*@\[\]-]+/)*[\w.*@\[\]-]*")
_NOTHING = frozenset(["none", "n/a", "na", "tbd", "no", "and/or"])
_BARE_NAMES = frozenset(["dockerfile", "makefile", "license", "changelog", "readme", "gemfile"])
# In prose, `models.py` is a file and `models.User` is not: only the ending can tell.
_SUFFIX = re.compile(
    r"\.(?:bats|c|cc|cfg|cjs|conf|cpp|cs|css|csv|dart|ex|exs|gd|go|gradle|graphql|h|hpp|html|ini"
    r"|java|js|json|jsx|kt|lock|lua|md|mdx|mjs|mod|php|prisma|proto|ps1|py|rb|rs|rst|scala|scss|sh"
    r"|sql|svelte|svg|swift|tf|toml|ts|tsx|txt|vue|xml|yaml|yml)$"
)
_PRODUCT = re.compile(r"[A-Z]\w*\.js")  # Node.js, Next.js


def listed_files(text: str) -> list[str]:
    """The paths in a field that exists to list them, without remarks such as `(new)`."""
    names = []
    for quoted, bare in _LIST_ITEM.findall(_ASIDE.sub(" ", text)):
        name = quoted.strip() or bare.strip("\"'").rstrip(".:")
        if name.lower() not in _NOTHING and (
            quoted or re.search(r"\w[/\\]|\.\w", name) or name.lower() in _BARE_NAMES
        ):
            names.append(name)
    return as_resources(names)


def mentioned_files(text: str) -> list[str]:
    """The words of a sentence that can only be paths within the project."""
    names = []
    for word in _WORD.findall(text):
        name = re.sub(r"^\*\*(?!/)|(?<!/)\*\*$", "", word.partition("::")[0].rstrip(".:"))
        looks_right = _SUFFIX.search(name) or name.endswith("/")
        if looks_right and _PATH.fullmatch(name) and not _PRODUCT.fullmatch(name):
            names.append(name)
    return as_resources(names)


def as_resources(paths: Iterable[str]) -> list[str]:
    """One spelling for each path, and a pattern for each folder."""
    tidy = (path.replace("\\", "/").removeprefix("./") for path in paths)
    return list(dict.fromkeys(p + "**" if p.endswith("/") else p for p in tidy if p.strip("./")))
