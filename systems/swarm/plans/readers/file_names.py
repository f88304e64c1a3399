"""Finds the files that a step names, as resources."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ASIDE = re.compile(r"(?<![\w/.-])\([^()\n]*\)(?![\w/.])")
_LIST_ITEM = re.compile(r"`([^`\n]+)`|([^\s,;`]+)")
_QUOTED_PATH = re.compile(r"`(?!@)((?:[\w.*@()\[\]-]+/)+[\w.*@\[\]-]*)`")
_NOTHING = frozenset(["none", "n/a", "na", "tbd", "no", "and/or"])
_BARE_NAMES = frozenset(["dockerfile", "makefile", "license", "changelog", "readme", "gemfile"])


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


def quoted_files(text: str) -> list[str]:
    """The relative paths that a text has in backticks, each with a slash: `src/user.py`."""
    return as_resources(_QUOTED_PATH.findall(text))


def as_resources(paths: Iterable[str]) -> list[str]:
    """One spelling for each path, and a pattern for each folder."""
    tidy = (path.replace("\\", "/").removeprefix("./") for path in paths)
    return list(dict.fromkeys(p + "**" if p.endswith("/") else p for p in tidy if p.strip("./")))
