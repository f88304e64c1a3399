"""A task's command: splitting a line into words, and the form in which the words are stored.

No argument of a program can hold a NUL, so a stored word uses it as an escape: NUL and two hex
digits stand for a byte that is not UTF-8, and NUL and `%` for the number of the worker's process.
"""

import re
import shlex
from collections.abc import Sequence

from swarm._rules import scripts
from swarm.errors import InvalidInput

PROCESS_NUMBER = "\0%"

_RAW_BYTE = re.compile("[\udc80-\udcff]")  # as os.fsdecode gives it
_ESCAPED_BYTE = re.compile("\0([89a-f][0-9a-f])")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_EXPANSION = re.compile(r"`|\$[\w{(@*#?!$-]")
_SYNTAX = re.compile(
    r"""
    \d?[<>]+ | [|&]+ | [;()`$\n]          # redirections, lists and expansions
    | [*?] | \[\S+\]                      # globs
    | \{[^\s{}]*(,|\.\.)[^\s{}]*\}        # brace expansion
    | (?<!\S)[~\#] | (?<=\w=)~(?=/)       # the home folder, and a comment
    | ^\w+=                               # a variable for the command
    | ^(cd|export|source|\.|eval|exec|set|ulimit|umask)(?!\S)
    """,
    re.VERBOSE,
)


def split(line: str, what: str) -> list[str]:
    """Split a command into words as a shell would. `what` names it in errors.

    Raises InvalidInput for anything else that a shell would act on, since none will see the line.
    """
    if syntax := shell_syntax(line, what):
        shell = "bash" if syntax.startswith("{") else "sh"
        raise InvalidInput(
            f"{what} is not run by a shell, so {syntax!r} would be passed on as text. Quote it if "
            f"it is text, and otherwise name the shell: {shlex.join([shell, '-c', line]):.300}"
        )
    return words_of(line, what)


def words_of(line: str, what: str) -> list[str]:
    """Split a line at spaces and remove its quoting, whatever else it holds."""

    def for_shlex(quoted: re.Match[str]) -> str:
        """It would keep a continued line's break, and the backslash of "\\$"."""
        text = quoted[0]
        if text.startswith("'"):
            return text
        dropped = {"\\\n": ""} | ({"\\$": "$", "\\`": "`"} if text.startswith('"') else {})
        return re.sub(r"(?s)\\.", lambda pair: dropped.get(pair[0], pair[0]), text)

    try:
        return shlex.split(_QUOTED.sub(for_shlex, line))
    except ValueError as error:
        raise InvalidInput(f"{what} cannot be split into words: {error}") from None


def shell_syntax(line: str, what: str) -> str | None:
    """The first thing in a line, other than quoting, that a shell would act on."""
    words = words_of(line, what)
    if found := _SYNTAX.search(_QUOTED.sub("'", line.strip())):
        return found[0]
    # A shell expands $ inside double quotes too. In the script of a shell, that shell does it.
    code = [words[at] for at in scripts.positions(words, only_shells=True)]
    for quoted in _QUOTED.findall(line):
        found = quoted.startswith('"') and _EXPANSION.search(re.sub(r"\\.", "", quoted))
        if found and not any(words_of(quoted, what)[0] in script for script in code):
            return found[0][0]
    return None


def to_stored(word: str) -> str:
    """The form of a word that JSON can hold."""
    return _RAW_BYTE.sub(lambda byte: f"\0{ord(byte[0]) - 0xDC00:02x}", word)


def from_stored(argv: Sequence[str], process_number: int | str = "{%}") -> list[str]:
    """The words that the program is given."""
    numbered = (word.replace(PROCESS_NUMBER, str(process_number)) for word in argv)
    return [_ESCAPED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), w) for w in numbered]


def readable(text: str) -> str:
    r"""Text for people, from a word in either form: a byte that is not UTF-8 appears as \xe9."""
    return _ESCAPED_BYTE.sub(r"\\x\1", to_stored(text)).replace(PROCESS_NUMBER, "{%}")
